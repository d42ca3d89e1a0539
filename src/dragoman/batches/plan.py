"""Which examples make up each update: a pure function of the seed, the epoch, the lengths and the mix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dragoman.batches.batch import WHOLE
from dragoman.config.schema import BatchConfig, DataConfig
from dragoman.errors import InputError
from dragoman.text.lines import expand

Ids = NDArray[np.int64]
Integers = NDArray[np.integer]

# A large update is drawn from several runs of similar length, so that it does not see one length alone.
RUN_TOKENS = 4096
_RUN_SECONDS = 200
# The longest example of a bucket over its shortest.
_BUCKET_RATIO = 1.15
_USUAL_SHARE = 0.85
_LATENCY_DRAWS = 1021


class Plan:
    """Cuts every epoch into the same number of updates, of nearly equal amounts.

    `sizes` are what examples are sorted by and what memory depends on. `amounts` are what an update counts:
    target tokens, or frames of audio that each last `frame_seconds`.
    """

    def __init__(
        self,
        sizes: Integers,
        amounts: Integers,
        config: BatchConfig,
        seed: int,
        frame_seconds: float | None = None,
        mix: Mix | None = None,
    ):
        self.sizes, self.frame_seconds = sizes, frame_seconds
        self._amounts, self._config, self._seed = amounts, config, seed
        if frame_seconds:
            self.update_size = math.ceil(config.seconds / frame_seconds)
            runs = config.seconds / _RUN_SECONDS
            self.padded_limit = math.ceil(config.micro_seconds / frame_seconds)
        else:
            self.update_size, runs = config.tokens, config.tokens / RUN_TOKENS
            self.padded_limit = config.micro_tokens
        self.mix, examples = mix, len(mix or amounts)
        self.updates_per_epoch = min(examples, math.ceil(amounts.sum(dtype=np.int64) / self.update_size))
        self._runs_per_update = min(examples // self.updates_per_epoch, math.ceil(runs))
        # Two are kept, as loading runs ahead of training.
        self._epochs: dict[int, list[Ids]] = {}

    def update(self, position: int) -> Ids:
        """The examples of the update at this position, counted from 0 through all epochs."""
        epoch, index = divmod(position, self.updates_per_epoch)
        if epoch not in self._epochs:
            self._epochs = dict([*self._epochs.items(), (epoch, self._shuffled_runs(epoch))][-2:])
        first = index * self._runs_per_update
        return np.concatenate(self._epochs[epoch][first : first + self._runs_per_update])

    def share(self, position: int, rank: int, world_size: int) -> Ids:
        """One rank's part of an update. Dealing the examples out by size evens the work."""
        return _largest_first(self.update(position), self.sizes)[rank::world_size]

    def latencies(self, ids: Ids, position: int, choices: Sequence[int], whole_share: float) -> Ids:
        """A draw for each of these examples, which depends only on the seed, the position and itself."""
        random = np.random.default_rng([self._seed, position, _LATENCY_DRAWS])
        is_whole = random.random(_LATENCY_DRAWS) < whole_share
        return np.where(is_whole, WHOLE, random.choice(choices, _LATENCY_DRAWS))[ids % _LATENCY_DRAWS]

    def describe(self, size: int) -> str:
        return f"{size * self.frame_seconds:,.4g} seconds" if self.frame_seconds else f"{size:,} tokens"

    def _shuffled_runs(self, epoch: int) -> list[Ids]:
        random = np.random.default_rng([self._seed, epoch])
        order = random.permutation(self.mix.epoch(self._seed, epoch) if self.mix else len(self._amounts))
        if self._config.sort == "buckets":
            # Where few examples share a length, a full sort would make the same batches in every epoch.
            buckets = np.log(self.sizes[order]) / math.log(_BUCKET_RATIO) + random.random()
            order = order[np.argsort(buckets.astype(np.int64), kind="stable")]
        elif self._config.sort == "longest":
            # Every update pays for its longest example in padding, so those few are kept together.
            order = order[
                np.argsort(self.sizes[order] > np.quantile(self.sizes, _USUAL_SHARE), kind="stable")
            ]
        elif self._config.sort != "none":
            pool_size = len(order) if self._config.sort == "global" else self._config.pool_size
            for number, start in enumerate(range(0, len(order), pool_size)):
                pool = order[start : start + pool_size]
                # Pools rise and fall in turn, so a run across a join still has similar lengths.
                pool[:] = pool[np.argsort(self.sizes[pool], kind="stable")][:: -1 if number % 2 else 1]
        count = self.updates_per_epoch * self._runs_per_update
        steps = np.arange(1, count)
        totals = np.cumsum(self._amounts[order], dtype=np.int64)
        cuts = np.searchsorted(totals, steps * (int(totals[-1]) / count), "right")
        # Very long examples could leave a run empty; shift the cuts until each has one.
        cuts = np.maximum.accumulate(np.clip(cuts - steps, 0, len(order) - count)) + steps
        runs = np.split(order, cuts)
        return [runs[index] for index in random.permutation(count)]


