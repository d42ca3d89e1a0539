"""Recordings in, transcripts out: cut at pauses and batched, or each through a stream."""

import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
import torch
from numpy.typing import NDArray

from dragoman.audio.decoding import (
    SAMPLE_RATE,
    Clip,
    Samples,
    audio_blocks,
    channel_count,
    channels_of,
    from_array,
)
from dragoman.audio.pauses import Piece, cut_at_pauses, merged
from dragoman.config.options import RecordingOptions, SearchOptions, TranscribeOptions, keywords
from dragoman.config.schema import DataConfig
from dragoman.config.settings import data_config
from dragoman.corpora.problems import Problems
from dragoman.corpora.speech.annotations import untimed_lines
from dragoman.corpora.speech.manifests import read_utterances
from dragoman.corpora.speech.utterance import Utterance
from dragoman.decoding.hypotheses import Hypothesis, best_joins, spelled
from dragoman.errors import InputError
from dragoman.folder.config import Described, SpeechConfig
from dragoman.inference.backend import LoadedModel, check_count, checked_texts
from dragoman.inference.results import OutputWarning, Segment, Transcript, Word
from dragoman.inference.speech.alignment import align
from dragoman.inference.speech.backend import AnyBackend, RecordingState
from dragoman.inference.speech.passages import Passage, recognise
from dragoman.inference.speech.phrases import conversation
from dragoman.inference.speech.stream import USUAL_CHUNK_MS, USUAL_PAUSE_MS, SpeechStream
from dragoman.storage import user_path
from dragoman.text.lines import clean
from dragoman.text.units import split_units
from dragoman.turns import give_way

Audio = str | os.PathLike[str] | NDArray[np.number] | torch.Tensor
# A file, samples at the model's rate, or blocks of them.
Sound = Clip | Samples | Iterator[Samples]
# Or, with `channels="split"`, those of each speaker.
Recording = Sound | list[Sound]

# Pieces are sorted by length within this much audio, so memory does not grow with the input.
_HELD_SECONDS = 600
# Where somebody is watching, the text grows after no more audio than this.
_WATCHED_SECONDS = 60
# Where a short piece costs as much as a long one, parts are joined to fill the windows. Shorter parts would
# fill them better, but might hold no clear pause to cut at.
_PART_SECONDS = 15

log = logging.getLogger(__name__)


class Recognizer(LoadedModel[Described[SpeechConfig]]):
    """A loaded speech model, from `dragoman.load`. It keeps no state between calls."""

    task: Literal["speech"] = "speech"

    def __init__(self, backend: AnyBackend):
        super().__init__(backend.model)
        self._backend = backend

    @property
    def source_lang(self) -> str | None:
        return self._model.config.source_lang

    @property
    def target_lang(self) -> str | None:
        """That of its output, if it is a speech translator."""
        return self._model.config.target_lang if self._model.config.translates else None

    @property
    def sample_rate(self) -> int:
        """Audio at another rate is converted to this one."""
        return self._model.config.features.sample_rate

    @keywords(TranscribeOptions, "translation")
    def transcribe(
        self,
        audio: Audio | Iterable[Audio],
        *,
        sample_rate: int = SAMPLE_RATE,
        chunk_ms: int | None = None,
        keep_going: bool = False,
        **options: Unpack[TranscribeOptions],
    ) -> list[Transcript]:
        """One transcript for each recording, in order. Settings left out are the model's own.

        `audio` holds audio files, manifests, folders, or arrays of samples at `sample_rate`. A file that
        cannot be read raises `InputError`; with `keep_going`, its transcript has an `error` instead.
        With `chunk_ms`, the result is what `stream` would give.
        """
        inputs, backend = self._inputs(audio, sample_rate, options), self._backend.with_options(options)
        return list(transcripts(backend, inputs, chunk_ms, keep_going, options.get("channels")))

    @keywords(SearchOptions, "translation", "offline")
    def stream(
        self,
        chunk_ms: int = USUAL_CHUNK_MS,
        sample_rate: int = SAMPLE_RATE,
        *,
        pause_ms: int = USUAL_PAUSE_MS,
        keep_up: bool = True,
        **options: Unpack[SearchOptions],
    ) -> SpeechStream:
        """Transcribe audio as it arrives, a chunk at a time. A pause of `pause_ms` ends an utterance.

        If chunks take longer to transcribe than to speak, they grow, unless `keep_up` is false.
        """
        return SpeechStream(self._backend.with_options(options), chunk_ms, sample_rate, pause_ms, keep_up)

    @keywords(RecordingOptions)
    def align(
        self,
        audio: Audio,
        transcript: str | os.PathLike[str] | Iterable[str],
        *,
        sample_rate: int = SAMPLE_RATE,
        **options: Unpack[RecordingOptions],
    ) -> list[Segment]:
        """A segment for each line of an untimed transcript, in order.

        `transcript` is a list of lines, or a file: plain text, subtitles, an ELAN file or a TextGrid.
        """
        if isinstance(transcript, str | os.PathLike):
            data = data_config(options)
            texts = untimed_lines(user_path(transcript), data.encoding, data.columns)
        else:
            texts = [" ".join(each.split()) for each in checked_texts(transcript)]
        check_count("--track", track := options.get("track"))
        if isinstance(audio, str | os.PathLike):
            name, blocks = (
                f"{clean(Path(audio).stem)}-",
                audio_blocks(Clip(str(user_path(audio)), track=track), self.sample_rate),
            )
        else:
            name, blocks = "", iter([from_array(audio, sample_rate, self.sample_rate)])
        lines = [(f"{name}{number:04}", text) for number, text in enumerate(texts, 1)]
        return align(self._backend.with_options({}), blocks, lines)

    def _inputs(
        self, audio: Audio | Iterable[Audio], rate: int, options: TranscribeOptions
    ) -> Iterator[tuple[str, Recording]]:
        is_single = isinstance(audio, str | bytes | np.ndarray | torch.Tensor)
        items: Iterable[Any] = audio if isinstance(audio, Iterable) and not is_single else [audio]
        for number, item in enumerate(items, start=1):
            if isinstance(item, str | os.PathLike):
                utterances, _ = listed_utterances(
                    [os.fspath(item)], data_config(options), need_text=False, track=options.get("track")
                )
                yield from ((each.id, each.clip) for each in utterances)
            elif options.get("channels") == "split":
                yield str(number), [from_array(each, rate, self.sample_rate) for each in channels_of(item)]
            else:
                yield str(number), from_array(item, rate, self.sample_rate)


