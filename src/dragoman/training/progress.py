"""Progress on standard error: a bar in a terminal, an occasional line in a file."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

_SECONDS_BETWEEN_LINES = 20

log = logging.getLogger(__name__)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}" if minutes >= 60 else f"{minutes}:{rest:02d}"


def describe(figures: Mapping[str, float]) -> str:
    formats = {
        "bleu": "BLEU {:.2f}",
        "wer": "WER {:.2f}%",
        "cer": "CER {:.2f}%",
        "beam_wer": "WER with the beam {:.2f}%",
        "loss": "loss {:.3f}",
        "perplexity": "perplexity {:.4g}",
        "accuracy": "accuracy {:.1f}%",
    }
    return ", ".join(text.format(figures[name]) for name, text in formats.items() if name in figures)


class ProgressBar:
    def __init__(self) -> None:
        console = Console(stderr=True)
        self._drawn = console.file.isatty() and log.isEnabledFor(logging.INFO)
        columns = (BarColumn(bar_width=20), TaskProgressColumn(), TextColumn("{task.description}"))
        self._bar = Progress(
            *columns, console=console, transient=True, refresh_per_second=2, redirect_stdout=False
        )
        self._task = self._bar.add_task("", total=1.0)
        self._since: tuple[float, float] | None = None
        self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        if self._drawn:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._drawn:
            self._bar.stop()

    def show(self, spent: float, status: str) -> None:
        now = time.monotonic()
        if self._since is None or spent < self._since[1]:
            self._since = (now, spent)
        if spent > self._since[1]:
            status += f", {duration((now - self._since[0]) * (1 - spent) / (spent - self._since[1]))} left"
        if self._drawn:
            self._bar.update(self._task, completed=spent, description=status)
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            log.info("%3.0f%% %s", 100 * spent, status)
