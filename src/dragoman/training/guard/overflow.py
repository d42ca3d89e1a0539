"""Values that are not finite: their cause, found by replaying an update, and keeping fp16 in range."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, repeat

import torch
from torch import Tensor, nn

from dragoman.batches.batch import Batch
from dragoman.training import distributed
from dragoman.training.guard.incidents import Incidents
from dragoman.training.precision import FP16_LIMIT, run_in_fp32, uncompiled
from dragoman.training.state import RunState
from dragoman.training.step import MicroBatch, Step

_FIRST_SCALE = 2.0**14
_LOWEST_SCALE, _HIGHEST_SCALE = 2.0**-14, 2.0**24
_STEPS_TO_DOUBLE_SCALE = 1000

_DANGER = FP16_LIMIT / 2
# Growth is followed from here up, and a module that stays below has room again.
_IN_SIGHT = FP16_LIMIT / 16
_WATCHES_WITH_ROOM = 2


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


class Watch:
    """The peaks of the innermost modules. One with an `inner_peaks(*inputs)` method reports what it hides."""

    def __init__(self, model: nn.Module):
        self._model = model
        # For each module's path, the largest magnitude of each kind: `activation`, or what it reports.
        self.peaks: dict[str, dict[str, float]] = {}
        self.low_peaks: dict[str, float] = {}  # the same over all kinds, of calls in less than fp32

    @contextmanager
    def measuring(self) -> Iterator[None]:
        found: list[tuple[str, str, bool, Tensor]] = []

        def measure(path: str, module: nn.Module, inputs: tuple[object, ...], output: object) -> None:
            tensors = float_tensors(inputs) + float_tensors(output)
            if not tensors or next(module.children(), None) is not None:
                return
            inner_peaks = getattr(module, "inner_peaks", None)
            low = bool(inner_peaks) or any(tensor.element_size() < 4 for tensor in tensors)
            with torch.no_grad(), torch.autocast(tensors[0].device.type, enabled=False):
                peaks = inner_peaks(*inputs).items() if inner_peaks else zip(repeat("activation"), tensors)
                found.extend((path, kind, low, tensor.abs().amax().float()) for kind, tensor in peaks)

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


class Headroom:
    def __init__(self, step: Step, state: RunState, incidents: Incidents):
        self._step, self._repairs, self._incidents = step, state.repairs, incidents
        self._scale_that_worked: float | None = None
        self.fp16 = step.dtype == torch.float16
        if not self.fp16:
            self._repairs.loss_scale = None
        elif self._repairs.loss_scale is None:
            self._repairs.loss_scale = _FIRST_SCALE
        self._apply()

    @property
    def loss_scale(self) -> float:
        return self._repairs.loss_scale or 1.0

    def lower_scale(self, then: str) -> bool:
        """Returns False if there is no scale to lower."""
        if not self.fp16 or self.loss_scale <= _LOWEST_SCALE:
            return False
        self._scale_that_worked = self._scale_that_worked or self.loss_scale
        self._set_scale(self.loss_scale / 2)
        action = f"lowered the loss scale to {self.loss_scale:g} and {then}"
        self._incidents.add("gradient_overflow", "the gradient overflowed", "lower_scale", action)
        return True

    def restore_scale(self) -> None:
        """Undo lowering that did not help, or gradients would underflow for thousands of updates."""
        self._repairs.loss_scale = self._scale_that_worked or self._repairs.loss_scale

    def count_finite_step(self) -> None:
        self._scale_that_worked = None
        if self.fp16:
            self._repairs.steps_at_scale += 1
            if self._repairs.steps_at_scale >= _STEPS_TO_DOUBLE_SCALE:
                self._set_scale(min(2 * self.loss_scale, _HIGHEST_SCALE))

    def repair_overflow(self, path: str) -> bool:
        """Move a module to fp32, or its parent if it is there already. Returns False if none is left."""
        while path in self._repairs.fp32_modules:
            path = path.rpartition(".")[0]
        if path:
            cause = "the forward pass overflowed, though it is finite in fp32"
            self._to_fp32(path, cause, "moved this module to fp32 and redid the batch")
        return bool(path)

    def review(self, watch: Watch) -> None:
        """Move modules that are heading for fp16's limit to fp32, and back once they have room again."""
        repairs = self._repairs
        highest = {path: max(kinds.values()) for path, kinds in watch.peaks.items()}
        for path in list(repairs.fp32_modules):
            peak = max(
                (value for name, value in highest.items() if f"{name}.".startswith(f"{path}.")), default=0.0
            )
            repairs.fp32_modules[path] = repairs.fp32_modules[path] + 1 if peak < _IN_SIGHT else 0
            if repairs.fp32_modules[path] >= _WATCHES_WITH_ROOM:
                del repairs.fp32_modules[path]
                cause = f"there is room again: values reach only {peak:,.0f}"
                action = "returned this module to low precision"
                self._incidents.add("forward_overflow", cause, "low_precision", action, path)
        for path, peak in watch.low_peaks.items():
            # The next peak if it grows by the same factor again.
            expected = peak * peak / repairs.peaks.get(path, max(peak, 1.0))
            at_risk = peak > _DANGER or expected > FP16_LIMIT
            if self.fp16 and at_risk and path not in repairs.fp32_modules:
                cause = f"values reach {peak:,.0f} and are heading for fp16's limit of {FP16_LIMIT:,.0f}"
                self._to_fp32(path, cause, "moved this module to fp32 before it overflows")
        repairs.peaks = {path: peak for path, peak in watch.low_peaks.items() if _IN_SIGHT < peak < math.inf}
        self._apply()

    def _set_scale(self, scale: float) -> None:
        self._repairs.loss_scale, self._repairs.steps_at_scale = scale, 0

    def _to_fp32(self, path: str, cause: str, action: str) -> None:
        self._repairs.fp32_modules[path] = 0
        self._apply()
        self._incidents.add("forward_overflow", cause, "fp32_module", action, path)

    def _apply(self) -> None:
        run_in_fp32(self._step.task.model, self._repairs.fp32_modules, self._step.device)
