"""The run's JSON Lines logs, and TensorBoard on request."""

from __future__ import annotations

import json
import logging
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from dragoman.errors import InputError
from dragoman.folder.files import INCIDENTS, METRICS
from dragoman.models.output import perplexity
from dragoman.training import distributed
from dragoman.training.step import StepMetrics
from dragoman.training.task import Task


class Logs:
    def __init__(self, run: Path, tensorboard: bool):
        self._run = run
        self._board: Any = None

        def open_files() -> None:
            self._board = _summary_writer(run / "tensorboard") if tensorboard else None
            for name in (METRICS, INCIDENTS):
                _drop_torn_line(run / name)

        distributed.on_rank_zero(open_files)

    def metrics(self, entry: Mapping[str, Any]) -> None:
        self._append(METRICS, entry)
        if self._board:
            for name, value in entry.items():
                scalars = (
                    {f"{name}/{key}": value[key] for key in value}
                    if isinstance(value, dict)
                    else {name: value}
                )
                for tag, scalar in scalars.items():
                    if tag != "step":
                        self._board.add_scalar(tag, scalar, entry["step"])
            self._board.flush()

    def incident(self, entry: Mapping[str, Any]) -> None:
        self._append(INCIDENTS, entry)

    def close(self) -> None:
        if self._board:
            self._board.close()

    def _append(self, name: str, entry: Mapping[str, Any]) -> None:
        def write() -> None:
            with (self._run / name).open("a", encoding="utf-8") as file:
                file.write(json.dumps(_as_json(entry)) + "\n")

        distributed.on_rank_zero(write)


def _as_json(value: Any) -> Any:
    """JSON has no NaN or infinity, so they are written as null."""
    if isinstance(value, Mapping):
        return {key: _as_json(inner) for key, inner in value.items()}
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    return value


def _drop_torn_line(path: Path) -> None:
    """A full disk or a power cut can leave half a line, which the next entry would be glued to."""
    path.touch()
    content = path.read_bytes()
    if not content.endswith(b"\n"):
        os.truncate(path, content.rfind(b"\n") + 1)


def _summary_writer(folder: Path) -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise InputError(
            'log.tensorboard needs the tensorboard extra: pip install ".[tensorboard]"'
        ) from None
    return SummaryWriter(str(folder))


class Meter:
    def __init__(self, task: Task):
        self._loss_floor, self._frame_seconds = task.loss_floor, task.plan.frame_seconds
        self._updates: list[StepMetrics] = []
        self._rate = 0.0
        self._since = time.monotonic()

    def add(self, figures: StepMetrics | None, rate: float) -> None:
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
