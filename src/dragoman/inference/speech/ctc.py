"""The back end of a recogniser with a CTC layer, which says what was spoken and when. A decoder may help."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Protocol, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dragoman.audio.decoding import Samples
from dragoman.audio.pauses import is_silent
from dragoman.decoding.ctc import CtcPrefixScorer, align, best_path, path_starts
from dragoman.decoding.hypotheses import Hypothesis, Span
from dragoman.decoding.scorers import Forcible
from dragoman.errors import InputError
from dragoman.folder.config import SpeechConfig
from dragoman.folder.model import Model
from dragoman.inference.speech.backend import (
    Recognised,
    RecordingState,
    SpeechBackend,
    SpeechEncoder,
)
from dragoman.inference.speech.utterance import Emitted, LiveUtterance
from dragoman.models.speech import EncoderOutput

# These bound the memory of a batch: its padded frames, and those times the beam.
_FRAMES = {"cpu": 12_000, "cuda": 120_000}
_BEAM_FRAMES = {"cpu": 120_000, "cuda": 1_200_000}
# CTC scores this many tokens for each hypothesis, or one and a half times the beam if that is more.
_SHORTLIST = 16
# A live word is committed at once if CTC gives it this probability. Otherwise it waits for the decoder,
# which is asked at the end of the utterance, or once the word has waited so long.
_SURE = 0.95
_LONGEST_WAIT_SECONDS = 4.0
_AGREED = 0.5
_RELATIVE_POSITIONS = ("rotary", "t5", "xl")


class StreamingEncoder(SpeechEncoder, Protocol):
    """That of a model which was trained for streaming."""

    def start_stream(self) -> object: ...

    def encode_chunk(self, samples: Tensor, state: Any) -> tuple[Tensor, Tensor]:
        """The chunk's frames, and their posteriors. `state` is from `start_stream`."""


CtcModel = Model[SpeechConfig, SpeechEncoder]  # whose output has posteriors


