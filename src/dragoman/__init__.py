"""Train and run translation and speech recognition models. Only the names exported here are public."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from dragoman.errors import InputError, TrainingError

if TYPE_CHECKING:
    from dragoman.api import Run, load, train
    from dragoman.evaluation import evaluate
    from dragoman.inference.language_model import LanguageModel
    from dragoman.inference.results import Segment, Transcript, Translation, Update, Word
    from dragoman.inference.speech.recognizer import Recognizer
    from dragoman.inference.speech.stream import SpeechStream, TranslatedSpeechStream
    from dragoman.inference.translation.stream import TextStream
    from dragoman.inference.translation.translator import Translator

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "LanguageModel",
    "Recognizer",
    "Run",
    "Segment",
    "SpeechStream",
    "TextStream",
    "TrainingError",
    "Transcript",
    "TranslatedSpeechStream",
    "Translation",
    "Translator",
    "Update",
    "Word",
    "evaluate",
    "load",
    "train",
]

_HOMES = {
    "api": ("Run", "load", "train"),
    "evaluation": ("evaluate",),
    "inference.language_model": ("LanguageModel",),
    "inference.results": ("Segment", "Transcript", "Translation", "Update", "Word"),
    "inference.speech.recognizer": ("Recognizer",),
    "inference.speech.stream": ("SpeechStream", "TranslatedSpeechStream"),
    "inference.translation.stream": ("TextStream",),
    "inference.translation.translator": ("Translator",),
}


def __getattr__(name: str) -> object:
    # Imported on first use, so that `dragoman --help` does not wait for torch.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"dragoman.{module}"), name)
    raise AttributeError(f"module 'dragoman' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
