"""From recordings to augmented features."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from dragoman.audio import augment
from dragoman.audio.augment import Floats
from dragoman.audio.decoding import Clip, read_audio
from dragoman.batches.batch import Tokens
from dragoman.batches.plan import Plan
from dragoman.config.schema import FeaturesConfig, Recipe
from dragoman.errors import InputError
from dragoman.nn.filterbank import Filterbank
from dragoman.nn.whisper import WhisperFilterbank
from dragoman.training import distributed

Features = dict[int, Floats]

# Without workers, loading holds training up, so this much is computed only once: an hour at three speeds.
_KEPT_BYTES = 384 * 2**20


class SpeechExample(NamedTuple):
    clip: Clip
    samples: int
    labels: Tokens
    speeds: tuple[float, ...]  # those at which the labels still fit in the frames
    place: str
    listed_in: str


class Updates:
    """This process's features at each position. An example's depend only on the seed, epoch and itself."""

    def __init__(
        self,
        examples: Sequence[SpeechExample],
        plan: Plan,
        filterbank: Filterbank | WhisperFilterbank,
        recipe: Recipe,
    ):
        self._examples, self._plan, self._filterbank = examples, plan, copy.deepcopy(filterbank).cpu()
        self._augment, self._seed = recipe.augment, recipe.seed
        self._process = distributed.rank(), distributed.world_size()
        self._kept: dict[tuple[Clip, float], Floats] = {}
        self._room = 0 if recipe.data.workers else _KEPT_BYTES

    def at(self, position: int) -> Features:
        # In a mix, an example may come many times in an epoch, and should sound new each time.
        epoch = position if self._plan.mix else position // self._plan.updates_per_epoch
        ids = self._plan.share(position, *self._process)
        return {index: self._augmented(index, epoch) for index in ids.tolist()}

    def with_features(self, config: FeaturesConfig) -> Updates:
        twin = copy.copy(self)
        twin._filterbank, twin._kept, twin._room = copy.copy(self._filterbank), {}, 0
        twin._filterbank.config = config
        return twin

    def frames(self, example: SpeechExample) -> int:
        return self._filterbank.frames(example.samples)

    def plain(self, example: SpeechExample) -> Floats:
        return self._normalised(self._log_mels(example, 1.0))

    def _augmented(self, index: int, epoch: int) -> Floats:
        example, random = self._examples[index], np.random.default_rng([self._seed, epoch, index])
        log_mels = self._log_mels(example, float(random.choice(example.speeds)))
        features = self._normalised(augment.change_gain(log_mels, self._augment, random))
        return augment.spec_augment(features, self._augment, random)

    def _log_mels(self, example: SpeechExample, speed: float) -> Floats:
        if (log_mels := self._kept.get((example.clip, speed))) is not None:
            return log_mels
        rate = self._filterbank.config.sample_rate
        samples = read_audio(example.clip, rate, noticed=[])  # The survey has named its faults.
        if len(samples) != example.samples:
            raise InputError("the audio has changed since training started", example.clip.path)
        log_mels = self._filterbank.log_mels(
            torch.from_numpy(augment.change_speed(samples, speed, rate))
        ).numpy()
        if log_mels.nbytes <= self._room:
            self._room -= log_mels.nbytes
            self._kept[example.clip, speed] = log_mels
        return log_mels

    def _normalised(self, log_mels: Floats) -> Floats:
        return self._filterbank.normalise(torch.from_numpy(log_mels)).numpy()