class CtcBackend(SpeechBackend[CtcModel]):
    def recognise_batch(
        self, pieces: Sequence[Samples], states: Sequence[RecordingState]
    ) -> list[Recognised]:
        encoded = self.encode(pieces)
        found = self.search(encoded, list(map(len, pieces)))
        return [
            Recognised(hypotheses, align(posteriors[:length], hypotheses[0].tokens) if hypotheses else [])
            for hypotheses, posteriors, length in zip(
                found, encoded[0].posteriors, encoded[0].lengths, strict=True
            )
        ]

    def search(
        self, encoded: Sequence[EncoderOutput], samples: Sequence[int], words: Sequence[int] = ()
    ) -> list[list[Hypothesis]]:
        """With `words`, there is one input, and its transcript begins with these tokens."""
        share, lengths = self.config.ctc_weight, encoded[0].lengths
        if (
            share == 1
            and self.width == 1
            and len(self.models) == 1
            and not (self.lm or self.hot_words or words)
        ):
            most = self.config.max_length or math.inf
            return [
                [best if len(best.tokens) < most else Hypothesis(best.tokens[: int(most)], best.score, True)]
                for best in best_path(encoded[0].posteriors, lengths, self.model.banned_ids)
            ]
        scorers: list[tuple[Forcible, object]] = []
        if share < 1:
            scorers += self._decoder_scorers(self._sources(encoded), 1 - share)
        if share > 0:
            # Only a decoder knows enough to draw up a shortlist.
            shortlist = max(_SHORTLIST, 3 * self.width // 2) if share < 1 else None
            ctc = CtcPrefixScorer(self.model.tokenizers.target.eos_id, share / len(self.models), shortlist)
            scorers += [(ctc, ctc.start(each.posteriors, lengths)) for each in encoded]
        return self._search_after(scorers, lengths.tolist(), 1, words)

    def live(self, first_sample: int, state: RecordingState) -> CtcUtterance:
        return CtcUtterance(self, first_sample)

    @property
    def _batch_frames(self) -> int:
        device = self.model.network.device.type
        return min(_FRAMES[device], _BEAM_FRAMES[device] // self.width)

    def _check(self) -> None:
        super()._check()
        if not self.model.decoder and self.config.ctc_weight < 1:
            raise InputError("this recogniser has no decoder, so --ctc-weight can only be 1")


class EncoderStream:
    """One model's frames of a live utterance. One that cannot stream encodes it all again at each chunk."""

    def __init__(self, model: CtcModel):
        self._network = cast(StreamingEncoder, model.network)
        self._state = self._network.start_stream() if model.config.streaming.enabled else None
        # An empty tensor of one dimension can be joined to any other.
        self.frames = self.posteriors = torch.zeros(0, device=self._network.device)

    def add(self, samples: Tensor, new: int) -> None:
        """The last `new` samples of the utterance are its next chunk."""
        if self._state is None:
            encoded = self._network.encode_recordings([samples])
            self.frames, self.posteriors = encoded.rows()[0], encoded.posteriors[0]
        else:
            frames, posteriors = self._network.encode_chunk(samples[len(samples) - new :], self._state)
            self.frames = torch.cat([self.frames, frames])
            self.posteriors = torch.cat([self.posteriors, posteriors])

    def forget(self, frames: int) -> None:
        self.frames, self.posteriors = self.frames[frames:], self.posteriors[frames:]


class CtcUtterance(LiveUtterance[CtcBackend]):
    def __init__(self, backend: CtcBackend, first_sample: int):
        super().__init__(backend, first_sample)
        self._streams = [EncoderStream(model) for model in backend.models]

    def commit_early(self) -> None:
        if self._model.config.streaming.enabled:
            self._commit_sure_words()
        else:
            super().commit_early()

    def go_on_from(self, frame: int) -> bool:
        configs = [model.config for model in self._backend.models]
        # Only then do the encoders' states stay good however long the stream runs.
        if not all(
            each.streaming.enabled and each.model.positions in _RELATIVE_POSITIONS for each in configs
        ):
            return False
        for stream in self._streams:
            stream.forget(frame)
        self.samples, self.score = self.samples[frame * self.frame_samples :], None
        self.voiced = None
        self.first_sample += frame * self.frame_samples
        self._path = [Emitted(token, at - frame) for token, at in self._path]
        self.guess, self.committed, self._settled = self.guess[len(self.committed) :], [], 0
        return True

    def _follow(self, new_samples: int) -> list[Emitted]:
        samples = torch.from_numpy(self.samples)
        for stream in self._streams:
            stream.add(samples, new_samples)
        if (
            is_silent(len(self.samples) / self._rate, float(np.ptp(self.samples)))
            or not self._may_hold_speech()
        ):
            return []
        banned = self._model.tokenizers.source.banned_ids
        tokens, frames = path_starts(self._streams[0].posteriors[self._settled :], banned)
        return list(map(Emitted, tokens.tolist(), (frames + self._settled).tolist()))

    def _hypotheses(self, stop: int, *, greedy: bool) -> list[Hypothesis]:
        backend = self._backend.greedy() if greedy else self._backend
        encoded = [EncoderOutput.alone(each.frames[:stop], each.posteriors[:stop]) for each in self._streams]
        words = self.committed
        if (
            self._model.config.streaming.enabled
            and len(encoded) == 1
            and not (backend.lm or backend.hot_words)
        ):
            words, whole = self._undisputed(backend, encoded[0])
            if whole:
                return [whole]
        return backend.search(encoded, [stop * self.frame_samples], words)[0]

    def _undisputed(self, backend: CtcBackend, encoded: EncoderOutput) -> tuple[list[int], Hypothesis | None]:
        """The first words of CTC's guess that the decoder would write too; and the guess, if it would all.

        One pass of the decoder shows that, where the search would take one for each token.
        """
        network, tokenizer, config = self._model.decoder, self._model.tokenizers.target, backend.config
        (posteriors,) = encoded.posteriors
        guess, first = self.committed + [each.token for each in self._path], len(self.committed)
        scores = torch.zeros(len(guess) + 1)
        if network and config.ctc_weight < 1:
            tokens = torch.tensor([tokenizer.bos_id, *guess, tokenizer.eos_id], device=network.device)
            logits = network.advance(tokens[None, :-1], network.start(encoded.source_for(network)))[0]
            scores = (logits.float() / config.temperature).log_softmax(-1).gather(1, tokens[1:, None])[:, 0]
        doubts = (scores[first:] < math.log(_AGREED)).nonzero()[:, 0].tolist()
        if doubts or len(guess) >= backend.length_limit(len(posteriors), 1):
            starts = [start for start in self._word_starts() if doubts and start < doubts[0]]
            return guess[: first + max(starts, default=0)], None
        ctc = _log_probability(posteriors, guess)
        total = (1 - config.ctc_weight) * float(scores.sum()) + config.ctc_weight * ctc
        return guess, Hypothesis(guess, total / len(scores) ** config.length_penalty, False)

    def _spans(self, stop: int) -> list[Span] | None:
        return align(self._streams[0].posteriors[:stop], self.guess)

    def _commit_sure_words(self) -> None:
        self.guess = self.committed + [each.token for each in self._path]
        posteriors, first, done = self._streams[0].posteriors, len(self.committed), 0
        for start in self._word_starts():
            word, stop = self._path[done:start], self._path[start].frame
            tokens = [each.token for each in word]
            if _log_probability(posteriors[self._settled : stop], tokens) < math.log(_SURE):
                break
            self._settled, done = stop, start
        self._path = self._path[done:]
        self._commit(first + done, self.frames)
        waited = (self.frames - self._path[0].frame) * self.frame_samples if self._path else 0
        if waited > _LONGEST_WAIT_SECONDS * self._rate and self._word_starts():
            self.rescore(self.last_word_start())


def _log_probability(posteriors: Tensor, tokens: Sequence[int]) -> float:
    """That these frames hold just these tokens."""
    targets = torch.tensor(tokens, device=posteriors.device)
    lengths = torch.tensor([len(posteriors), len(tokens)])
    loss = F.ctc_loss(posteriors, targets, lengths[0], lengths[1], posteriors.shape[1] - 1, "sum")
    return -float(loss)
