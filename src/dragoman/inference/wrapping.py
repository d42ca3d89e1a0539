"""Which back end runs each kind of stored model, and what users get to hold."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dragoman.errors import InputError
from dragoman.folder.model import (
    SpeechModel,
    StoredLanguageModel,
    StoredModel,
    TranslationModel,
    Wav2Vec2Model,
    WhisperModel,
)
from dragoman.inference.language_model import LanguageModel
from dragoman.inference.translation.transformer import TransformerBackend
from dragoman.inference.translation.translator import Translator

if TYPE_CHECKING:
    from dragoman.inference.speech.backend import AnyBackend
    from dragoman.inference.speech.recognizer import Recognizer


def wrap(model: StoredModel) -> Translator | Recognizer | LanguageModel:
    if isinstance(model, StoredLanguageModel):
        return LanguageModel(model)
    if isinstance(model, TranslationModel):
        return Translator(TransformerBackend.of(model))
    if isinstance(model, Wav2Vec2Model) and model.config.headless:
        raise InputError(
            "this model was published without a CTC layer, so it cannot write yet; "
            "tune it on transcripts with `dragoman train --init`"
        )
    # Imported here, so that work on text loads no audio library.
    from dragoman.inference.speech.recognizer import Recognizer

    return Recognizer(speech_backend(model))


def speech_backend(model: SpeechModel) -> AnyBackend:
    from dragoman.inference.speech.ctc import CtcBackend
    from dragoman.inference.speech.translating import TranslatingBackend
    from dragoman.inference.speech.whisper import WhisperBackend

    if isinstance(model, WhisperModel):
        return WhisperBackend.of(model)
    return (TranslatingBackend if model.config.ctc_of else CtcBackend).of(model)
