"""Finds the cause of a value that is not finite, by replaying the update with the same random state."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from dragoman.batches.batch import Batch
from dragoman.training import distributed
from dragoman.training.precision import uncompiled
from dragoman.training.step import MicroBatch, Step


def first_failing_module(step: Step, update: Sequence[MicroBatch], *, fp32: bool = False) -> str | None:
    """The innermost module that first turns sound inputs into an output that is not finite."""
    failures: list[str] = []

    def check(path: str, _: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        if failures or all(tensor.isfinite().all() for tensor in float_tensors(output)):
            return
        # Minus infinity is sound in an input, as attention masks are made of it.
        sound = all((tensor < torch.inf).all() for tensor in float_tensors(inputs))
        # Every earlier module's output was finite, so bad input was made by the code between modules.
        failures.append(path if sound else path.rpartition(".")[0] or path)

    def replay() -> str | None:
        with torch.no_grad(), hooked(step.task.model, check):
            for micro in update:
                step.forward(micro, fp32=fp32)
                if failures:
                    return failures[0]
        return None

    return next(filter(None, distributed.on_all_ranks(replay)), None)


def failing_examples(step: Step, update: Sequence[MicroBatch], most: int) -> list[int] | None:
    """By bisection, the examples whose loss or gradient is not finite in fp32. None if more than `most`."""
    parts = distributed.on_all_ranks(lambda: _own_failing_examples(step, update, most))
    found = sorted({example for part in parts for example in part or []})
    return None if None in parts or len(found) > most else found


def _own_failing_examples(step: Step, update: Sequence[MicroBatch], most: int) -> list[int] | None:
    found: list[int] = []
    suspects = list(update)
    while suspects:
        micro = suspects.pop()
        if step.is_finite(micro):
            continue
        if len(micro.batch) > 1:
            suspects += [MicroBatch(half, micro.seed) for half in micro.batch.halves()]
        elif micro.batch.ids[0] in found:
            continue
        elif len(found) == most:
            return None
        else:
            found.append(int(micro.batch.ids[0]))
    return found


def probe_loss(step: Step, examples: Batch, padded_limit: int) -> float:
    """The loss for a token, in fp32 and without dropout or smoothing; infinity if it is not finite.

    A few examples that fail on their own are left out: they say nothing about the weights.
    """
    total, tokens, failed = 0.0, 0, 0
    waiting = [examples]
    with step.evaluating():
        while waiting and 4 * failed <= len(examples):
            batch = waiting.pop()
            fits = batch.padded_size <= padded_limit or len(batch) == 1
            nll = step.forward(MicroBatch(batch, 0), fp32=True).nll.item() if fits else math.nan
            if math.isfinite(nll):
                total, tokens = total + nll, tokens + batch.target_tokens
            elif len(batch) > 1:
                waiting += batch.halves()
            else:
                failed += 1
    return total / tokens if tokens and not waiting else math.inf


@contextmanager
def hooked(
    model: nn.Module, hook: Callable[[str, nn.Module, tuple[object, ...], object], None]
) -> Iterator[None]:
    """Call `hook(path, module, inputs, output)` as each module finishes, so inner ones come first."""
    with ExitStack() as stack, uncompiled(model):
        for path, module in model.named_modules():
            if path:
                stack.enter_context(module.register_forward_hook(partial(hook, path)))
        yield


def float_tensors(value: object) -> list[Tensor]:
    """The floating-point tensors in a tensor, a tuple or a record of them."""
    if isinstance(value, Tensor):
        value = [value]
    parts = value if isinstance(value, tuple | list) else getattr(value, "__dict__", {}).values()
    return [part for part in parts if isinstance(part, Tensor) and part.is_floating_point()]
