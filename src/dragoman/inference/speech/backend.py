"""What each kind of recogniser provides: hypotheses and their times, for whole pieces and for live audio."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dragoman.audio.decoding import Samples
from dragoman.audio.voice import Levels
from dragoman.config.options import SearchOptions
from dragoman.decoding.beam import NO_PREFIX, Prefix
from dragoman.decoding.hot_words import HotWords, HotWordScorer
from dragoman.decoding.hypotheses import Hypothesis, Span
from dragoman.decoding.scorers import DecoderScorer, FirstTokenScorer, Forcible
from dragoman.errors import InputError
from dragoman.folder.config import SpeechConfig
from dragoman.folder.model import Model, Runnable
from dragoman.inference.batches import affordable, in_batches
from dragoman.inference.search import Search
from dragoman.models.decoder import DecoderState
from dragoman.models.speech import EncoderOutput
from dragoman.nn.devices import usual_torch
from dragoman.nn.transformer import Source
from dragoman.text.glossary import Glossary
from dragoman.text.lines import excerpt
from dragoman.text.scripts import written_without_spaces
from dragoman.tokenizers import Tokenizer

if TYPE_CHECKING:
    from dragoman.inference.speech.utterance import LiveUtterance

# What each letter of a hot word adds to the log-probability. Whisper is surer of its spellings.
_HOT_WORD_WEIGHT, _WHISPER_HOT_WORD_WEIGHT = 0.5, 0.9
_TOKENS_A_SECOND = 8
_USUAL_BEAM, _QUICK_BEAM = 8, 3

log = logging.getLogger(__name__)


class SpeechEncoder(Runnable, Protocol):
    @property
    def frame_seconds(self) -> float: ...

    def encode_recordings(self, recordings: Sequence[Tensor]) -> EncoderOutput: ...


Member = TypeVar("Member", bound=Model[SpeechConfig, SpeechEncoder], covariant=True)


class Recognised(NamedTuple):
    hypotheses: list[Hypothesis]
    spans: list[Span] | None  # of the best one's tokens; None if they do not fit in the frames
    repeats: bool = False  # the best one is a loop
    peaks: Sequence[int] = ()  # the frame that each of its tokens attended to most, if there is no CTC
    transcript: str | None = None  # where the hypotheses are translations
    no_speech: float | None = None  # the probability that there is none, if the model gives one


@dataclass
class RecordingState:
    """What the pieces of one recording pass on to each other."""

    # The first speech decides, since a short piece is easily mistaken.
    language: str | None = None
    has_transcript: bool = False  # in a speech translator's stream, so that more of it needs a space


@dataclass(frozen=True)
class SpeechBackend(Search[Member], ABC):
    hot_words: HotWords | None = None
    vad: bool = True

    def with_options(self, options: SearchOptions) -> Self:
        backend = replace(super().with_options(options), vad=options.get("vad") is not False)
        if terms := options.get("glossary"):
            # Imported here, so that only a glossary loads the readers.
            from dragoman.corpora.text.terms import glossary_of

            config = backend.model.config
            glossary = glossary_of(terms, config.source_lang, None)
            translates = bool(config.target_lang) and config.target_lang != config.source_lang
            backend = replace(
                backend, hot_words=_hot_words(glossary, backend.model.tokenizers.target, translates)
            )
        # A model that is stored for greedy search would gain little from either.
        needs_beam = backend.hot_words or (backend.lm and backend.model.config.pretrained)
        if needs_beam and backend.config.beam == 1 and not options.get("beam"):
            return backend.with_settings(beam=_USUAL_BEAM)
        return backend

    def greedy(self) -> Self:
        """With one hypothesis, a hot word that was begun by mistake could not be given up."""
        beam = min(self.config.beam, _QUICK_BEAM) if self.hot_words else 1
        return replace(self.with_settings(beam=beam), n_best=1)

    @property
    def speech_levels(self) -> Levels | None:
        """Those that the model knows. None if the voice detector is not in use."""
        return self.model.config.familiar_levels if self.vad else None

    def space(self, state: RecordingState) -> str:
        """Between the pieces of a recording."""
        config = self.model.config
        return "" if written_without_spaces(config.target_lang or state.language) else config.space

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

        def run(group: list[int]) -> list[Recognised]:
            return self.recognise_batch(
                [pieces[index] for index in group], [states[index] for index in group]
            )

        sizes = [self._input_frames(len(piece)) for piece in pieces]
        limit = affordable(
            self._batch_frames, self._bytes_a_frame(max(sizes, default=0)), self.model.network.device
        )
        return in_batches(run, sizes, limit, self.batch_size)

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
        """The most padded frames of features in a batch, if there is memory for them."""

    def _bytes_a_frame(self, longest: int) -> float:
        """For a frame of features: a layer's activations and attention, and what the search keeps."""
        config = self.model.config
        shape, seconds = config.model, config.features.frame_seconds
        outputs = seconds / self.model.network.frame_seconds
        encoder = 4 * outputs * (3 * shape.ffn_dim + 8 * shape.dim + 3 * shape.heads * outputs * longest)
        search = outputs * self.bytes_a_token + _TOKENS_A_SECOND * seconds * self.width * self.bytes_a_token
        return encoder + search + outputs * config.has_ctc * self.bytes_a_hypothesis

    def _input_frames(self, samples: int) -> int:
        return self.model.config.features.frames(samples)

    def _sources(self, encoded: Sequence[EncoderOutput]) -> list[Source]:
        """As each model's decoder sees its encoder's output."""
        return [each.source_for(own.model) for own, each in zip(self.decoders(), encoded, strict=True)]

    def _decoder_scorers(
        self, sources: Sequence[Source], share: float
    ) -> list[tuple[DecoderScorer, DecoderState]]:
        """Each model's decoder, with this share between them."""
        pairs = zip(self.decoders(share), sources, strict=True)
        return [(decoder, decoder.start(copy(source))) for decoder, source in pairs]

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
        if self.hot_words:
            weight = _HOT_WORD_WEIGHT if model.config.has_ctc else _WHISPER_HOT_WORD_WEIGHT
            hot_words = HotWordScorer(self.hot_words, weight)
            scorers = [(hot_words, hot_words.start(len(sizes))), *scorers]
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


@lru_cache(maxsize=4)
def _hot_words(glossary: Glossary, tokenizer: Tokenizer, translates: bool) -> HotWords | None:
    terms = dict.fromkeys((translates and target) or source for source, target in glossary)
    words = HotWords(terms, tokenizer)
    if lost := words.unwritable:
        log.warning(
            f"The model cannot spell {len(lost):,} of the glossary's terms, such as {excerpt(lost[0], 40)}."
        )
    return words if terms else None


AnyBackend = SpeechBackend[Model[SpeechConfig, SpeechEncoder]]
