"""Loads the models that a decoding command names."""

from pathlib import Path
from typing import Any

import dragoman
from dragoman.errors import InputError

_USES = {
    "translation": "a translation model; it takes text, through `dragoman translate`",
    "speech": "a speech recognition model; it takes audio, through `dragoman transcribe`",
    "language": "a language model; give it as --lm, or evaluate it with --text",
}


def load_for(task: str, model: Path, device: str | None, threads: int | None = None) -> Any:
    loaded = dragoman.load(model, device=device, threads=threads)
    if loaded.task != task:
        raise InputError(f"this is {_USES[loaded.task]}", model)
    return loaded


def load_with_search(
    task: str,
    model: Path,
    ensemble: list[Path] | None,
    lm: Path | None,
    device: str | None,
    threads: int | None,
    **settings: Any,
) -> tuple[Any, dict[str, Any]]:
    """The model, and the arguments for its search."""
    loaded = load_for(task, model, device, threads)
    members = [load_for(task, member, device) for member in ensemble or []]
    return loaded, {"ensemble": members, "lm": lm and load_for("language", lm, device), **settings}
