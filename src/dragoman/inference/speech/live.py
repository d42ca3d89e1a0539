"""One utterance while it is being spoken: what has been heard of it, and which words are final."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dragoman.audio.decoding import Samples
from dragoman.decoding.hypotheses import Hypothesis, Span
from dragoman.decoding.policies import agreed_units
from dragoman.folder.model import SpeechModel
from dragoman.inference.results import Word, timed_words
from dragoman.inference.search import Search


class Emitted(NamedTuple):
    token: int
    frame: int


class LiveUtterance:
    """Commits by local agreement. A subclass does the listening."""

    def __init__(self, search: Search[SpeechModel], first_sample: int):
        self._search, self._model = search, search.models[0]
        self._rate = self._model.config.features.sample_rate
        self.frame_samples = self._model.frame_samples
        self.first_sample = first_sample
        self.samples: Samples = np.zeros(0, np.float32)
        self.committed: list[int] = []
        self.guess: list[int] = []  # begins with what is committed
        self.score: float | None = None
        self.truncated = False
        self._settled = 0  # the frames that hold the committed tokens
        self._path: list[Emitted] = []  # the quick guess, after those frames
        self._words: list[Word] = []

    @property
    def frames(self) -> int:
        return -(-len(self.samples) // self.frame_samples)

    @property
    def quiet_frames(self) -> int:
        """Since the last sound of speech."""
        spoken = (each.frame + 1 for each in self._path if not self._model.target_units.is_space(each.token))
        return self.frames - max(spoken, default=self._settled)

    def take_words(self) -> list[Word]:
        """Those committed since the last call."""
        words, self._words = self._words, []
        return words

    def encode(self, chunk: Samples) -> None:
        self.samples = np.concatenate([self.samples, chunk])
        self._path = self._follow(len(chunk))

    def commit_early(self) -> None:
        if self._has_speech():
            earlier, self.guess = self.guess, self._searched(self._search.greedy(), self.frames)
            self._commit(agreed_units(earlier, self.guess, self._model.target_units), self.frames)

    def rescore(self, stop: int) -> None:
        """Commit what the whole search finds in the frames before `stop`."""
        later = [each for each in self._path if each.frame >= stop]
        self._path = self._path[: len(self._path) - len(later)]
        self.guess = self._searched(self._search, stop) if self._has_speech() else list(self.committed)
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

    def _follow(self, new_samples: int) -> list[Emitted]:
        """Take in the latest samples. Returns a quick guess at the tokens after the settled frames."""
        raise NotImplementedError

    def _hypotheses(self, search: Search[SpeechModel], stop: int) -> list[Hypothesis]:
        """For the frames before `stop`. They begin with what is committed."""
        raise NotImplementedError

    def _spans(self, stop: int) -> list[Span] | None:
        """Of the tokens of the guess."""
        raise NotImplementedError

    def _has_speech(self) -> bool:
        return not all(self._model.target_units.is_space(each.token) for each in self._path)

    def _word_starts(self) -> list[int]:
        """Where in the path each word but the first begins."""
        tokens, table = [each.token for each in self._path], self._model.target_units
        return [index for index in range(1, len(tokens)) if table.starts(tokens[index - 1], tokens[index])]

    def _searched(self, search: Search[SpeechModel], stop: int) -> list[int]:
        found = self._hypotheses(search, stop)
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
        start = self.first_sample / self._rate
        end = start + min(len(self.samples), stop * self.frame_samples) / self._rate
        frame = self.frame_samples / self._rate
        self._words += timed_words(
            self.committed[first:], spans and spans[first:count], self._model.text_of, frame, start, end, 0
        )
