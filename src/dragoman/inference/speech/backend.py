"""What each kind of recogniser provides: hypotheses and their times, for whole pieces and for live audio."""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from os.path import commonprefix
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dragoman.audio.decoding import Samples
from dragoman.batches.plan import group_by_size
from dragoman.decoding.beam import NO_PREFIX, Prefix
from dragoman.decoding.hypotheses import Hypothesis, Span
from dragoman.decoding.policies import agreed_units
from dragoman.decoding.scorers import DecoderScorer, FirstTokenScorer, Forcible
from dragoman.errors import InputError
from dragoman.folder.config import SpeechConfig
from dragoman.folder.model import Model, Runnable
from dragoman.inference.results import Word
from dragoman.inference.search import Search
from dragoman.models.decoder import DecoderState
from dragoman.models.speech import EncoderOutput
from dragoman.nn.devices import usual_torch
from dragoman.text.scripts import word_spans


class SpeechEncoder(Runnable, Protocol):
    @property
    def frame_seconds(self) -> float: ...

    def encode_recordings(self, recordings: Sequence[Tensor]) -> EncoderOutput: ...


Member = TypeVar("Member", bound=Model[SpeechConfig, SpeechEncoder], covariant=True)


class Recognised(NamedTuple):
    hypotheses: list[Hypothesis]
    spans: list[Span] | None  # of the best one's tokens; None if they do not fit in the frames


@dataclass
class RecordingState:
    """What the pieces of one recording pass on to each other."""

    # The first speech decides, since a short piece is easily mistaken.
    language_tag: int | None = None


class SpeechBackend(Search[Member], ABC):
    @property
    def sample_rate(self) -> int:
        return self.model.config.features.sample_rate

    @property
    def frame_samples(self) -> int:
        """In one frame of the encoder's output."""
        return round(self.model.network.frame_seconds * self.sample_rate)

    @property
    def whole_seconds(self) -> float:
        """The longest audio that is not cut up."""
        return min(model.config.whole_seconds for model in self.models)

    @usual_torch()
    def recognise(self, pieces: Sequence[Samples], states: Sequence[RecordingState]) -> list[Recognised]:
        """Each piece comes with the state of its recording."""
        sizes = np.array([self._input_frames(len(piece)) for piece in pieces])
        results: dict[int, Recognised] = {}
        for group in group_by_size(np.arange(len(pieces)), sizes, self._batch_frames, self.batch_size):
            found = self.recognise_batch(
                [pieces[index] for index in group], [states[index] for index in group]
            )
            results.update(zip(group, found, strict=True))
        return [results[index] for index in range(len(pieces))]

    def encode(self, pieces: Sequence[Samples]) -> list[EncoderOutput]:
        """One batch, by each model of the ensemble."""
        return [model.network.encode_recordings(list(map(torch.from_numpy, pieces))) for model in self.models]

    @abstractmethod
    def recognise_batch(
        self, pieces: Sequence[Samples], states: Sequence[RecordingState]
    ) -> list[Recognised]: ...

    @abstractmethod
    def search(self, encoded: Sequence[EncoderOutput], samples: Sequence[int]) -> list[list[Hypothesis]]:
        """`samples` are the inputs' lengths."""

    @abstractmethod
    def live(self, first_sample: int, state: RecordingState) -> LiveUtterance[AnyBackend]: ...

    def detect_language(self, recordings: Sequence[Samples]) -> tuple[str, float] | None:
        """If the model can tell languages apart."""
        return None

    @property
    @abstractmethod
    def _batch_frames(self) -> int:
        """The most padded frames of features in a batch, which bounds its memory."""

    def _input_frames(self, samples: int) -> int:
        return self.model.config.features.frames(samples)

    def _decoder_scorers(
        self, encoded: Sequence[EncoderOutput], share: float
    ) -> list[tuple[DecoderScorer, DecoderState]]:
        """Each model's decoder, with this share between them."""
        pairs = zip(self.decoders(share), encoded, strict=True) if share else ()
        return [(decoder, decoder.start(each.source_for(decoder.model))) for decoder, each in pairs]

    def _search_after(
        self,
        scorers: Sequence[tuple[Forcible, object]],
        sizes: Sequence[int],
        slack: int,
        words: Sequence[int] = (),
        openers: NDArray[np.bool_] | None = None,
    ) -> list[list[Hypothesis]]:
        """Go on from the tokens of these whole words or, if there are none, from one in `openers`."""
        model, prefix = self.model, NO_PREFIX
        scorers = [*((lm, lm.start(None)) for lm in self.language_models()), *scorers]
        if words:
            tokens = torch.tensor([model.tokenizers.target.bos_id, *words], device=model.network.device)
            prefix = Prefix(
                words, sum(scorer.weight * scorer.force(state, tokens) for scorer, state in scorers)
            )
            openers = model.target_units.starters(words[-1])
        if openers is None:
            return self.run(scorers, sizes, slack, 0)
        first = FirstTokenScorer(len(openers))
        opening = first, first.start(torch.from_numpy(openers))
        return self.run([opening, *scorers], sizes, slack, 0, prefix, live=bool(words))

    def _check(self) -> None:
        super()._check()
        if any(each.config.features != self.model.config.features for each in self.models):
            raise InputError("an ensemble needs the same `features` settings throughout")


