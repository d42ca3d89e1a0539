"""Finds the cause of a value that is not finite, by replaying the update with the same random state."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from dragoman.batches.batch import Batch
from dragoman.training import distributed
from dragoman.training.precision import uncompiled
from dragoman.training.step import MicroBatch, Step


def first_failing_module(step: Step, update: Sequence[MicroBatch], *, fp32: bool = False) -> str | None:
    """The innermost module that first turns sound inputs into an output that is not finite."""
    failures: list[str] = []

    def check(path: str, _: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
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


# For each module's path, the largest magnitude of each kind: `activation`, and whatever it reports itself.
Peaks = dict[str, dict[str, float]]


@contextmanager
def hooked(model: nn.Module, hook: Callable[[str, nn.Module, tuple[Any, ...], Any], None]) -> Iterator[None]:
    """Call `hook(path, module, inputs, output)` as each module finishes, so inner ones come first."""
    with ExitStack() as stack, uncompiled(model):
        for path, module in model.named_modules():
            if path:
                stack.enter_context(module.register_forward_hook(partial(hook, path)))
        yield


def float_tensors(value: Any) -> list[Tensor]:
    """The floating-point tensors in a tensor, a tuple or a record of them."""
    if isinstance(value, Tensor):
        value = [value]
    parts = value if isinstance(value, tuple | list) else getattr(value, "__dict__", {}).values()
    return [part for part in parts if isinstance(part, Tensor) and part.is_floating_point()]


class Watch:
    """The peaks of the innermost modules. One with an `inner_peaks(*inputs)` method reports what it hides."""

    def __init__(self, model: nn.Module):
        self._model = model
        self.peaks: Peaks = {}
        self.low_peaks: dict[str, float] = {}  # the same over all kinds, of calls in less than fp32

    @contextmanager
    def measuring(self) -> Iterator[None]:
        found: list[tuple[str, str, bool, Tensor]] = []

        def measure(path: str, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
            tensors = float_tensors(inputs) + float_tensors(output)
            if not tensors or next(module.children(), None) is not None:
                return
            inner_peaks = getattr(module, "inner_peaks", None)
            low = bool(inner_peaks) or any(tensor.element_size() < 4 for tensor in tensors)
            with torch.no_grad(), torch.autocast(tensors[0].device.type, enabled=False):
                kinds = (
                    inner_peaks(*inputs).items()
                    if inner_peaks
                    else [("activation", each) for each in tensors]
                )
                found.extend((path, kind, low, tensor.abs().amax().float()) for kind, tensor in kinds)

        with hooked(self._model, measure):
            yield
        self.peaks, self.low_peaks = {}, {}

        def read() -> list[tuple[str, str, bool, float]]:
            peaks = torch.stack([each[3] for each in found]) if found else torch.zeros(0)
            values = peaks.nan_to_num(math.inf, math.inf).tolist()
            return [(*each[:3], value) for each, value in zip(found, values, strict=True)]

        for path, kind, low, value in chain.from_iterable(distributed.on_all_ranks(read)):
            kinds = self.peaks.setdefault(path, {})
            kinds[kind] = max(kinds.get(kind, 0.0), value)
            if low:
                self.low_peaks[path] = max(self.low_peaks.get(path, 0.0), value)

    def take_summary(self) -> dict[str, dict[str, float]]:
        """For the log, once: each kind of peak, for each numbered layer or else each part of the model."""
        summary: dict[str, dict[str, float]] = {}
        for path, kinds in self.peaks.items():
            layer = match[0] if (match := re.match(r".*?\.\d+\b", path)) else path.partition(".")[0]
            for kind, value in kinds.items():
                layers = summary.setdefault(f"max_{kind}", {})
                layers[layer] = max(layers.get(layer, 0.0), value)
        self.peaks = {}
        return summary