def listed_utterances(
    inputs: Sequence[str],
    data: DataConfig,
    *,
    need_text: bool,
    translated: bool = False,
    track: int | None = None,
) -> tuple[list[Utterance], int]:
    """The utterances, and the number of rows that were named as unusable."""
    check_count("--track", track)
    problems = Problems()
    utterances = read_utterances(
        inputs,
        need_text=need_text,
        translated=translated,
        encoding=data.encoding,
        problems=problems,
        columns=data.columns,
        track=track,
    )
    problems.warn()
    return utterances, problems.dropped


def transcribe_inputs(
    recognizer: Recognizer,
    inputs: Iterable[tuple[str, Sound]],
    options: SearchOptions,
    chunk_ms: int | None,
    keep_going: bool = True,
    channels: str | None = None,
) -> Iterator[Transcript]:
    """Any number of recordings, with a warning for each that could not be read, or was cut."""
    backend = recognizer._backend.with_options(options)
    for transcript in transcripts(backend, inputs, chunk_ms, keep_going, channels):
        if transcript.error:
            log.warning("%s", transcript.error)
        if transcript.truncated:
            log.warning("The length limit cut the transcript of %s; see --max-length.", transcript.id)
        for warning in transcript.warnings:
            log.warning(f"{transcript.id}: {warning.kind}: {warning.text}")
        yield transcript


def transcripts(
    backend: AnyBackend,
    inputs: Iterable[tuple[str, Recording]],
    chunk_ms: int | None,
    keep_going: bool,
    channels: str | None = None,
) -> Iterator[Transcript]:
    """Yield each input's transcript, in order, soon after it is ready."""
    check_channels(channels)
    if channels == "split" and backend.alternatives:
        raise InputError("--n-best cannot go with --channels split")
    speakers = deque[range]()  # of each input

    def sounds() -> Iterator[tuple[str, Sound]]:
        for name, audio in inputs:
            first = 1 + (audio.channel or 0) if isinstance(audio, Clip) else 1
            if isinstance(audio, Clip) and channels == "split" and audio.channel is None:
                audio = [audio._replace(channel=each) for each in range(channel_count(audio))]
            own = audio if isinstance(audio, list) else [audio]
            speakers.append(range(first, first + len(own)))
            for each in own:
                yield name, each

    if chunk_ms is None:
        found = _batched(backend, sounds(), keep_going, channels is None)
    else:
        start = partial(SpeechStream, backend, chunk_ms, backend.sample_rate, USUAL_PAUSE_MS, keep_up=False)
        # Bad settings should not wait for the first input.
        start()
        found = (
            _streamed(start(), *each, backend.sample_rate, keep_going, channels is None) for each in sounds()
        )
    for first in found:
        numbers = speakers.popleft()
        rest = [*islice(found, len(numbers) - 1)]
        yield conversation([first, *rest], numbers[0]) if channels == "split" else first


def check_channels(channels: str | None) -> None:
    if channels not in (None, "mix", "split"):
        raise InputError(f"--channels is mix or split, not {channels!r}")


def _blocks(audio: Sound, rate: int, notice_speakers: bool) -> Iterable[Samples]:
    if isinstance(audio, Clip):
        return audio_blocks(audio, rate, notice_speakers=notice_speakers)
    return [audio] if isinstance(audio, np.ndarray) else audio