AnyBackend = SpeechBackend[Model[SpeechConfig, SpeechEncoder]]
Kind = TypeVar("Kind", bound=AnyBackend, covariant=True)


class Emitted(NamedTuple):
    token: int
    frame: int


class LiveUtterance(ABC, Generic[Kind]):
    """One that is still being spoken. It commits by local agreement; a subclass follows the audio."""

    def __init__(self, backend: Kind, first_sample: int):
        self._backend, self._model = backend, backend.model
        self._rate, self.frame_samples = backend.sample_rate, backend.frame_samples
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

    def add(self, chunk: Samples) -> None:
        self.samples = np.concatenate([self.samples, chunk])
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

    def _has_speech(self) -> bool:
        return not all(self._model.target_units.is_space(each.token) for each in self._path)

    def _word_starts(self) -> list[int]:
        """Where in the path each word but the first begins."""
        tokens, table = [each.token for each in self._path], self._model.target_units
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
        start = self.first_sample / self._rate
        end = start + min(len(self.samples), stop * self.frame_samples) / self._rate
        frame = self.frame_samples / self._rate
        self._words += timed_words(
            self.committed[first:], spans and spans[first:count], self._model.text_of, frame, start, end, 0
        )


def timed_words(
    tokens: Sequence[int],
    spans: Sequence[Span] | None,
    text_of: Callable[[Sequence[int]], str],
    frame_seconds: float,
    start: float,
    end: float,
    margin: float,
) -> list[Word]:
    """The words of audio from `start` to `end`, whose frames begin `margin` seconds early.

    With no spans, the tokens are spread evenly.
    """
    if spans is None:
        spans = [Span(index, index + 1, 0.0) for index in range(len(tokens))]
        frame_seconds, margin = (end - start) / len(tokens), 0
    text = text_of(tokens)
    # How much of the text is complete after each token. A byte may complete nothing.
    prefixes = (text_of(tokens[:count]) for count in range(1, len(tokens) + 1))
    ends = list(accumulate((len(commonprefix([text, prefix])) for prefix in prefixes), max))  # noqa: RUF071
    words = []
    for begin, stop in word_spans(text):
        own = spans[bisect_right(ends, begin) : bisect_left(ends, stop) + 1]
        first, last = (start - margin + frame * frame_seconds for frame in (own[0].start, own[-1].stop))
        first = max(start, min(first, end - frame_seconds))
        last = min(end, max(last, first + frame_seconds))
        words.append(
            Word(
                text[begin:stop],
                round(first, 3),
                round(last, 3),
                round(min(span.probability for span in own), 4),
            )
        )
    return words
