"""Starts the processes of a run on one machine, or joins those that torchrun has started."""

from __future__ import annotations

import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
import torch.distributed as dist

from dragoman.config.settings import Settings
from dragoman.errors import InputError, TrainingError
from dragoman.tasks import runs
from dragoman.tasks.arguments import check_count
from dragoman.training import team
from dragoman.training.device import choose_device

_RESTARTS = 3
_MOST_PROCESSES = 256
_EXIT_SECONDS = 10

log = logging.getLogger(__name__)


def train(
    given: Settings, out: Path, device: str | None, threads: int | None, processes: int | None, started: float
) -> None:
    check_count("--processes", processes, _MOST_PROCESSES)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ and team.size() == 1:
        if processes:
            raise InputError("torchrun has started the processes already, so leave --processes out")
        chosen = _device_of(int(os.environ.get("LOCAL_RANK", 0)), device, threads)
        store, number, count = next(dist.rendezvous("env://"))
        with team.joined(store, number, count, chosen):
            runs.train(given, out, chosen, started)
    elif processes and processes > 1:
        _lead(given, out, device, threads or max(1, torch.get_num_threads() // processes), processes, started)
    else:
        runs.train(given, out, choose_device(device, threads), started)


def _device_of(local_rank: int, name: str | None, threads: int | None) -> torch.device:
    if name and ":" in name:
        raise InputError(
            "each process takes its own GPU, so choose them with CUDA_VISIBLE_DEVICES, not --device"
        )
    device = choose_device(name, threads)
    return choose_device(f"cuda:{local_rank}", None) if device.type == "cuda" else device


def _lead(given: Settings, out: Path, device: str | None, threads: int, count: int, started: float) -> None:
    """This process is the leader, so its messages, errors and signals are those of any run."""
    _device_of(count - 1, device, None)
    before = torch.get_num_threads()
    try:
        chosen = _device_of(0, device, threads)
        for attempt in range(_RESTARTS + 1):
            try:
                with (
                    _followers(count, out, chosen.type, threads) as store,
                    team.joined(store, 0, count, chosen),
                ):
                    return runs.train(given, out, chosen, started)
            except team.LostProcessError:
                if attempt == _RESTARTS:
                    raise
                log.warning("A process has died. Starting again from the last checkpoint.")
                started = time.monotonic()
    finally:
        torch.set_num_threads(before)


@contextmanager
def _followers(count: int, out: Path, device: str, threads: int) -> Iterator[dist.Store]:
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "store")
        store = dist.FileStore(path, -1)
        # Gloo would listen on the machine's public address.
        loopback = {"linux": "lo", "darwin": "lo0"}.get(sys.platform)
        if is_ours := bool(loopback) and "GLOO_SOCKET_IFNAME" not in os.environ:
            os.environ["GLOO_SOCKET_IFNAME"] = str(loopback)
        command = [
            sys.executable,
            "-m",
            __name__,
            str(out.absolute()),
            path,
            device,
            str(threads),
            str(count),
        ]
        # In sessions of their own, so that Ctrl-C reaches only the leader, which tells them.
        followers = [
            subprocess.Popen([*command, str(number)], stdin=subprocess.PIPE, start_new_session=True)
            for number in range(1, count)
        ]
        watchers = [
            threading.Thread(target=_report_end, args=(each, path), daemon=True) for each in followers
        ]
        for watcher in watchers:
            watcher.start()
        try:
            yield store
        finally:
            for follower, watcher in zip(followers, watchers, strict=True):
                follower.stdin.close()  # type: ignore[union-attr]
                watcher.join(_EXIT_SECONDS)
                follower.kill()
            if is_ours:
                del os.environ["GLOO_SOCKET_IFNAME"]


def _report_end(follower: subprocess.Popen[bytes], store: str) -> None:
    """The leader must not wait for one that has died before joining."""
    follower.wait()
    with suppress(RuntimeError):
        dist.FileStore(store, -1).set("failed", "")


def _follow(out: str, store: str, device: str, threads: str, count: str, number: str) -> None:
    def end_with_leader() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=end_with_leader, daemon=True).start()
    chosen = _device_of(int(number), device, int(threads))
    # The leader meets the same errors, and reports them.
    with (
        suppress(InputError, TrainingError, KeyboardInterrupt),
        team.joined(dist.FileStore(store, -1), int(number), int(count), chosen),
    ):
        runs.train({}, Path(out), chosen, time.monotonic())


if __name__ == "__main__":
    _follow(*sys.argv[1:])
