"""The run's number format, and single modules that are exempt from it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
FP16_LIMIT = 65_504.0


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return (
        device.type == "cpu"
        and torch.cpu._is_avx512_bf16_supported()
        and torch.backends.mkldnn.is_available()
    )


def fastest_precision(device: torch.device) -> str:
    if has_fast_bf16(device):
        return "bf16"
    has_tensor_cores = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 7
    return "fp16" if has_tensor_cores else "fp32"


def run_in_fp32(model: nn.Module, paths: Collection[str], device: torch.device) -> None:
    """Make exactly these modules ignore autocast."""
    for path, module in model.named_modules():
        vars(module).pop("forward", None)
        if path in paths:
            vars(module)["forward"] = partial(_call_in_fp32, module.forward, device.type)


def _call_in_fp32(forward: Callable[..., Any], device_type: str, *arguments: Any, **named: Any) -> Any:
    with torch.autocast(device_type, enabled=False):
        return forward(*map(_widen, arguments), **{name: _widen(value) for name, value in named.items()})


def _widen(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value
