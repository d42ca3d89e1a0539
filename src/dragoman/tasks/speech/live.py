"""One utterance while it is being spoken: what has been heard of it, and which words are final."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dragoman.data.audio.decoding import Samples
from dragoman.data.audio.pauses import is_silent
from dragoman.decoding.ctc import align, path_starts
from dragoman.decoding.policies import agreed_units
from dragoman.models.recognition import Heard
from dragoman.nn.conformer import SUBSAMPLING
from dragoman.tasks.searching import Search
from dragoman.tasks.speech.model import SpeechModel
from dragoman.tasks.speech.search import continue_heard
from dragoman.tasks.speech.words import Word, timed_words

# A word is committed at once if CTC gives it this probability. Otherwise it waits for the decoder,
# which is asked at the end of the utterance, or once the word has waited so long.
_SURE = 0.95
_LONGEST_WAIT_SECONDS = 2.0
_RELATIVE_POSITIONS = ("rotary", "t5", "xl")


class Ear:
    """One model's frames of the utterance. A model that cannot stream hears it all again at each chunk."""

    def __init__(self, model: SpeechModel):
        self._network = model.network
        features = model.config.features
        self._before = model.network.ctc.weight.new_zeros(features.window - features.hop)
        self._state = model.network.listen() if model.config.streaming.enabled else None
        self.frames = model.network.ctc.weight.new_zeros(0, model.config.model.dim)
        self.posteriors = model.network.ctc(self.frames)

    def hear(self, samples: Tensor, new: int) -> None:
        """The last `new` samples of the utterance are its next chunk."""
        network, filterbank = self._network, self._network.filterbank
        if self._state is None:
            features = filterbank(samples)
            self.frames = network.hear(features[None], torch.tensor([len(features)])).rows()[0]
            self.posteriors = network.ctc(self.frames)
            return
        chunk = samples[len(samples) - new :]
        features = filterbank.normalise(filterbank.log_mels(chunk, self._before))
        self._before = torch.cat([self._before, chunk])[new:]
        frames = network.hear_chunk(features, self._state)
        self.frames = torch.cat([self.frames, frames])
        self.posteriors = torch.cat([self.posteriors, network.ctc(frames)])

    def forget(self, frames: int) -> None:
        self.frames, self.posteriors = self.frames[frames:], self.posteriors[frames:]


class Emitted(NamedTuple):
    token: int
    frame: int


class LiveUtterance:
    def __init__(self, search: Search[SpeechModel], first_sample: int):
        self._search, self._model = search, search.models[0]
        self._ears = [Ear(model) for model in search.models]
        self._rate = self._model.config.features.sample_rate
        self.frame_samples = SUBSAMPLING * self._model.config.features.hop
        self.first_sample = first_sample
        self.samples: Samples = np.zeros(0, np.float32)
        self.committed: list[int] = []
        self.guess: list[int] = []  # begins with what is committed
        self.score: float | None = None
        self._settled = 0  # the frames that hold the committed tokens
        self._path: list[Emitted] = []  # CTC's best, after those frames
        self._words: list[Word] = []

    @property
    def frames(self) -> int:
        return len(self._ears[0].frames)

    @property
    def quiet_frames(self) -> int:
        """Since the last sound of speech."""
        spoken = (each.frame + 1 for each in self._path if not self._model.target_units.is_space(each.token))
        return self.frames - max(spoken, default=self._settled)

    @property
    def can_go_on(self) -> bool:
        """Whether the encoders' states stay good however long the stream runs."""
        configs = [model.config for model in self._search.models]
        return all(each.streaming.enabled and each.model.positions in _RELATIVE_POSITIONS for each in configs)

    def take_words(self) -> list[Word]:
        """Those committed since the last call."""
        words, self._words = self._words, []
        return words

    def hear(self, chunk: Samples) -> None:
        self.samples = np.concatenate([self.samples, chunk])
        samples = torch.from_numpy(self.samples).to(self._model.network.device)
        for ear in self._ears:
            ear.hear(samples, len(chunk))
        self._path = []
        if not is_silent(len(self.samples) / self._rate, float(np.ptp(self.samples))):
            banned = self._model.tokenizers.target.banned_ids
            tokens, frames = path_starts(self._ears[0].posteriors[self._settled :], banned)
            self._path = list(map(Emitted, tokens.tolist(), (frames + self._settled).tolist()))

    def commit_early(self) -> None:
        if self._model.config.streaming.enabled:
            self._commit_sure_words()
        elif self._has_speech():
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

    def forget(self, frames: int) -> None:
        """Go on as a new utterance from this frame, which is settled, with the encoders as they are."""
        for ear in self._ears:
            ear.forget(frames)
        self.samples, self.score = self.samples[frames * self.frame_samples :], None
        self.first_sample += frames * self.frame_samples
        self._path = [Emitted(token, frame - frames) for token, frame in self._path]
        self.guess, self.committed, self._settled = self.guess[len(self.committed) :], [], 0

    def _has_speech(self) -> bool:
        return not all(self._model.target_units.is_space(each.token) for each in self._path)

    def _word_starts(self) -> list[int]:
        """Where in the path each word but the first begins."""
        tokens, table = [each.token for each in self._path], self._model.target_units
        return [index for index in range(1, len(tokens)) if table.starts(tokens[index - 1], tokens[index])]

    def _commit_sure_words(self) -> None:
        self.guess = self.committed + [each.token for each in self._path]
        posteriors, first, done = self._ears[0].posteriors, len(self.committed), 0
        for start in self._word_starts():
            word, stop = self._path[done:start], self._path[start].frame
            if _probability(posteriors[self._settled : stop], [each.token for each in word]) < _SURE:
                break
            self._settled, done = stop, start
        self._path = self._path[done:]
        self._commit(first + done, self.frames)
        waited = (self.frames - self._path[0].frame) * self.frame_samples if self._path else 0
        if waited > _LONGEST_WAIT_SECONDS * self._rate and self._word_starts():
            self.rescore(self.last_word_start())

    def _searched(self, search: Search[SpeechModel], stop: int) -> list[int]:
        heard = [Heard.alone(ear.frames[:stop]) for ear in self._ears]
        found = continue_heard(
            search, heard, [ear.posteriors[None, :stop] for ear in self._ears], self.committed
        )
        if not found:
            return list(self.committed)
        self.score = found[0].score
        return found[0].tokens

    def _commit(self, count: int, stop: int) -> None:
        """Commit the first `count` tokens of the guess, which is of the frames before `stop`."""
        first = len(self.committed)
        if count <= first:
            return
        spans = align(self._ears[0].posteriors[:stop], self.guess)
        self.committed = self.guess[:count]
        start = self.first_sample / self._rate
        end = start + min(len(self.samples), stop * self.frame_samples) / self._rate
        frame = self.frame_samples / self._rate
        self._words += timed_words(
            self.committed[first:], spans and spans[first:count], self._model.text_of, frame, start, end, 0
        )


def _probability(posteriors: Tensor, tokens: Sequence[int]) -> float:
    """That these frames hold just these tokens."""
    targets = torch.tensor(tokens, device=posteriors.device)
    lengths = torch.tensor([len(posteriors), len(tokens)])
    loss = F.ctc_loss(posteriors, targets, lengths[0], lengths[1], posteriors.shape[1] - 1, "sum")
    return float((-loss).exp())
