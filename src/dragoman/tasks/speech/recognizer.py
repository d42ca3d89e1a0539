"""Recordings in, transcripts out."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dragoman.data.audio.decoding import SAMPLE_RATE, Clip, Samples, audio_blocks, from_array
from dragoman.data.audio.manifests import read_utterances
from dragoman.data.audio.pauses import Piece, cut_at_pauses
from dragoman.data.problems import Problems
from dragoman.decoding.beam import Hypothesis
from dragoman.errors import InputError
from dragoman.nn.conformer import SUBSAMPLING
from dragoman.tasks.language.model import LanguageModel
from dragoman.tasks.searching import Search, best_joins
from dragoman.tasks.speech.model import SpeechModel
from dragoman.tasks.speech.search import recognise
from dragoman.tasks.speech.words import Word, timed_words

Audio = str | os.PathLike[str] | NDArray[Any] | torch.Tensor

# Pieces are sorted by length within this much audio, so memory does not grow with the input.
_HELD_SECONDS = 600


@dataclass(frozen=True)
class Transcript:
    """`score`, `truncated` and `alternatives` are as in `Translation`; only the best has `words`.

    `error` says why the audio could not be read. The text is then empty.
    """

    id: str
    text: str
    words: tuple[Word, ...] = ()
    score: float = 0.0
    truncated: bool = False
    alternatives: tuple[Transcript, ...] = ()
    error: str | None = None


@dataclass
class _Draft:
    """A transcript whose pieces are still being searched."""

    id: str
    start: float
    pieces: list[list[Hypothesis]] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    error: InputError | None = None


class Recognizer:
    """A loaded speech model, from `dragoman.load`. It keeps no state between calls."""

    def __init__(self, model: SpeechModel):
        self._model = model

    def transcribe(
        self,
        audio: Audio | Iterable[Audio],
        *,
        sample_rate: int = SAMPLE_RATE,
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
        keep_going: bool = False,
    ) -> list[Transcript]:
        """One transcript for each recording, in order. Settings left out are the model's own.

        `audio` holds audio files, manifests, folders, or arrays of samples at `sample_rate`. A file that
        cannot be read raises `InputError`; with `keep_going`, its transcript has an `error` instead.
        """
        search = Search.checked(
            self._model, ensemble, lm, n_best, batch_size, beam=beam, ctc_weight=ctc_weight,
            length_penalty=length_penalty, max_length=max_length, temperature=temperature,
            lm_weight=lm_weight,
        )  # fmt: skip
        inputs = self._inputs(audio, sample_rate)
        return list(transcripts(search, inputs, alternatives=bool(n_best), keep_going=keep_going))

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


def transcripts(
    search: Search[SpeechModel],
    inputs: Iterable[tuple[str, Clip | Samples]],
    *,
    alternatives: bool,
    keep_going: bool,
) -> Iterator[Transcript]:
    """Yield each input's transcript, in order, soon after it is ready."""
    configs = [model.config for model in search.models]
    rate = configs[0].features.sample_rate
    whole, longest = min(each.whole_seconds for each in configs), min(each.piece_seconds for each in configs)
    drafts: list[_Draft] = []
    held: list[tuple[_Draft, Piece]] = []
    held_samples = 0
    for name, audio in inputs:
        drafts.append(draft := _Draft(name, audio.start if isinstance(audio, Clip) else 0.0))
        blocks = audio_blocks(audio, rate) if isinstance(audio, Clip) else [audio]
        try:
            for piece in cut_at_pauses(blocks, rate, whole, longest):
                if not piece.may_hold_speech(rate):
                    continue
                # A copy, as a view would keep its whole window in memory.
                held.append((draft, piece._replace(samples=piece.samples.copy())))
                if (held_samples := held_samples + len(piece.samples)) > _HELD_SECONDS * rate:
                    _search_held(search, held)
                    yield from (_finished(search, each, alternatives) for each in drafts[:-1])
                    drafts, held, held_samples = drafts[-1:], [], 0
        except InputError as error:
            if not keep_going:
                raise
            draft.error = error
    _search_held(search, held)
    yield from (_finished(search, each, alternatives) for each in drafts)


def _search_held(search: Search[SpeechModel], held: list[tuple[_Draft, Piece]]) -> None:
    model = search.models[0]
    rate, frame = model.config.features.sample_rate, SUBSAMPLING * model.config.features.frame_seconds
    results = recognise(search, [piece.with_margins(rate) for _, piece in held])
    for (draft, (offset, samples, margin)), (hypotheses, spans) in zip(held, results, strict=True):
        draft.pieces.append(hypotheses)
        if hypotheses:
            start, end = (draft.start + index / rate for index in (offset, offset + len(samples)))
            draft.words += timed_words(
                hypotheses[0].tokens, spans, model.text_of, frame, start, end, margin / rate
            )


def _finished(search: Search[SpeechModel], draft: _Draft, alternatives: bool) -> Transcript:
    if draft.error:
        return Transcript(draft.id, "", error=str(draft.error))
    model = search.models[0]
    space = " " if model.config.spaces_between_words else ""
    best, *others = best_joins(draft.pieces, model.text_of, space, search.n_best)
    ranked = [Transcript(draft.id, each.text, (), each.score, each.truncated) for each in (best, *others)]
    return Transcript(
        draft.id,
        best.text,
        tuple(draft.words),
        best.score,
        best.truncated,
        tuple(ranked if alternatives else ()),
    )
