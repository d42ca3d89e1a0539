"""Looks inside a forward pass through hooks, so it works on any model."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from dragoman.training import team
from dragoman.training.acceleration import uncompiled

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
        values = (
            torch.stack([each[3] for each in found]).nan_to_num(math.inf, math.inf).tolist() if found else []
        )
        own = [(*each[:3], value) for each, value in zip(found, values, strict=True)]
        for path, kind, low, value in chain.from_iterable(team.gather(own)):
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
