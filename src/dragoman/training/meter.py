"""Means over the updates since the last log entry."""

from __future__ import annotations

import math
import time

from dragoman.training.step import Figures


def perplexity(nll: float) -> float:
    return math.inf if nll > 700 else math.exp(nll)


class Meter:
    def __init__(self, loss_floor: float):
        self._loss_floor = loss_floor
        self._updates: list[Figures] = []
        self._rate = 0.0
        self._since = time.monotonic()

    def add(self, figures: Figures | None, rate: float) -> None:
        self._rate = rate
        if figures:
            self._updates.append(figures)

    def status(self) -> str:
        means = self._means()
        return f"loss {means['loss']:.3f}, {means['tokens_per_second']:,.0f} tokens/s"

    def take(self) -> dict[str, float]:
        means = self._means()
        self._updates, self._since = [], time.monotonic()
        return means

    def _means(self) -> dict[str, float]:
        finite = [update for update in self._updates if update.finite]
        tokens = sum(update.tokens for update in finite) or math.nan
        loss = sum(update.loss * update.tokens for update in finite) / tokens
        return {
            "loss": loss,
            "loss_above_floor": loss - self._loss_floor,
            "perplexity": perplexity(sum(update.nll * update.tokens for update in finite) / tokens),
            "lr": self._rate,
            "grad_norm": sum(update.grad_norm for update in finite) / (len(finite) or math.nan),
            "tokens_per_second": tokens / max(time.monotonic() - self._since, 1e-9),
        }
