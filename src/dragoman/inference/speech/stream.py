"""Audio that arrives in fragments, transcribed as it comes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike

from dragoman import limits
from dragoman.audio.decoding import Resampler, Samples, from_array
from dragoman.errors import InputError
from dragoman.inference.backend import check_count, check_open
from dragoman.inference.results import Update, added_text
from dragoman.inference.speech.backend import AnyBackend, RecordingState
from dragoman.inference.translation.stream import TextStream
from dragoman.models.speech import frames_in
from dragoman.nn.devices import usual_torch

USUAL_CHUNK_MS = 320
USUAL_PAUSE_MS = 800
# A model is at its best on audio that begins as its training utterances did. So once an utterance is as
# long as those usually were, a short rest is taken as a chance to search it, and to start afresh.
_REST_MS = 320


class SpeechStream:
    """From `Recognizer.stream`. Its memory, and its work for a chunk, are bounded however long it runs."""

    @usual_torch()
    def __init__(self, backend: AnyBackend, chunk_ms: int, sample_rate: float, pause_ms: int):
        for name, given in (("chunk-ms", chunk_ms), ("pause_ms", pause_ms)):
            check_count(name, given or 0, limits.CHUNK_MS)
        if backend.n_best > 1:
            raise InputError("a stream commits one transcript, so n-best cannot go with chunk-ms")
        self._model, self._rate, self._frame = backend.model, backend.sample_rate, backend.frame_samples
        self._given_rate, self._resampler = sample_rate, Resampler(sample_rate, self._rate)
        self._start = partial(backend.live, state=RecordingState())
        self._utterance = self._start(0)
        milliseconds = torch.tensor([chunk_ms, pause_ms, _REST_MS, 1000 * self._model.config.piece_seconds])
        frames = frames_in(milliseconds, self._model.network.frame_seconds)
        chunk, self._pause, self._rest, self._phrase = frames.tolist()
        self._longest = int(backend.whole_seconds * self._rate / self._frame)
        self._chunk = min(chunk, max(1, self._longest // 2)) * self._frame
        self._waiting: Samples = np.zeros(0, np.float32)
        self._written = ""  # of the present utterance
        self._space = ""  # before it
        self._tentative = ""
        self._speaking = self._finished = False
        self.truncated = False  # whether a length limit has cut any of the output
        self._samples_heard = 0
        self._score_sum, self._scores = 0.0, 0

    @property
    def seconds(self) -> float:
        """Of the audio that has been heard."""
        return self._samples_heard / self._rate

    @property
    def score(self) -> float:
        """The mean over the utterances that have been rescored."""
        return self._score_sum / max(1, self._scores)

    def push(self, samples: ArrayLike) -> Update:
        """Take any number of mono samples: floats from -1 to 1, or int16."""
        return _merged(self.updates(_given(samples)), self._tentative)

    def finish(self) -> Update:
        """The audio is over: commit the rest."""
        return _merged(self.updates(None), "")

    def into(self, translation: TextStream) -> TranslatedSpeechStream:
        """A stream that takes audio, and gives the translation of what this one commits."""
        if not isinstance(translation, TextStream):
            raise InputError("a recogniser's stream can feed only a translator's, from its stream()")
        return TranslatedSpeechStream(self, translation)

    def updates(self, samples: ArrayLike | None) -> Iterator[Update]:
        """Like `push`, with an update for each chunk. None stands for `finish`."""
        if samples is None:
            arrived, self._finished = self._resampler.finish(), True
        else:
            check_open(self._finished)
            arrived = self._resampler.push(from_array(samples, self._given_rate, None))
        self._waiting = np.concatenate([self._waiting, arrived])
        while len(self._waiting) >= self._chunk:
            chunk, self._waiting = self._waiting[: self._chunk], self._waiting[self._chunk :]
            yield self._take(chunk, last=False)
        if samples is None:
            chunk, self._waiting = self._waiting, self._waiting[:0]
            yield self._take(chunk, last=True)

    @usual_torch()
    @torch.inference_mode()
    def _take(self, chunk: Samples, *, last: bool) -> Update:
        utterance = self._utterance
        self._samples_heard += len(chunk)
        if len(chunk):
            utterance.add(chunk)
        is_pause = utterance.quiet_frames >= self._pause
        is_rest = self._rest <= utterance.quiet_frames < utterance.frames and utterance.frames >= self._phrase
        # A model that cannot stream searches all of the utterance at every chunk anyway.
        is_rest &= self._model.config.streaming.enabled
        if last:
            cut = utterance.frames
        elif is_pause:
            # The next word may have begun already, before CTC shows it.
            cut = utterance.frames - self._pause // 2
        elif is_rest:
            cut = utterance.frames - utterance.quiet_frames + self._rest // 4
        elif utterance.frames + self._chunk // self._frame > self._longest:
            cut = utterance.last_word_start()
            # What is left over must leave room for the next chunk.
            cut = cut if 2 * cut >= utterance.frames else utterance.frames
        else:
            utterance.commit_early()
            return self._update(ended=False)
        utterance.rescore(cut)
        self.truncated |= utterance.truncated
        self._speaking |= bool(utterance.committed)
        update = self._update(ended=last or (is_pause and self._speaking))
        self._speaking &= not is_pause
        if utterance.score is not None:
            self._score_sum, self._scores = self._score_sum + utterance.score, self._scores + 1
        if self._written:
            self._space, self._written = self._model.config.space, ""
        if is_pause or is_rest or last or not utterance.go_on_from(cut):
            self._begin_again(cut)
        return update

    def _begin_again(self, frame: int) -> None:
        """Start a new utterance at this frame of the old one, as training always did: with no past."""
        old = self._utterance
        self._utterance = self._start(old.first_sample + frame * self._frame)
        rest = old.samples[frame * self._frame :]
        for chunk in np.split(rest, range(len(rest) % self._chunk, len(rest), self._chunk)):
            if len(chunk):
                self._utterance.add(chunk)

    def _update(self, *, ended: bool) -> Update:
        utterance, text_of = self._utterance, self._model.text_of
        added = added_text(self._written, text_of(utterance.committed))
        committed = self._spaced(added)
        self._written += added
        self._tentative = self._spaced(added_text(self._written, text_of(utterance.guess)))
        return Update(committed, self._tentative, ended, tuple(utterance.take_words()))

    def _spaced(self, text: str) -> str:
        return self._space + text if text and not self._written else text


class TranslatedSpeechStream:
    """From `SpeechStream.into`. An utterance's end is the end of a sentence."""

    def __init__(self, speech: SpeechStream, translation: TextStream):
        self._speech, self._translation = speech, translation
        self._tentative = ""

    @property
    def truncated(self) -> bool:
        return self._speech.truncated or self._translation.truncated

    def push(self, samples: ArrayLike) -> Update:
        return self._merged(list(self.updates(_given(samples))))

    def finish(self) -> Update:
        return self._merged(list(self.updates(None)))

    def updates(self, samples: ArrayLike | None) -> Iterator[Update]:
        for heard in self._speech.updates(samples):
            update = Update("", self._tentative)
            if heard.committed or heard.ended:
                # Committed words are whole, so the translator need not wait for the space after them.
                space = self._speech._model.config.space
                update = self._translation.push(heard.committed + ("\n" if heard.ended else space))
            self._tentative = update.tentative
            yield replace(update, ended=heard.ended, heard=heard)

    def _merged(self, updates: list[Update]) -> Update:
        heard = _merged((each.heard for each in updates if each.heard), self._speech._tentative)
        return replace(_merged(updates, self._tentative), heard=heard)


def _given(samples: ArrayLike | None) -> ArrayLike:
    if samples is None:
        raise InputError("push takes an array of samples; call finish() to end a stream")
    return samples


def _merged(updates: Iterable[Update], tentative: str) -> Update:
    """Several updates as one. With none, the guess is still `tentative`."""
    held = list(updates)
    return Update(
        "".join(each.committed for each in held),
        held[-1].tentative if held else tentative,
        any(each.ended for each in held),
        tuple(word for each in held for word in each.words),
    )
