"""What a run tells as it goes: its logs, TensorBoard on request, and its progress in the terminal."""

from __future__ import annotations

import json
import logging
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from dragoman.extras import import_extra
from dragoman.messages import duration
from dragoman.models.output import perplexity
from dragoman.storage import INCIDENTS, METRICS, TENSORBOARD
from dragoman.training import distributed
from dragoman.training.report.reading import flattened
from dragoman.training.step import StepMetrics
from dragoman.training.task import Task

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter


_SECONDS_BETWEEN_LINES = 20
_FORMATS = {
    "bleu": "BLEU {:.2f}",
    "chrf": "chrF {:.2f}",
    "wer": "WER {:.2f}%",
    "cer": "CER {:.2f}% (greedy)",
    "beam_wer": "WER with the beam {:.2f}%",
    "beam_chrf": "chrF with the beam {:.2f}",
    "search_wer": "WER with the default search {:.2f}%",
    "search_cer": "CER {:.2f}%",
    "search_bleu": "BLEU with the default search {:.2f}",
    "search_chrf": "chrF {:.2f}",
    "transcript_cer": "transcript CER {:.2f}%",
    "loss": "loss {:.3f}",
    "perplexity": "perplexity {:.4g}",
    "accuracy": "accuracy {:.1f}%",
}

log = logging.getLogger(__name__)


class Logs:
    """Every rank calls these methods, and rank 0 writes."""

    def __init__(self, run: Path, tensorboard: bool):
        self._run = run
        self._board: SummaryWriter | None = None
        distributed.on_rank_zero(lambda: self._open(tensorboard))

    def metrics(self, entry: Mapping[str, float | Mapping[str, float]]) -> None:
        self._append(METRICS, entry)
        if self._board:
            scalars = flattened(entry)
            step = scalars.pop("step")
            for tag, scalar in scalars.items():
                self._board.add_scalar(tag, scalar, step)
            self._board.flush()

    def incident(self, entry: Mapping[str, object]) -> None:
        self._append(INCIDENTS, entry)

    def close(self) -> None:
        if self._board:
            self._board.close()

    def _open(self, tensorboard: bool) -> None:
        if tensorboard:
            import_extra("tensorboard", "log.tensorboard")
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(str(self._run / TENSORBOARD))
        for path in (self._run / METRICS, self._run / INCIDENTS):
            # A full disk or a power cut can leave half a line, which the next entry would be glued to.
            path.touch()
            os.truncate(path, path.read_bytes().rfind(b"\n") + 1)

    def _append(self, name: str, entry: Mapping[str, object]) -> None:
        def write() -> None:
            with (self._run / name).open("a", encoding="utf-8") as file:
                file.write(json.dumps(_as_json(entry)) + "\n")

        distributed.on_rank_zero(write)


def _as_json(value: object) -> object:
    """JSON has no NaN or infinity, so they are written as null."""
    if isinstance(value, Mapping):
        return {key: _as_json(inner) for key, inner in value.items()}
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    return value


class Meter:
    """The means of the updates since the last entry in the log."""

    def __init__(self, task: Task):
        self._loss_floor, self._frame_seconds = task.loss_floor, task.plan.frame_seconds
        self._updates: list[StepMetrics] = []
        self._lr = 0.0
        self._since = time.monotonic()

    def add(self, metrics: StepMetrics | None, lr: float) -> None:
        self._lr = lr
        if metrics:
            self._updates.append(metrics)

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
            "lr": self._lr,
            "grad_norm": sum(update.grad_norm for update in finite) / (len(finite) or math.nan),
            "tokens_per_second": tokens / elapsed,
        }
        if self._frame_seconds:
            frames = sum(update.source_size for update in finite)
            means["audio_seconds_per_second"] = frames * self._frame_seconds / elapsed
        return means


def describe(metrics: Mapping[str, float]) -> str:
    """chrF is also given for each direction, if there are several."""
    parts = {name: text.format(metrics[name]) for name, text in _FORMATS.items() if name in metrics}
    if each := [f"{key[5:]} {value:.2f}" for key, value in metrics.items() if key.startswith("chrf/")]:
        parts["chrf"] += f" ({', '.join(each)})"
    return ", ".join(parts.values())


class ProgressBar:
    """A bar in a terminal, and elsewhere a line now and then."""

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
