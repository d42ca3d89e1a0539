"""Recordings in, transcripts out."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dragoman.audio.decoding import SAMPLE_RATE, Clip, Samples, from_array
from dragoman.corpora.problems import Problems
from dragoman.corpora.speech.manifests import read_utterances
from dragoman.folder.model import SpeechModel
from dragoman.inference.language_model import LanguageModel
from dragoman.inference.results import Transcript
from dragoman.inference.search import Search
from dragoman.inference.speech.stream import USUAL_CHUNK_MS, USUAL_PAUSE_MS, SpeechStream
from dragoman.inference.speech.transcribing import transcripts

Audio = str | os.PathLike[str] | NDArray[Any] | torch.Tensor


class Recognizer:
    """A loaded speech model, from `dragoman.load`. It keeps no state between calls."""

    task = "speech"

    def __init__(self, model: SpeechModel):
        self._model = model

    @property
    def source_lang(self) -> str | None:
        return self._model.config.source_lang

    @property
    def sample_rate(self) -> int:
        """Audio at another rate is converted to this one."""
        return self._model.config.features.sample_rate

    def transcribe(
        self,
        audio: Audio | Iterable[Audio],
        *,
        sample_rate: int = SAMPLE_RATE,
        source_lang: str | None = None,
        target_lang: str | None = None,
        beam: int | None = None,
        n_best: int | None = None,
        ctc_weight: float | None = None,
        length_penalty: float | None = None,
        max_length: int | None = None,
        temperature: float | None = None,
        ensemble: Sequence[Recognizer] = (),
        lm: LanguageModel | None = None,
        lm_weight: float | None = None,
        batch_size: int | None = None,
        chunk_ms: int | None = None,
        keep_going: bool = False,
    ) -> list[Transcript]:
        """One transcript for each recording, in order. Settings left out are the model's own.

        `audio` holds audio files, manifests, folders, or arrays of samples at `sample_rate`. A file that
        cannot be read raises `InputError`; with `keep_going`, its transcript has an `error` instead.
        With `chunk_ms`, the result is what `stream` would give.
        """
        search = Search.checked(
            self._model, ensemble, lm, n_best, batch_size, source_lang, target_lang, beam=beam,
            ctc_weight=ctc_weight, length_penalty=length_penalty, max_length=max_length,
            temperature=temperature, lm_weight=lm_weight,
        )  # fmt: skip
        inputs = self._inputs(audio, sample_rate)
        return list(
            transcripts(search, inputs, alternatives=bool(n_best), keep_going=keep_going, chunk_ms=chunk_ms)
        )

    def stream(
        self,
        chunk_ms: int = USUAL_CHUNK_MS,
        sample_rate: int = SAMPLE_RATE,
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        pause_ms: int = USUAL_PAUSE_MS,
        beam: int | None = None,
        ctc_weight: float | None = None,
        length_penalty: float | None = None,
        max_length: int | None = None,
        temperature: float | None = None,
        ensemble: Sequence[Recognizer] = (),
        lm: LanguageModel | None = None,
        lm_weight: float | None = None,
    ) -> SpeechStream:
        """Transcribe audio as it arrives, a chunk at a time. A pause of `pause_ms` ends an utterance."""
        search = Search.checked(
            self._model, ensemble, lm, None, None, source_lang, target_lang, beam=beam,
            ctc_weight=ctc_weight, length_penalty=length_penalty, max_length=max_length,
            temperature=temperature, lm_weight=lm_weight,
        )  # fmt: skip
        return SpeechStream(search, chunk_ms, sample_rate, pause_ms)

    def _inputs(self, audio: Audio | Iterable[Audio], rate: int) -> Iterator[tuple[str, Clip | Samples]]:
        is_single = isinstance(audio, str | bytes | np.ndarray | torch.Tensor) or not isinstance(
            audio, Iterable
        )
        items: Iterable[Any] = [audio] if is_single else audio  # type: ignore[assignment]
        for number, item in enumerate(items, start=1):
            if isinstance(item, str | os.PathLike):
                problems = Problems()
                utterances = read_utterances([os.fspath(item)], need_text=False, problems=problems)
                problems.warn()
                yield from ((each.id, each.clip) for each in utterances)
            else:
                yield str(number), from_array(item, rate, self._model.config.features.sample_rate)
