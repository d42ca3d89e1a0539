"""Train and run translation and speech recognition models. Only the names exported here are public."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dragoman.errors import InputError, TrainingError

if TYPE_CHECKING:
    from dragoman.api import Run, load, train
    from dragoman.tasks.language.model import LanguageModel
    from dragoman.tasks.speech.recognizer import Recognizer, Transcript
    from dragoman.tasks.speech.words import Word
    from dragoman.tasks.translation.translator import Translation, Translator

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "LanguageModel",
    "Recognizer",
    "Run",
    "TrainingError",
    "Transcript",
    "Translation",
    "Translator",
    "Word",
    "load",
    "train",
]

_HOMES = {
    **dict.fromkeys(["Run", "load", "train"], "dragoman.api"),
    **dict.fromkeys(["Translation", "Translator"], "dragoman.tasks.translation.translator"),
    **dict.fromkeys(["Recognizer", "Transcript"], "dragoman.tasks.speech.recognizer"),
    "Word": "dragoman.tasks.speech.words",
    "LanguageModel": "dragoman.tasks.language.model",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `dragoman --help` does not wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'dragoman' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
