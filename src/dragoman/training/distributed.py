"""The processes of one run. All hold the same state and take the same decisions, from figures shared here.

Alone, each function just does the work. Every process must call the same functions in the same order.
"""

from __future__ import annotations

import json
import logging
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from dragoman.errors import InputError, TrainingError
from dragoman.nn.devices import is_out_of_memory

Result = TypeVar("Result")

_STEP_TIMEOUT = timedelta(minutes=30)
# The leader may take hours to prepare a corpus.
_LEADER_TIMEOUT = timedelta(days=7)
_ERRORS: dict[str, type[Exception]] = {"input": InputError, "training": TrainingError, "memory": MemoryError}
_patient_group: list[Any] = []


class LostProcessError(TrainingError):
    pass


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def is_rank_zero() -> bool:
    """The one process that prepares the data, writes to the run's folder, and speaks."""
    return rank() == 0


def on_all_ranks(work: Callable[[], Result], group: Any = None) -> list[Result]:
    """Each process's result, as JSON data. If the work fails on one, it fails in the same way on all."""
    if world_size() == 1:
        return [work()]
    try:
        outcome = {"result": work()}
    except Exception as error:
        outcome = {"error": _kind_of(error), "message": str(error)}  # type: ignore[dict-item]
        if _gravest(outcomes := _gathered(outcome, group)) == outcome:
            raise
    else:
        outcomes = _gathered(outcome, group)
    if failure := _gravest(outcomes):
        raise _ERRORS[failure["error"]](failure["message"])
    return [each["result"] for each in outcomes]


def all_gather(value: Result) -> list[Result]:
    return on_all_ranks(lambda: value)


def on_rank_zero(work: Callable[[], Result]) -> Result:
    """The leader does the work, while the others wait for its result."""
    return on_all_ranks(work if is_rank_zero() else lambda: None, *_patient_group)[0]  # type: ignore[return-value]


def all_reduce(tensor: Tensor) -> None:
    if world_size() > 1:
        with _in_contact():
            dist.all_reduce(tensor)


def broadcast(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors if world_size() > 1 else ():
        with _in_contact():
            dist.broadcast(tensor, 0)


@contextmanager
def joined(store: dist.Store, number: int, count: int, device: torch.device) -> Iterator[None]:
    """Be process `number` of `count`."""
    logger = logging.getLogger("dragoman")
    level, backend = logger.level, "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    if device.type == "cuda":
        torch.cuda.set_device(device)
    try:
        with _in_contact():
            own = dist.PrefixStore(_attempt(store, number, count), store)
            dist.init_process_group(backend, store=own, rank=number, world_size=count, timeout=_STEP_TIMEOUT)
            _patient_group.append(dist.new_group(backend="gloo", timeout=_LEADER_TIMEOUT))
        logger.setLevel(logging.ERROR if number else level)
        yield
    finally:
        logger.setLevel(level)
        _patient_group.clear()
        if dist.is_initialized():
            dist.destroy_process_group()


def _attempt(store: dist.Store, number: int, count: int) -> str:
    """A name that is new at each start, since a restarted job's store still holds the old addresses."""
    name, deadline = secrets.token_hex(8), time.monotonic() + _STEP_TIMEOUT.total_seconds()
    if number:
        store.set(f"hello/{number}", name)
        store.wait([f"welcome/{name}"], _STEP_TIMEOUT)
        store.add(f"arrived/{(attempt := store.get(f'welcome/{name}').decode())}", 1)
        return attempt
    while store.add(f"arrived/{name}", 0) < count - 1:
        if time.monotonic() > deadline or store.check(["failed"]):
            raise LostProcessError("Not every process of the run has started.")
        for key in (f"hello/{other}" for other in range(1, count)):
            if store.check([key]):
                store.set(f"welcome/{store.get(key).decode()}", name)
        time.sleep(0.05)
    return name


def _gathered(value: Any, group: Any) -> list[Any]:
    content = torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)
    lengths = [torch.zeros(1, dtype=torch.long) for _ in range(world_size())]
    with _in_contact():
        dist.all_gather(lengths, torch.tensor([len(content)]), group)
        parts = [content.new_empty(int(max(lengths))) for _ in lengths]
        dist.all_gather(parts, torch.nn.functional.pad(content, (0, len(parts[0]) - len(content))), group)
    return [json.loads(part[:length].numpy().tobytes()) for part, length in zip(parts, lengths, strict=True)]


def _kind_of(error: Exception) -> str:
    return "input" if isinstance(error, InputError) else "memory" if is_out_of_memory(error) else "training"


def _gravest(outcomes: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Running out of memory is the one failure that training goes on after."""
    return min(
        (each for each in outcomes if "error" in each),
        key=lambda each: each["error"] == "memory",
        default=None,
    )


@contextmanager
def _in_contact() -> Iterator[None]:
    try:
        yield
    except TrainingError:
        raise
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise LostProcessError(
            f"Contact with another process was lost ({reason}). The same command resumes the run."
        ) from None
