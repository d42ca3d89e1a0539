"""Which examples make up each update: a pure function of the seed, the epoch and the lengths."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from dragoman.config.schema import BatchConfig

Ids = NDArray[np.int64]

# A large update is drawn from several runs of similar length, so that it does not see one length alone.
_RUN_TOKENS = 4096


class Plan:
    """Cuts every epoch into the same number of updates, of nearly equal target token counts.

    `sizes` are what examples are sorted by and what memory depends on; `tokens` are what an update counts.
    """

    def __init__(
        self, sizes: NDArray[np.integer], tokens: NDArray[np.integer], config: BatchConfig, seed: int
    ):
        self._sizes, self._tokens, self._config, self._seed = sizes, tokens, config, seed
        self._total = int(tokens.sum(dtype=np.int64))
        self.updates_per_epoch = min(len(tokens), math.ceil(self._total / config.tokens))
        most_runs = len(tokens) // self.updates_per_epoch
        self._runs_per_update = min(most_runs, math.ceil(config.tokens / _RUN_TOKENS))
        self._current: tuple[int, list[Ids]] = (-1, [])

    def update(self, position: int) -> Ids:
        """The examples of the update at this position, counted from 0 through all epochs."""
        epoch, index = divmod(position, self.updates_per_epoch)
        if self._current[0] != epoch:
            self._current = (epoch, self._shuffled_runs(epoch))
        first = index * self._runs_per_update
        return np.concatenate(self._current[1][first : first + self._runs_per_update])

    def _shuffled_runs(self, epoch: int) -> list[Ids]:
        random = np.random.default_rng([self._seed, epoch])
        order = random.permutation(len(self._tokens))
        if self._config.sort != "none":
            pool_size = len(order) if self._config.sort == "global" else self._config.pool_size
            for number, start in enumerate(range(0, len(order), pool_size)):
                pool = order[start : start + pool_size]
                # Pools rise and fall in turn, so a run across a join still has similar lengths.
                pool[:] = pool[np.argsort(self._sizes[pool], kind="stable")][:: -1 if number % 2 else 1]
        count = self.updates_per_epoch * self._runs_per_update
        steps = np.arange(1, count)
        cuts = np.searchsorted(
            np.cumsum(self._tokens[order], dtype=np.int64), steps * (self._total / count), "right"
        )
        # Very long examples could leave a run empty; shift the cuts until each has one.
        cuts = np.maximum.accumulate(np.clip(cuts - steps, 0, len(order) - count)) + steps
        runs = np.split(order, cuts)
        return [runs[index] for index in random.permutation(count)]


def group_by_size(
    ids: Ids, sizes: NDArray[np.integer], padded_limit: int, most_rows: int | None = None
) -> list[Ids]:
    """Group examples, largest first, so that no group's padded size passes the limit unless it is alone."""
    ids = ids[np.argsort(-sizes[ids].astype(np.int64), kind="stable")]
    groups, start = [], 0
    while start < len(ids):
        rows = min(max(1, padded_limit // int(sizes[ids[start]])), most_rows or len(ids))
        groups.append(ids[start : start + rows])
        start += rows
    return groups
