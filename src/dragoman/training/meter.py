"""Means over the updates since the last log entry."""

from __future__ import annotations

import math
import time

from dragoman.models.output import perplexity
from dragoman.training.step import Figures
from dragoman.training.task import Task


class Meter:
    def __init__(self, task: Task):
        self._loss_floor, self._frame_seconds = task.loss_floor, task.plan.frame_seconds
        self._updates: list[Figures] = []
        self._rate = 0.0
        self._since = time.monotonic()

    def add(self, figures: Figures | None, rate: float) -> None:
        self._rate = rate
        if figures:
            self._updates.append(figures)

    def status(self) -> str:
        means = self._means()
        if self._frame_seconds:
            return f"loss {means['loss']:.3f}, {means['audio_seconds_per_second']:,.0f} s of audio/s"
        return f"loss {means['loss']:.3f}, {means['tokens_per_second']:,.0f} tokens/s"

    def take(self) -> dict[str, float]:
        means = self._means()
        self._updates, self._since = [], time.monotonic()
        return means

    def _means(self) -> dict[str, float]:
        finite = [update for update in self._updates if update.finite]
        tokens = sum(update.tokens for update in finite) or math.nan
        loss = sum(update.loss * update.tokens for update in finite) / tokens
        elapsed = max(time.monotonic() - self._since, 1e-9)
        means = {
            "loss": loss,
            "loss_above_floor": loss - self._loss_floor,
            "perplexity": perplexity(sum(update.nll * update.tokens for update in finite) / tokens),
            "lr": self._rate,
            "grad_norm": sum(update.grad_norm for update in finite) / (len(finite) or math.nan),
            "tokens_per_second": tokens / elapsed,
        }
        if self._frame_seconds:
            frames = sum(update.source_size for update in finite)
            means["audio_seconds_per_second"] = frames * self._frame_seconds / elapsed
        return means
