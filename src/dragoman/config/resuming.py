"""Which settings may change once a run has started."""

from __future__ import annotations

import filecmp
from pathlib import Path
from typing import Any

from dragoman.config.settings import PATH_KEYS, Settings
from dragoman.config.tasks import DEV_FILES, TRAINING_FILES

# These fix what the weights, the optimiser's state or the position in the data mean.
_FIXED = (
    *("preset", "seed", "init", "prime", "freeze", "model.", "tokenizer.", "features.", "optimizer.name"),
    *("batch.tokens", "batch.sort", "batch.pool_size", "batch.seconds"),
    *("data.weights", "data.max_length", "data.max_seconds", "validation.max_examples"),
    *("streaming.enabled", "streaming.context_ms"),
)
_FREE = (
    *("model.dropout", "model.attention_dropout", "model.activation_dropout", "model.token_dropout"),
    "model.attention",
)


def changes(frozen: Settings, given: Settings) -> tuple[list[str], list[str]]:
    """Describe what `given` changes: first what cannot change, then what can. Data is compared elsewhere."""
    refused: list[str] = []
    accepted: list[str] = []
    for key, value in given.items():
        if key in TRAINING_FILES + DEV_FILES or _is_same(key, frozen[key], value):
            continue
        fixed = key.startswith(_FIXED) and key not in _FREE
        before = "not set" if frozen[key] is None else frozen[key]
        (refused if fixed else accepted).append(f"{key} was {before} and is now {value}")
    return refused, accepted


def _is_same(key: str, before: Any, now: Any) -> bool:
    if key not in PATH_KEYS or not (before and now):
        return before == now
    # Files may have moved with the run. They are needed only at its start, so one that is gone does no harm.
    old, new = _content(Path(before)), _content(Path(now))
    return old is None or new is None or filecmp.cmp(old, new, shallow=False)


def _content(path: Path) -> Path | None:
    candidates = (path / "model/model.safetensors", path / "model.safetensors", path)
    return next((candidate for candidate in candidates if candidate.is_file()), None)
