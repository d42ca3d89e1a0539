"""From recordings to augmented features, in worker processes that run ahead of training."""

from __future__ import annotations

import copy
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from dragoman.config.schema import Recipe
from dragoman.data.audio import augment
from dragoman.data.audio.augment import Floats
from dragoman.data.audio.decoding import Clip, read_audio
from dragoman.data.batch import Tokens
from dragoman.data.plan import Plan
from dragoman.errors import InputError
from dragoman.nn.filterbank import Filterbank

Features = dict[int, Floats]

# Without workers, loading holds training up, so this much is computed only once: an hour at three speeds.
_KEPT_BYTES = 384 * 2**20


class SpeechExample(NamedTuple):
    clip: Clip
    samples: int
    labels: Tokens
    speeds: tuple[float, ...]  # those at which the labels still fit in the frames
    place: str


class Updates(Dataset[Features | InputError]):
    """The features of the update at each position. An example's depend only on the seed, epoch and itself."""

    def __init__(self, examples: Sequence[SpeechExample], plan: Plan, filterbank: Filterbank, recipe: Recipe):
        self._examples, self._plan, self._filterbank = examples, plan, copy.deepcopy(filterbank).cpu()
        self._augment, self._seed = recipe.augment, recipe.seed
        self._kept: dict[tuple[Clip, float], Floats] = {}
        self._room = 0 if recipe.data.workers else _KEPT_BYTES

    def __getitem__(self, position: int) -> Features | InputError:
        epoch = position // self._plan.updates_per_epoch
        try:
            return {index: self._augmented(index, epoch) for index in self._plan.update(position).tolist()}
        except InputError as error:
            # Raised in a worker, it would reach the user wrapped in a traceback.
            return error

    def plain(self, example: SpeechExample) -> Floats:
        return self._normalised(self._log_mels(example, 1.0))

    def _augmented(self, index: int, epoch: int) -> Floats:
        example, random = self._examples[index], np.random.default_rng([self._seed, epoch, index])
        log_mels = self._log_mels(example, float(random.choice(example.speeds)))
        features = self._normalised(augment.equalize(log_mels, self._augment, random))
        return augment.spec_augment(features, self._augment, random)

    def _log_mels(self, example: SpeechExample, speed: float) -> Floats:
        if (log_mels := self._kept.get((example.clip, speed))) is not None:
            return log_mels
        rate = self._filterbank.config.sample_rate
        samples = read_audio(example.clip, rate)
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


class Loader:
    """Keeps the current update, since the guard may ask for it again. It has no state to save."""

    def __init__(self, updates: Updates, workers: int):
        self._updates, self._workers = updates, workers
        self._upcoming: Iterator[Features | InputError] | None = None
        self._position = -1
        self._current: Features = {}

    def features(self, position: int) -> Features:
        if position != self._position:
            if self._upcoming is None or position != self._position + 1:
                self._upcoming = self._start(position)
            loaded = next(self._upcoming)
            if isinstance(loaded, InputError):
                raise loaded
            self._position, self._current = position, loaded
        return self._current

    def close(self) -> None:
        """The workers end with their iterator."""
        self._upcoming = None

    def _start(self, position: int) -> Iterator[Features | InputError]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create")
            loader = DataLoader(
                self._updates,
                batch_size=None,
                sampler=range(position, sys.maxsize),
                num_workers=self._workers,
                # Arrays travel through a pipe. Tensors would need shared memory, which containers lack.
                collate_fn=_unchanged,
                worker_init_fn=_outlast_signals,
                generator=torch.Generator(),
            )
            return iter(loader)


def _unchanged(update: Any) -> Any:
    return update


def _outlast_signals(_: int) -> None:
    """Terminals and schedulers signal every process, but the trainer needs its workers until it has saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