def _streamed(
    stream: SpeechStream, name: str, audio: Sound, rate: int, keep_going: bool, notice_speakers: bool
) -> Transcript:
    offset = audio.start if isinstance(audio, Clip) else 0.0
    texts, heard, words, delays = [], [], list[Word](), list[float]()
    try:
        for block in chain(_blocks(audio, rate, notice_speakers), [None]):
            for update in stream.updates(block):
                texts.append(update.committed)
                heard += [update.heard.committed] if update.heard else []
                words += [word.later(offset) for word in update.words]
                delays += [1000 * stream.seconds] * len(split_units(update.committed))
    except InputError as error:
        if not keep_going:
            raise
        return Transcript(name, "", error=str(error))
    found = Transcript(name, "".join(texts), tuple(words), stream.score, stream.truncated)
    return replace(
        found,
        seconds=stream.seconds,
        delays=tuple(delays),
        warnings=stream.warnings,
        language=stream.language,
        transcript="".join(heard) if heard else None,
    )


@dataclass
class _Draft:
    """A transcript whose pieces are still being searched."""

    id: str
    start: float
    pieces: list[list[Hypothesis]] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    heard: list[str] = field(default_factory=list)  # by a speech translator
    warnings: list[OutputWarning] = field(default_factory=list)
    no_speech: list[tuple[float, float]] = field(default_factory=list)
    state: RecordingState = field(default_factory=RecordingState)
    error: InputError | None = None
    seconds: float = 0.0

    def cut(self, backend: AnyBackend, blocks: Iterable[Samples]) -> Iterator[Piece]:
        """The pieces that may hold speech."""
        rate, longest = backend.sample_rate, min(model.config.piece_seconds for model in backend.models)
        fills = backend.model.config.features.fill_window
        part = min(longest, _PART_SECONDS) if fills else longest
        pieces = cut_at_pauses(blocks, rate, backend.whole_seconds, part, vad=bool(backend.speech_levels))
        if fills:
            pieces = merged(pieces, int(longest * rate))
        for piece in pieces:
            give_way()
            self.seconds += len(piece.samples) / rate
            if piece.may_hold_speech(rate):
                # A copy, as a view would keep its whole window in memory.
                yield piece._replace(samples=piece.samples.copy())

    def add(self, passage: Passage, rate: int) -> None:
        start = self.start + passage.piece.offset / rate
        self.pieces.append(passage.hypotheses)
        self.words += [word.later(start) for word in passage.words]
        self.heard += filter(None, [passage.transcript])
        self.warnings += passage.warnings(start)
        self.no_speech.append((round(start, 3), passage.no_speech))

    def finished(self, backend: AnyBackend) -> Transcript:
        if self.error:
            return Transcript(self.id, "", error=str(self.error))
        config = backend.model.config
        pieces = [spelled(each, backend.model.text_of) for each in self.pieces]
        joins = best_joins(pieces, backend.space(self.state), backend.n_best)
        ranked = tuple(Transcript(self.id, each.text, (), each.score, each.truncated) for each in joins)
        return replace(
            ranked[0],
            words=tuple(self.words),
            alternatives=ranked if backend.alternatives else (),
            seconds=self.seconds,
            warnings=self.warnings,
            language=self.state.language or config.source_lang,
            transcript=config.transcript_space.join(self.heard) if config.ctc_of == "transcript" else None,
            no_speech=tuple(self.no_speech),
        )


def _batched(
    backend: AnyBackend, inputs: Iterable[tuple[str, Sound]], keep_going: bool, notice_speakers: bool
) -> Iterator[Transcript]:
    rate = backend.sample_rate
    drafts: list[_Draft] = []
    held: list[tuple[_Draft, Piece]] = []
    held_samples = 0
    for name, audio in inputs:
        drafts.append(draft := _Draft(name, audio.start if isinstance(audio, Clip) else 0.0))
        try:
            for piece in draft.cut(backend, _blocks(audio, rate, notice_speakers)):
                held.append((draft, piece))
                held_samples += len(piece.samples) + 2 * piece.margin
                if held_samples > _HELD_SECONDS * rate:
                    _search_held(backend, held)
                    yield from (each.finished(backend) for each in drafts[:-1])
                    drafts, held, held_samples = drafts[-1:], [], 0
        except InputError as error:
            if not keep_going:
                raise
            draft.error = error
    _search_held(backend, held)
    yield from (each.finished(backend) for each in drafts)


def growing_transcript(
    recognizer: Recognizer, samples: Samples, options: SearchOptions
) -> Iterator[Transcript]:
    """Ever more of a recording's transcript, up to what `transcribe` gives. Batches begin with one piece."""
    backend, draft = recognizer._backend.with_options(options), _Draft("", 0.0)
    held, done = list[tuple[_Draft, Piece]](), 0.0
    for piece in draft.cut(backend, [samples]):
        held.append((draft, piece))
        if draft.seconds - done >= min(done, _WATCHED_SECONDS):
            _search_held(backend, held)
            held, done = [], draft.seconds
            yield draft.finished(backend)
    _search_held(backend, held)
    yield draft.finished(backend)


def _search_held(backend: AnyBackend, held: list[tuple[_Draft, Piece]]) -> None:
    results = recognise(backend, [piece for _, piece in held], [draft.state for draft, _ in held])
    for (draft, _), passages in zip(held, results, strict=True):
        for passage in passages:
            draft.add(passage, backend.sample_rate)
