"""The examples of one forward pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

Tokens = Sequence[int] | NDArray[np.integer]
# The tokens that come first in the source, and in the target.
Prompt = tuple[tuple[int, ...], tuple[int, ...]]

# The latency of an example that sees all of its source.
WHOLE = 2**30


class SampledTokens(NamedTuple):
    """Those that the loss is computed over, in place of the whole vocabulary."""

    ids: Tensor  # in order, with all of the batch's targets among them
    corrections: Tensor  # to their logits: the log of how many tokens each stands for


def pad(sequences: Sequence[Tokens], first: int | None, last: int) -> tuple[Tensor, Tensor]:
    """A grid of the sequences, each between special tokens, and their lengths, which count `last` only."""
    lengths = [len(sequence) for sequence in sequences]
    offset = 0 if first is None else 1
    grid = np.full((len(sequences), offset + max(lengths) + 1), last, dtype=np.int64)
    if first is not None:
        grid[:, 0] = first
    for row, sequence in zip(grid, sequences, strict=True):
        row[offset : offset + len(sequence)] = sequence
    return torch.from_numpy(grid), torch.tensor(lengths) + 1


def no_source(rows: int) -> tuple[Tensor, Tensor]:
    return torch.zeros(rows, 0, dtype=torch.long), torch.zeros(rows, dtype=torch.long)


def pad_frames(features: Sequence[NDArray[np.float32]]) -> tuple[Tensor, Tensor]:
    """Put `[frames, mels]` arrays in a grid. Returns it with their lengths."""
    grid = pad_sequence(list(map(torch.from_numpy, features)), batch_first=True)
    return grid, torch.tensor(list(map(len, features)))


@dataclass(frozen=True)
class Batch:
    """Padded tensors on the CPU. What the padding holds does not matter: masks come from the lengths."""

    ids: NDArray[np.int64]
    source: Tensor  # tokens, or frames of features; empty for a language model
    source_lengths: Tensor
    target: Tensor  # with BOS in front and EOS behind
    target_lengths: Tensor  # tokens to predict: EOS counts, BOS does not
    # In training for live use: each example's k, or the length of its chunks in milliseconds.
    latencies: Tensor | None = None
    prompts: Sequence[Prompt] = ()  # each example's, in place of the network's own
    # What a speech translator's CTC layer learns: tokens as in `target`. A row may have none.
    transcripts: tuple[Tensor, Tensor] | None = None
    prior_weight: float = 0.0  # early in training: how far CTC's alignment discounts its usual labels
    sampled: SampledTokens | None = None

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
            None if self.latencies is None else self.latencies[start:stop],
            self.prompts[start:stop],
            self.transcripts and (self.transcripts[0][start:stop], self.transcripts[1][start:stop]),
            self.prior_weight,
            self.sampled,
        )

    def pinned(self) -> Batch:
        """In memory that a GPU can copy from while the CPU goes on."""
        return replace(self, source=self.source.pin_memory(), target=self.target.pin_memory())

    def halves(self) -> tuple[Batch, Batch]:
        return self.rows(0, len(self) // 2), self.rows(len(self) // 2, len(self))

    def mismatched(self) -> Batch:
        """Each target with its neighbour's source. A model that reads its source finds this harder.

        Where there is no source, each target is written backwards.
        """
        if not self.source.shape[1]:
            columns, ends = torch.arange(self.target.shape[1]), self.target_lengths[:, None]
            order = torch.where((columns > 0) & (columns < ends), ends - columns, columns)
            return replace(self, target=self.target.gather(1, order))
        return replace(self, source=self.source.roll(1, 0), source_lengths=self.source_lengths.roll(1))
