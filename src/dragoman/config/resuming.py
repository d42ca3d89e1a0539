"""Which settings may change once a run has started."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from dragoman.config.settings import DEV_FILES, PATH_KEYS, TRAINING_FILES, Settings

# These fix what the weights, the optimiser's state or the position in the data mean.
_FIXED = (
    *("preset", "seed", "init", "model.", "tokenizer.", "optimizer.name"),
    *("batch.tokens", "batch.sort", "batch.pool_size", "data.max_length", "validation.max_examples"),
)
_FREE = ("model.dropout", "model.attention_dropout", "model.activation_dropout", "model.attention")


def changes(frozen: Settings, given: Settings) -> tuple[list[str], list[str]]:
    """Describe what `given` changes: first what cannot change, then what can. Data is compared elsewhere."""
    refused: list[str] = []
    accepted: list[str] = []
    for key, value in given.items():
        if key not in TRAINING_FILES + DEV_FILES and _comparable(key, value) != _comparable(key, frozen[key]):
            fixed = key.startswith(_FIXED) and key not in _FREE
            before = "not set" if frozen[key] is None else frozen[key]
            (refused if fixed else accepted).append(f"{key} was {before} and is now {value}")
    return refused, accepted


def _comparable(key: str, value: Any) -> Any:
    # Files may have moved along with the run.
    return Path(value).name if key in PATH_KEYS and value else value
