"""Where to compute, and roughly how fast that will be."""

from __future__ import annotations

import torch

from dragoman.errors import InputError

_CPU_THREAD_FLOPS = 4e10
_GPU_FLOPS = 2e13


def choose_device(name: str | None, threads: int | None) -> torch.device:
    """The named device, or else a GPU if there is one."""
    if threads is not None:
        if not 1 <= threads <= 1024:
            raise InputError(f"--threads must be between 1 and 1024, not {threads}")
        torch.set_num_threads(threads)
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name not in present and f"{name}:0" not in present:
        raise InputError(f"the device {name!r} is not available; this machine has {', '.join(present)}")
    return torch.device(str(name))


def training_flops(device: torch.device) -> float:
    """A nominal rate to plan by. It is not measured, so the same command always gets the same settings."""
    return _CPU_THREAD_FLOPS * torch.get_num_threads() ** 0.7 if device.type == "cpu" else _GPU_FLOPS
