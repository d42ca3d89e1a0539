"""Train and run translation and speech recognition models. Only the names exported here are public."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dragoman.errors import InputError, TrainingError

if TYPE_CHECKING:
    from dragoman.api import Run, load, train
    from dragoman.inference.language_model import LanguageModel
    from dragoman.inference.results import Transcript, Translation, Update, Word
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
    "Translation": "dragoman.inference.translation.texts",
    "Translator": "dragoman.inference.translation.translator",
    **dict.fromkeys(["SpeechStream", "TranslatedSpeechStream"], "dragoman.inference.speech.stream"),
    "TextStream": "dragoman.inference.translation.stream",
    "Update": "dragoman.inference.results",
    "Recognizer": "dragoman.inference.speech.recognizer",
    "Transcript": "dragoman.inference.speech.transcribing",
    "Word": "dragoman.inference.results",
    "LanguageModel": "dragoman.inference.language_model",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `dragoman --help` does not wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'dragoman' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
