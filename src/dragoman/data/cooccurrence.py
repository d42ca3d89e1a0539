"""What counting alone tells of a corpus: which tokens translate which, and which keep the same company."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dragoman.data.batch import Tokens

_ROUNDS = 4
# How strongly a token is expected at the same relative place as its translation (Dyer et al. 2013).
_TENSION = 4.0
# Added to each source token's count, or a rare one would claim every word of its sentences (Moore 2004).
_RARE_COUNT = 5.0


class Table(NamedTuple):
    """The filled cells of a matrix."""

    rows: NDArray[np.int64]
    columns: NDArray[np.int64]
    values: NDArray[np.floating]


def translations(sources: Sequence[Tokens], targets: Sequence[Tokens]) -> Table:
    """How often each source token is expected to have given each target token, by IBM Model 1."""
    (source, source_places, lengths), (target, target_places, target_lengths) = map(
        _joined, (sources, targets)
    )
    # A link joins one token of a target to one token of its source.
    choices = np.repeat(lengths, target_lengths)
    to = np.repeat(np.arange(len(target)), choices)
    origin = np.repeat(_starts(lengths), target_lengths)[to] + _counting(choices)
    nearness = np.exp(-_TENSION * np.abs(source_places[origin] - target_places[to]))
    width = int(target.max(initial=0)) + 1
    cells, cell_of_link = np.unique(source[origin] * width + target[to], return_inverse=True)
    rows, columns = np.divmod(cells, width)
    probabilities = counts = np.ones(len(cells))
    for _ in range(_ROUNDS):
        shares = probabilities[cell_of_link] * nearness
        counts = np.bincount(cell_of_link, shares / np.bincount(to, shares)[to]).astype(float)
        probabilities = counts / (np.bincount(rows, counts)[rows] + _RARE_COUNT)
    return Table(rows, columns, counts)


def neighbours(texts: Sequence[Tokens], bos_id: int, eos_id: int, vocabulary: int) -> Table:
    """How much more often than by chance each token has each other one after it, and then before it."""
    tokens, _, _ = _joined([[bos_id, *text, eos_id] for text in texts])
    first, second, width = tokens[:-1], tokens[1:], 2 * vocabulary
    pairs = np.concatenate([first * width + second, second * width + vocabulary + first])
    cells, counts = np.unique(pairs, return_counts=True)
    rows, columns = np.divmod(cells, width)
    # Flattened, so that rare neighbours do not count for too much (Levy et al. 2015).
    chances = np.bincount(columns, counts) ** 0.75
    expected = np.bincount(rows, counts)[rows] * chances[columns] / chances.sum()
    return Table(rows, columns, np.log1p(counts / expected))


def _joined(texts: Sequence[Tokens]) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.int64]]:
    """All the tokens, the place of each in its text from 0 to 1, and the lengths of the texts."""
    lengths = np.array(list(map(len, texts)))
    places = (_counting(lengths) + 0.5) / np.repeat(lengths, lengths)
    return np.concatenate(texts).astype(np.int64), places.astype(np.float32), lengths


def _starts(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.cumsum(lengths) - lengths


def _counting(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """From 0 up to each length, one run after the other."""
    return np.arange(lengths.sum()) - np.repeat(_starts(lengths), lengths)