class Mix:
    """An epoch is as large as all the corpora together, and each fills its weight's share of it.

    Each corpus is gone through in a new order every time, across epochs, so all its examples get their turn.
    """

    def __init__(self, corpora: Sequence[Ids], weights: Sequence[float], amounts: Integers):
        self._members, self.sizes = corpora, ", ".join(f"{len(members):,}" for members in corpora)
        wanted = (weight / sum(weights) * amounts.sum(dtype=np.int64) for weight in weights)
        self._counts = [
            max(1, round(amount / amounts[members].mean()))
            for amount, members in zip(wanted, corpora, strict=True)
        ]

    @classmethod
    def balanced(cls, corpora: Sequence[Ids], temperature: float, amounts: Integers) -> Mix:
        """At a temperature of 1 each counts by its size, and at higher ones they count more alike."""
        return cls(corpora, [float(amounts[each].sum()) ** (1 / temperature) for each in corpora], amounts)

    @classmethod
    def weighted(
        cls, config: DataConfig, files: Sequence[str], file_of_example: Integers, amounts: Integers
    ) -> Mix:
        names = corpora_of(config)
        owners: dict[Path, int] = {}
        for index, name in enumerate(names):
            for path in expand([name], folders=True):
                if owners.setdefault(path, index) != index:
                    raise InputError("is in two corpora, so it cannot be weighted", path)
        corpus_of_file = np.array([_owner(Path(file), owners) for file in files], np.int32)
        corpus_of_example = corpus_of_file[file_of_example]
        corpora = [np.flatnonzero(corpus_of_example == index) for index in range(len(names))]
        for name, members in zip(names, corpora, strict=True):
            if not len(members):
                raise InputError("has a weight, but no example to train on", name)
        return cls(corpora, config.weights, amounts)

    def __len__(self) -> int:
        return sum(self._counts)

    def epoch(self, seed: int, number: int) -> Ids:
        parts = []
        for index, (members, count) in enumerate(zip(self._members, self._counts, strict=True)):
            first, skipped = divmod(number * count, len(members))
            rounds = range(first, first + -(-(skipped + count) // len(members)))
            orders = [np.random.default_rng([seed, index, each, 1]).permutation(members) for each in rounds]
            parts.append(np.concatenate(orders)[skipped : skipped + count])
        return np.concatenate(parts)


def corpora_of(config: DataConfig) -> tuple[str, ...]:
    """What `data.weights` weighs, in order. A glob is one corpus."""
    corpora = (*config.source, *config.pairs, *config.text, *config.audio)
    if config.weights and len(config.weights) != len(corpora):
        raise InputError(
            f"data.weights has {len(config.weights)} values, but there are {len(corpora)} corpora; "
            "give one for each --source and then each --pairs, or for each --text or --audio"
        )
    return corpora


def _owner(file: Path, owners: dict[Path, int]) -> int:
    """A corpus may be a folder that holds the file, or a manifest beside it."""
    for place in (file, *file.parents):
        if place in owners:
            return owners[place]
    beside = {index for path, index in owners.items() if path.parent == file.parent}
    if len(beside) != 1:
        raise InputError("belongs to no one corpus, so it cannot be weighted", file)
    return beside.pop()


def group_by_size(ids: Ids, sizes: Integers, padded_limit: int, most_rows: int | None = None) -> list[Ids]:
    """Group examples, largest first, so that no group's padded size passes the limit unless it is alone."""
    ids = _largest_first(ids, sizes)
    groups, start = [], 0
    while start < len(ids):
        rows = min(max(1, padded_limit // int(sizes[ids[start]])), most_rows or len(ids))
        groups.append(ids[start : start + rows])
        start += rows
    return groups


def _largest_first(ids: Ids, sizes: Integers) -> Ids:
    return ids[np.argsort(-sizes[ids].astype(np.int64), kind="stable")]
