"""A live utterance as a Conformer follows it: CTC says at once what has been spoken, and when."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dragoman.audio.pauses import is_silent
from dragoman.decoding.ctc import align, path_starts
from dragoman.decoding.hypotheses import Hypothesis, Span
from dragoman.folder.model import SpeechModel
from dragoman.inference.search import Search
from dragoman.inference.speech.live import Emitted, LiveUtterance
from dragoman.inference.speech.search import continue_heard
from dragoman.models.speech import EncoderOutput

# A word is committed at once if CTC gives it this probability. Otherwise it waits for the decoder,
# which is asked at the end of the utterance, or once the word has waited so long.
_SURE = 0.95
_LONGEST_WAIT_SECONDS = 4.0
_AGREED = 0.5
_RELATIVE_POSITIONS = ("rotary", "t5", "xl")


class EncoderStream:
    """One model's frames of the utterance. A model that cannot stream hears it all again at each chunk."""

    def __init__(self, model: SpeechModel):
        self._network = model.conformer
        self._state = self._network.start_stream() if model.config.streaming.enabled else None
        # An empty tensor of one dimension can be joined to any other.
        self.frames = self.posteriors = torch.zeros(0, device=self._network.device)

    def encode(self, samples: Tensor, new: int) -> None:
        """The last `new` samples of the utterance are its next chunk."""
        if self._state is None:
            heard, (self.posteriors,) = self._network.encode_recordings([samples])
            (self.frames,) = heard.rows()
            return
        frames, posteriors = self._network.encode_chunk(samples[len(samples) - new :], self._state)
        self.frames, self.posteriors = (
            torch.cat([self.frames, frames]),
            torch.cat([self.posteriors, posteriors]),
        )

    def forget(self, frames: int) -> None:
        self.frames, self.posteriors = self.frames[frames:], self.posteriors[frames:]


class CtcUtterance(LiveUtterance):
    def __init__(self, search: Search[SpeechModel], first_sample: int):
        super().__init__(search, first_sample)
        self._ears = [EncoderStream(model) for model in search.models]

    def commit_early(self) -> None:
        if self._model.config.streaming.enabled:
            self._commit_sure_words()
        else:
            super().commit_early()

    def go_on_from(self, frame: int) -> bool:
        configs = [model.config for model in self._search.models]
        # Only then do the encoders' states stay good however long the stream runs.
        if not all(
            each.streaming.enabled and each.model.positions in _RELATIVE_POSITIONS for each in configs
        ):
            return False
        for ear in self._ears:
            ear.forget(frame)
        self.samples, self.score = self.samples[frame * self.frame_samples :], None
        self.first_sample += frame * self.frame_samples
        self._path = [Emitted(token, at - frame) for token, at in self._path]
        self.guess, self.committed, self._settled = self.guess[len(self.committed) :], [], 0
        return True

    def _follow(self, new_samples: int) -> list[Emitted]:
        samples = torch.from_numpy(self.samples)
        for ear in self._ears:
            ear.encode(samples, new_samples)
        if is_silent(len(self.samples) / self._rate, float(np.ptp(self.samples))):
            return []
        tokens, frames = path_starts(self._ears[0].posteriors[self._settled :], self._model.banned_ids)
        return list(map(Emitted, tokens.tolist(), (frames + self._settled).tolist()))

    def _hypotheses(self, search: Search[SpeechModel], stop: int) -> list[Hypothesis]:
        heard = [EncoderOutput.alone(ear.frames[:stop]) for ear in self._ears]
        posteriors, words = [ear.posteriors[None, :stop] for ear in self._ears], self.committed
        if self._model.config.streaming.enabled and len(self._ears) == 1 and not search.lm:
            words, whole = self._undisputed(search, heard[0], posteriors[0][0])
            if whole:
                return [whole]
        return continue_heard(search, heard, posteriors, words)

    def _undisputed(
        self, search: Search[SpeechModel], heard: EncoderOutput, posteriors: Tensor
    ) -> tuple[list[int], Hypothesis | None]:
        """The first words of CTC's guess that the decoder would write too; and the guess, if it would all.

        One pass of the decoder shows that, where the search would take one for each token.
        """
        network, tokenizer, config = self._model.network, self._model.tokenizers.target, search.config
        guess, first = self.committed + [each.token for each in self._path], len(self.committed)
        scores = torch.zeros(len(guess) + 1)
        if config.ctc_weight < 1:
            tokens = torch.tensor([tokenizer.bos_id, *guess, tokenizer.eos_id], device=network.device)
            logits = network.advance(tokens[None, :-1], network.start(network.source(heard)))[0]
            scores = (logits.float() / config.temperature).log_softmax(-1).gather(1, tokens[1:, None])[:, 0]
        doubts = (scores[first:] < math.log(_AGREED)).nonzero()[:, 0].tolist()
        if doubts or len(guess) >= search.length_limit(len(posteriors), 1):
            starts = [start for start in self._word_starts() if doubts and start < doubts[0]]
            return guess[: first + max(starts, default=0)], None
        total = (1 - config.ctc_weight) * float(scores.sum()) + config.ctc_weight * _log_probability(
            posteriors, guess
        )
        return guess, Hypothesis(guess, total / len(scores) ** config.length_penalty, False)

    def _spans(self, stop: int) -> list[Span] | None:
        return align(self._ears[0].posteriors[:stop], self.guess)

    def _commit_sure_words(self) -> None:
        self.guess = self.committed + [each.token for each in self._path]
        posteriors, first, done = self._ears[0].posteriors, len(self.committed), 0
        for start in self._word_starts():
            word, stop = self._path[done:start], self._path[start].frame
            if _log_probability(posteriors[self._settled : stop], [each.token for each in word]) < math.log(
                _SURE
            ):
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
