"""Train and run translation and speech recognition models. Only the names exported here are public."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dragoman.errors import InputError, TrainingError

if TYPE_CHECKING:
    from dragoman.api import Run, load, train
    from dragoman.tasks.language.model import LanguageModel
    from dragoman.tasks.live import Update
    from dragoman.tasks.speech.recognizer import Recognizer
    from dragoman.tasks.speech.stream import SpeechStream, TranslatedSpeechStream
    from dragoman.tasks.speech.transcribing import Transcript
    from dragoman.tasks.speech.words import Word
    from dragoman.tasks.translation.stream import TextStream
    from dragoman.tasks.translation.texts import Translation
    from dragoman.tasks.translation.translator import Translator

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "LanguageModel",
    "Recognizer",
    "Run",
    "SpeechStream",
    "TextStream",
    "TrainingError",
    "Transcript",
    "TranslatedSpeechStream",
    "Translation",
    "Translator",
    "Update",
    "Word",
    "load",
    "train",
]

_HOMES = {
    **dict.fromkeys(["Run", "load", "train"], "dragoman.api"),
    "Translation": "dragoman.tasks.translation.texts",
    "Translator": "dragoman.tasks.translation.translator",
    **dict.fromkeys(["SpeechStream", "TranslatedSpeechStream"], "dragoman.tasks.speech.stream"),
    "TextStream": "dragoman.tasks.translation.stream",
    "Update": "dragoman.tasks.live",
    "Recognizer": "dragoman.tasks.speech.recognizer",
    "Transcript": "dragoman.tasks.speech.transcribing",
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
