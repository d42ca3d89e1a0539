"""This process's micro-batches for each update."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from dragoman.batches.batch import Batch
from dragoman.batches.plan import Ids, group_by_size
from dragoman.config.schema import Recipe
from dragoman.training import distributed
from dragoman.training.step import MicroBatch
from dragoman.training.task import Task


class Feeder:
    def __init__(self, task: Task, recipe: Recipe, device: torch.device):
        self._task, self._recipe, self._pinned = task, recipe, device.type == "cuda"
        self._ready: tuple[object, list[MicroBatch]] | None = None

    def update(self, position: int, padded_limit: int, set_aside: Sequence[int]) -> list[MicroBatch]:
        """Empty if the update has fewer examples than the run has processes, and none falls to this one."""
        key = (position, padded_limit, tuple(set_aside))
        if not self._ready or self._ready[0] != key:
            ids = self._task.plan.share(position, distributed.rank(), distributed.world_size())
            groups = self._groups(ids[~np.isin(ids, set_aside)], padded_limit)
            batches = [self._task.batch(group, position) for group in groups]
            batches = [batch.pinned() for batch in batches] if self._pinned else batches
            self._ready = key, MicroBatch.of_update(batches, self._recipe.seed, position)
        return self._ready[1]

    def eased(self, update: list[MicroBatch], position: int, whole_share: float) -> list[MicroBatch]:
        """With at least this share of the examples seeing all of their source."""

        def ease(batch: Batch) -> Batch:
            assert batch.latencies is not None
            least = self._task.plan.latencies(batch.ids, position, [0], whole_share)
            return replace(batch, latencies=batch.latencies.maximum(torch.from_numpy(least)))

        return [replace(micro, batch=ease(micro.batch)) for micro in update] if whole_share else update

    def largest(self, padded_limit: int) -> list[MicroBatch]:
        """The longest examples, as many as an update has on average, or as fit in one forward pass."""
        plan = self._task.plan
        usual_rows = -(-len(plan.sizes) // plan.updates_per_epoch // distributed.world_size())
        count = min(len(plan.sizes), usual_rows)
        longest = np.argpartition(plan.sizes, -count)[-count:]
        return [MicroBatch(self._task.batch(self._groups(longest, padded_limit)[0]), 0)]

    def _groups(self, ids: Ids, padded_limit: int) -> list[Ids]:
        return group_by_size(ids, self._task.plan.sizes, padded_limit, self._recipe.batch.micro_examples)
