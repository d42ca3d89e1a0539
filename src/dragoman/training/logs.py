"""The run's JSON Lines logs, and TensorBoard on request."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dragoman.errors import InputError
from dragoman.training import team

METRICS = "metrics.jsonl"
INCIDENTS = "incidents.jsonl"
SAMPLES = "samples.json"


class Logs:
    def __init__(self, run: Path, tensorboard: bool):
        self._run = run
        self._board: Any = None

        def open_files() -> None:
            self._board = _summary_writer(run / "tensorboard") if tensorboard else None
            for name in (METRICS, INCIDENTS):
                _drop_torn_line(run / name)

        team.leading(open_files)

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

        team.leading(write)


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
