"""Transcribes many recordings: cut at pauses and batched, or each through a stream."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import numpy as np

from dragoman.audio.decoding import Clip, Samples, audio_blocks
from dragoman.audio.pauses import Piece, cut_at_pauses, merged
from dragoman.decoding.hypotheses import Hypothesis, best_joins
from dragoman.errors import InputError
from dragoman.folder.model import SpeechModel
from dragoman.inference.results import Transcript, Word, timed_words
from dragoman.inference.search import Search
from dragoman.inference.speech import whisper
from dragoman.inference.speech.search import recognise
from dragoman.inference.speech.stream import USUAL_PAUSE_MS, SpeechStream
from dragoman.text.units import split_units

# A file, samples at the model's rate, or blocks of them.
Sound = Clip | Samples | Iterator[Samples]

# Pieces are sorted by length within this much audio, so memory does not grow with the input.
_HELD_SECONDS = 600


@dataclass
class _Draft:
    """A transcript whose pieces are still being searched."""

    id: str
    start: float
    pieces: list[list[Hypothesis]] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    language: whisper.SpokenLanguage = field(default_factory=whisper.SpokenLanguage)
    error: InputError | None = None
    seconds: float = 0.0


def transcripts(
    search: Search[SpeechModel],
    inputs: Iterable[tuple[str, Sound]],
    *,
    alternatives: bool,
    keep_going: bool,
    chunk_ms: int | None = None,
) -> Iterator[Transcript]:
    """Yield each input's transcript, in order, soon after it is ready."""
    if chunk_ms is None:
        return _batched(search, inputs, alternatives, keep_going)
    rate = search.models[0].config.features.sample_rate
    start = partial(SpeechStream, search, chunk_ms, rate, USUAL_PAUSE_MS)
    # Bad settings should not wait for the first input.
    start()
    return (_streamed(start(), name, audio, rate, keep_going) for name, audio in inputs)


def _blocks(audio: Sound, rate: int) -> Iterable[Samples]:
    if isinstance(audio, Clip):
        return audio_blocks(audio, rate)
    return [audio] if isinstance(audio, np.ndarray) else audio


def _streamed(stream: SpeechStream, name: str, audio: Sound, rate: int, keep_going: bool) -> Transcript:
    texts, words, delays = [], list[Word](), list[float]()
    try:
        for block in chain(_blocks(audio, rate), [None]):
            for update in stream.updates(block):
                texts.append(update.committed)
                words += update.words
                delays += [1000 * stream.seconds] * len(split_units(update.committed))
    except InputError as error:
        if not keep_going:
            raise
        return Transcript(name, "", error=str(error))
    offset = audio.start if isinstance(audio, Clip) else 0.0
    moved, text = tuple(word.later(offset) for word in words), "".join(texts)
    return Transcript(
        name, text, moved, stream.score, stream.truncated, seconds=stream.seconds, delays=tuple(delays)
    )


def _batched(
    search: Search[SpeechModel], inputs: Iterable[tuple[str, Sound]], alternatives: bool, keep_going: bool
) -> Iterator[Transcript]:
    configs = [model.config for model in search.models]
    rate = configs[0].features.sample_rate
    whole, longest = min(each.whole_seconds for each in configs), min(each.piece_seconds for each in configs)
    drafts: list[_Draft] = []
    held: list[tuple[_Draft, Piece]] = []
    held_samples = 0
    for name, audio in inputs:
        drafts.append(draft := _Draft(name, audio.start if isinstance(audio, Clip) else 0.0))
        try:
            pieces = cut_at_pauses(_blocks(audio, rate), rate, whole, longest)
            for piece in merged(pieces, int(longest * rate)) if configs[0].features.fill_window else pieces:
                draft.seconds += len(piece.samples) / rate
                if not piece.may_hold_speech(rate):
                    continue
                # A copy, as a view would keep its whole window in memory.
                held.append((draft, piece._replace(samples=piece.samples.copy())))
                held_samples += len(piece.samples) + 2 * piece.margin
                if held_samples > _HELD_SECONDS * rate:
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
    rate, frame = model.config.features.sample_rate, model.network.frame_seconds
    pieces = [piece.with_margins(rate) for _, piece in held]
    if model.config.whisper:
        results = whisper.recognise(search, pieces, [draft.language for draft, _ in held])
    else:
        results = recognise(search, pieces)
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
        seconds=draft.seconds,
    )
