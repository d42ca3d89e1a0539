"""The one training step: micro-batches in, the gradient of the whole update out."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from dragoman.data.batch import Batch
from dragoman.models.output import Loss
from dragoman.training.task import Task


@dataclass(frozen=True)
class Figures:
    """Of one update. Losses are for each token."""

    loss: float
    nll: float
    grad_norm: float
    tokens: int
    source_size: int = 0

    @property
    def finite(self) -> bool:
        return math.isfinite(self.loss) and math.isfinite(self.grad_norm)


@dataclass(frozen=True)
class MicroBatch:
    """A batch with its own random state, so that it can be replayed exactly."""

    batch: Batch
    seed: int

    @classmethod
    def of_update(cls, batches: Sequence[Batch], seed: int, position: int) -> list[MicroBatch]:
        seeds = np.random.SeedSequence([seed, position]).generate_state(len(batches)).tolist()
        return list(map(cls, batches, seeds))


class Step:
    def __init__(self, task: Task, device: torch.device, dtype: torch.dtype):
        self.task, self.device, self.dtype = task, device, dtype
        self._parameters = list(task.model.parameters())

    def run(self, update: Sequence[MicroBatch], loss_scale: float = 1.0, *, fp32: bool = False) -> Figures:
        """Leave the update's gradient, unscaled, on the parameters. No weight changes."""
        for parameter in self._parameters:
            parameter.grad = None
        # Dividing by the tokens of the whole update makes the gradient independent of how it is split.
        tokens = sum(micro.batch.target_tokens for micro in update)
        sums = torch.zeros(2, device=self.device)
        for micro in update:
            loss = self.forward(micro, fp32=fp32)
            (loss.total * (loss_scale / tokens)).backward()
            sums += torch.stack([loss.total.detach(), loss.nll])
        self._scale_gradients(1 / loss_scale)
        norm = torch.nn.utils.get_total_norm(self._gradients(), foreach=True)
        mean_loss, mean_nll, grad_norm = torch.cat([sums / tokens, norm[None]]).tolist()
        source_size = sum(int(micro.batch.source_lengths.sum()) for micro in update)
        return Figures(mean_loss, mean_nll, grad_norm, tokens, source_size)

    def forward(self, micro: MicroBatch, *, fp32: bool = False) -> Loss:
        if self.device.type == "cpu":
            torch.default_generator.manual_seed(micro.seed)
        else:
            torch.manual_seed(micro.seed)
        with torch.autocast(self.device.type, self.dtype, enabled=not fp32 and self.dtype != torch.float32):
            return self.task.loss(micro.batch)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        self.task.model.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.task.model.train()

    def clip(self, figures: Figures, limit: float) -> None:
        if 0 < limit < figures.grad_norm:
            self._scale_gradients(limit / figures.grad_norm)

    def _gradients(self) -> list[torch.Tensor]:
        return [parameter.grad for parameter in self._parameters if parameter.grad is not None]

    def _scale_gradients(self, factor: float) -> None:
        if factor != 1:
            torch._foreach_mul_(self._gradients(), factor)


def is_out_of_memory(error: BaseException) -> bool:
    # Only CUDA has an exception of its own; other allocators say it in words.
    words = "out of memory|can't allocate memory|not enough memory|bad_alloc|could not create a primitive$"
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(re.search(words, str(error)))
