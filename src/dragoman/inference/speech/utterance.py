"""An utterance that is still being spoken, and when its words become final."""

from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from dragoman.audio.decoding import Samples
from dragoman.audio.pauses import Piece
from dragoman.audio.voice import FRAMES_A_SECOND, Mask, voiced_frames
from dragoman.decoding.hypotheses import Hypothesis, Span, is_loop
from dragoman.decoding.policies import agreed_units
from dragoman.inference.results import OutputWarning, Update, Word
from dragoman.inference.speech.backend import AnyBackend, Recognised
from dragoman.inference.speech.passages import passage_of
from dragoman.inference.speech.timing import on_speech, timed_words

Kind = TypeVar("Kind", bound=AnyBackend, covariant=True)


class Emitted(NamedTuple):
    token: int
    frame: int


class LiveUtterance(ABC, Generic[Kind]):
    """A subclass follows the audio. It commits by local agreement, unless it knows better."""

    def __init__(self, backend: Kind, first_sample: int):
        self._backend, self._model = backend, backend.model
        self._rate, self.frame_samples = backend.sample_rate, backend.frame_samples
        self.first_sample = first_sample
        self.samples: Samples = np.zeros(0, np.float32)
        self.voiced: Mask | None = None  # if the voice detector is in use
        self.committed: list[int] = []
        self.guess: list[int] = []  # begins with what is committed
        self.score: float | None = None
        self.truncated = False
        self._settled = 0  # the frames that hold the committed tokens
        self._path: list[Emitted] = []  # the quick guess at what is said after those frames
        self._words: list[Word] = []
        self._timed_until = 0.0  # the end of the last word

    @property
    def frames(self) -> int:
        return -(-len(self.samples) // self.frame_samples)

    @property
    def quiet_frames(self) -> int:
        """Since the last sound of speech."""
        spoken = (each.frame + 1 for each in self._path if not self._model.source_units.is_space(each.token))
        return self.frames - max(spoken, default=self._settled)

    def take_words(self) -> list[Word]:
        """Those committed since the last call."""
        words, self._words = self._words, []
        return words

    def take_heard(self) -> Update | None:
        """Where the words are a translation: what has become of the transcript since the last call."""
        return None

    def take_warnings(self, stop: int) -> list[OutputWarning]:
        """About the frames before `stop`, which are final. There is no time to try them again."""
        piece = Piece(0, self.samples[: stop * self.frame_samples], voiced=self.voiced)
        if not (self.voiced is not None and len(piece.samples)):
            return []
        piece = piece._replace(voiced=self.voiced[: len(piece.samples) // (self._rate // FRAMES_A_SECOND)])
        best = Hypothesis(self.committed, 0.0, False)
        found = Recognised([best], self._spans(stop) if self.committed else [], self._repeats())
        return passage_of(self._backend, piece, found).warnings(self.first_sample / self._rate)

    def add(self, chunk: Samples) -> None:
        self.samples = np.concatenate([self.samples, chunk])
        if self._backend.speech_levels:
            self.voiced = voiced_frames(self.samples, self._rate)
        self._path = self._follow(len(chunk))

    def commit_early(self) -> None:
        if self._has_speech():
            earlier, self.guess = self.guess, self._searched(self.frames, greedy=True)
            self._commit(agreed_units(earlier, self.guess, self._model.target_units), self.frames)

    def rescore(self, stop: int) -> None:
        """Commit what the whole search finds in the frames before `stop`."""
        later = [each for each in self._path if each.frame >= stop]
        self._path = self._path[: len(self._path) - len(later)]
        self.guess = self._searched(stop, greedy=False) if self._has_speech() else list(self.committed)
        self._commit(len(self.guess), stop)
        self._settled, self._path = stop, later
        self.guess = self.committed + [each.token for each in later]

    def last_word_start(self) -> int:
        """The frame before which all words are complete. With one word or none, the end."""
        starts = self._word_starts()
        return self._path[starts[-1]].frame if starts else self._settled or self.frames

    def go_on_from(self, frame: int) -> bool:
        """Become a new utterance at this frame, which is settled, if the encoders can keep their states."""
        return False

    @abstractmethod
    def _follow(self, new_samples: int) -> list[Emitted]:
        """Take in the latest samples. Returns a quick guess at the tokens after the settled frames."""

    @abstractmethod
    def _hypotheses(self, stop: int, *, greedy: bool) -> list[Hypothesis]:
        """For the frames before `stop`. They begin with what is committed."""

    @abstractmethod
    def _spans(self, stop: int) -> list[Span] | None:
        """Of the tokens of the guess."""

    def _repeats(self) -> bool:
        """CTC cannot loop."""
        return not self._model.config.has_ctc and is_loop(self._model.text_of(self.committed))

    def _may_hold_speech(self) -> bool:
        return self.voiced is None or bool(self.voiced.any())

    def _has_speech(self) -> bool:
        return not all(self._model.source_units.is_space(each.token) for each in self._path)

    def _word_starts(self) -> list[int]:
        """Where in the path each word but the first begins."""
        tokens, table = [each.token for each in self._path], self._model.source_units
        return [index for index in range(1, len(tokens)) if table.starts(tokens[index - 1], tokens[index])]

    def _searched(self, stop: int, *, greedy: bool) -> list[int]:
        found = self._hypotheses(stop, greedy=greedy)
        if not found:
            return list(self.committed)
        self.score = found[0].score
        self.truncated |= found[0].truncated
        return found[0].tokens

    def _commit(self, count: int, stop: int) -> None:
        """Commit the first `count` tokens of the guess, which is of the frames before `stop`."""
        first = len(self.committed)
        if count <= first:
            return
        spans = self._spans(stop)
        self.committed = self.guess[:count]
        self._words += self._timed(first, spans, stop)

    def _timed(self, first: int, spans: list[Span] | None, stop: int) -> list[Word]:
        """The committed words from the token `first` on."""
        start, count = self.first_sample / self._rate, len(self.committed)
        end = start + min(len(self.samples), stop * self.frame_samples) / self._rate
        frame = self.frame_samples / self._rate
        words = timed_words(
            self.committed[first:], spans and spans[first:count], self._model.text_of, frame, start, end, 0
        )
        if words and self.voiced is not None:
            # They may fill only the speech between the words before them and those after.
            following = start + spans[count].start * frame if spans and spans[count:] else end
            times = start + np.arange(len(self.voiced)) / FRAMES_A_SECOND
            is_speech = Piece(0, self.samples, voiced=self.voiced).speech(self._rate)
            words = on_speech(words, is_speech & (times >= self._timed_until) & (times < following), start)
            self._timed_until = words[-1].end
        return words
