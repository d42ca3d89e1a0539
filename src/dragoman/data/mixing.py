"""Several corpora in one run, each with its own share of training."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dragoman.config.schema import DataConfig
from dragoman.data.lines import expand
from dragoman.errors import InputError

Integers = NDArray[np.integer]


def corpora_of(config: DataConfig) -> tuple[str, ...]:
    """What `data.weights` weighs, in order. A glob is one corpus."""
    corpora = (*config.source, *config.pairs, *config.text, *config.audio)
    if config.weights and len(config.weights) != len(corpora):
        raise InputError(
            f"data.weights has {len(config.weights)} values, but there are {len(corpora)} corpora; "
            "give one for each --source and then each --pairs, or for each --text or --audio"
        )
    return corpora


class Mix:
    """An epoch is as large as all the corpora together, and each fills its weight's share of it.

    Each corpus is gone through in a new order every time, across epochs, so all its examples get their turn.
    """

    def __init__(
        self, config: DataConfig, files: Sequence[str], file_of_example: Integers, amounts: Integers
    ):
        names = corpora_of(config)
        owners: dict[Path, int] = {}
        for index, name in enumerate(names):
            for path in expand([name], folders=True):
                if owners.setdefault(path, index) != index:
                    raise InputError("is in two corpora, so it cannot be weighted", path)
        corpus_of_example = np.array([_owner(Path(file), owners) for file in files], np.int32)[
            file_of_example
        ]
        self._members = [np.flatnonzero(corpus_of_example == index) for index in range(len(names))]
        self._counts = []
        for name, weight, members in zip(names, config.weights, self._members, strict=True):
            if not len(members):
                raise InputError("has a weight, but no example to train on", name)
            wanted = weight / sum(config.weights) * amounts.sum(dtype=np.int64)
            self._counts.append(max(1, round(wanted / amounts[members].mean())))

    def __len__(self) -> int:
        return sum(self._counts)

    def epoch(self, seed: int, number: int) -> NDArray[np.int64]:
        parts = []
        for index, (members, count) in enumerate(zip(self._members, self._counts, strict=True)):
            first, skipped = divmod(number * count, len(members))
            rounds = range(first, first + -(-(skipped + count) // len(members)))
            orders = [np.random.default_rng([seed, index, each, 1]).permutation(members) for each in rounds]
            parts.append(np.concatenate(orders)[skipped : skipped + count])
        return np.concatenate(parts)


def _owner(file: Path, owners: dict[Path, int]) -> int:
    """A corpus may be a folder that holds the file, or a manifest beside it."""
    for place in (file, *file.parents):
        if place in owners:
            return owners[place]
    beside = {index for path, index in owners.items() if path.parent == file.parent}
    if len(beside) != 1:
        raise InputError("belongs to no one corpus, so it cannot be weighted", file)
    return beside.pop()
