"""Starts the processes of a run on one machine, or joins those that torchrun has started."""

import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import torch
import torch.distributed as dist

from dragoman.config.settings import Settings
from dragoman.errors import InputError, TrainingError
from dragoman.inference.backend import check_count
from dragoman.nn.devices import choose_device, usual_torch
from dragoman.tasks import run
from dragoman.training import distributed

_RESTARTS = 3
_MOST_PROCESSES = 256
_EXIT_SECONDS = 10

log = logging.getLogger(__name__)


@usual_torch(gradients=True)
def train(
    given: Settings, out: Path, device: str | None, threads: int | None, processes: int | None, started: float
) -> None:
    check_count("--processes", processes, _MOST_PROCESSES)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ and distributed.world_size() == 1:
        if processes:
            raise InputError("torchrun has started the processes already, so leave --processes out")
        chosen = _device_of(int(os.environ.get("LOCAL_RANK", 0)), device, threads)
        store, number, count = next(dist.rendezvous("env://"))
        with distributed.joined(store, number, count, chosen):
            run.train(given, out, chosen, started)
    elif processes and processes > 1:
        choose_device(device, None)  # Settles the default number of threads.
        _lead(given, out, device, threads or max(1, torch.get_num_threads() // processes), processes, started)
    else:
        chosen = choose_device(device, threads)
        with torch.cuda.device(chosen) if chosen.type == "cuda" else nullcontext():
            run.train(given, out, chosen, started)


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
                    distributed.joined(store, 0, count, chosen),
                ):
                    return run.train(given, out, chosen, started)
            except distributed.LostProcessError:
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
        # They would listen on the machine's public address.
        loopback = {"linux": "lo", "darwin": "lo0"}.get(sys.platform)
        ours = [
            name
            for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
            if loopback and name not in os.environ
        ]
        os.environ.update(dict.fromkeys(ours, str(loopback)))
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
        except distributed.LostProcessError:
            if store.check(["error"]):
                raise TrainingError(store.get("error").decode()) from None
            raise
        finally:
            for follower, watcher in zip(followers, watchers, strict=True):
                follower.stdin.close()  # type: ignore[union-attr]
                watcher.join(_EXIT_SECONDS)
                follower.kill()
            for name in ours:
                del os.environ[name]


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
    shared = dist.FileStore(store, -1)
    with (
        suppress(distributed.LostProcessError, KeyboardInterrupt),
        distributed.joined(shared, int(number), int(count), chosen),
    ):
        try:
            run.train({}, Path(out), chosen, time.monotonic())
        except (InputError, TrainingError) as error:
            # The leader reports it: as a rule it has met the same error, and otherwise it looks here.
            if not isinstance(error, distributed.LostProcessError):
                shared.set("error", f"In process {number}: {error}")


if __name__ == "__main__":
    _follow(*sys.argv[1:])
