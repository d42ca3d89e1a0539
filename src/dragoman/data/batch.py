"""The examples of one forward pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Tokens = Sequence[int] | NDArray[np.integer]


def pad(sequences: Sequence[Tokens], first: int | None, last: int) -> tuple[Tensor, Tensor]:
    """Put each sequence between marks, in a grid. Returns it with the lengths, counting `last` only."""
    lengths = [len(sequence) for sequence in sequences]
    offset = 0 if first is None else 1
    grid = np.full((len(sequences), offset + max(lengths) + 1), last, dtype=np.int64)
    if first is not None:
        grid[:, 0] = first
    for row, sequence in zip(grid, sequences, strict=True):
        row[offset : offset + len(sequence)] = sequence
    return torch.from_numpy(grid), torch.tensor(lengths) + 1


@dataclass(frozen=True)
class Batch:
    """Padded tensors on the CPU. What the padding holds does not matter: masks come from the lengths."""

    ids: NDArray[np.int64]
    source: Tensor
    source_lengths: Tensor
    target: Tensor  # with the start mark in front and the end mark behind
    target_lengths: Tensor  # tokens to predict: the end mark counts, the start mark does not

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def target_tokens(self) -> int:
        return int(self.target_lengths.sum())

    @property
    def padded_size(self) -> int:
        """Rows times the longer side: what memory grows with."""
        return len(self) * max(self.source.shape[1], self.target.shape[1] - 1)

    def rows(self, start: int, stop: int) -> Batch:
        source_lengths, target_lengths = self.source_lengths[start:stop], self.target_lengths[start:stop]
        return Batch(
            self.ids[start:stop],
            self.source[start:stop, : int(source_lengths.max())],
            source_lengths,
            self.target[start:stop, : int(target_lengths.max()) + 1],
            target_lengths,
        )

    def halves(self) -> tuple[Batch, Batch]:
        return self.rows(0, len(self) // 2), self.rows(len(self) // 2, len(self))

    def mismatched(self) -> Batch:
        """Each target with its neighbour's source. A model that reads its source finds this harder."""
        return replace(self, source=self.source.roll(1, 0), source_lengths=self.source_lengths.roll(1))
