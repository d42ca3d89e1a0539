"""First weights that translate word for word, from a few seconds of counting in place of many updates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from dragoman.batches.batch import Tokens
from dragoman.batches.store import TokenStore
from dragoman.folder.model import TranslationModel
from dragoman.iteration import spread
from dragoman.nn.transformer import Layer

# Pairs of a source token and a target token that are counted. This bounds the time and the memory.
_LINKS = 4_000_000
# The rest of a target embedding stays random, to tell apart tokens that keep the same company.
_COMPANY_SHARE = 0.9
# Attention starts as a mean over the source, which is far shorter than any one of its vectors.
_COPY_GAIN = 3.0
_ROUNDS = 4
# How strongly a token is expected at the same relative place as its translation (Dyer et al. 2013).
_TENSION = 4.0
# Added to each source token's count, or a rare one would claim every word of its sentences (Moore 2004).
_RARE_COUNT = 5.0


class Counts:
    """Of a sample that is spread over one direction. Nothing is counted until it is needed."""

    def __init__(self, store: TokenStore, ids: NDArray[np.int64], most_links: float):
        links = np.einsum("i,i", store.source_lengths[ids], store.target_lengths[ids], dtype=np.int64)
        self._store, self._ids, self._size = store, ids, math.ceil(len(ids) * most_links / max(1, int(links)))

    @classmethod
    def of(cls, store: TokenStore) -> list[Counts]:
        """For each direction: counted together, a word's translations would be rivals."""
        directions = store.by_direction()
        return [cls(store, ids, _LINKS / math.sqrt(len(directions))) for ids in directions]

    @cached_property
    def sample(self) -> tuple[Sequence[Tokens], Sequence[Tokens]]:
        pairs = map(self._store.pair, self._ids[sorted(spread(len(self._ids), self._size))])
        sources, targets = zip(*pairs, strict=True)
        return sources, targets

    @cached_property
    def translations(self) -> Table:
        return translations(*self.sample)


@torch.no_grad()
def prime(model: TranslationModel, counts: Sequence[Counts]) -> None:
    """Like target tokens get like embeddings, a source token gets those of its translations, and the last
    layer copies what it attends to. The other branches start at zero."""
    network, tokenizer = model.network, model.tokenizers.target
    source_table, target_table = network.source_embedding.weight, network.target_embedding.weight
    length = target_table.norm(dim=1).mean()
    sources, targets = ([text for each in counts for text in each.sample[side]] for side in (0, 1))

    company = _sparse(
        neighbours(targets, tokenizer.bos_id, tokenizer.eos_id, tokenizer.size),
        tokenizer.size,
        2 * tokenizer.size,
    )
    target = _blend(
        _main_directions(company, target_table.shape[1]), target_table, torch.tensor(_COMPANY_SHARE)
    )
    tables = (_sparse(each.translations, len(source_table), tokenizer.size) for each in counts)
    translated = reduce(torch.add, (table @ target for table in tables))
    as_source = _counts(sources, len(source_table)) * translated.any(1, keepdim=True)
    if source_table is target_table:
        # A token of both languages leans to the side on which it is more common.
        source_share = as_source / (as_source + _counts(targets, tokenizer.size)).clamp(min=1)
        target = _blend(translated, target, source_share)
    else:
        source_table.copy_(length * _blend(translated, source_table, as_source.clamp(max=1)))
    target_table.copy_(length * target)
    for source_id, target_id in model.tokenizers.stand_in_ids:
        source_table[source_id] = target_table[target_id]
    network.output.weight.copy_(target_table)

    network.start_as_identity()
    attention = cast(Layer, network.decoder.layers[-1]).cross_attention
    nn.init.eye_(attention.key_value.weight.chunk(2)[1])
    nn.init.eye_(attention.output.weight).mul_(_COPY_GAIN)


def _counts(texts: Sequence[Tokens], vocabulary: int) -> Tensor:
    return torch.from_numpy(np.bincount(np.concatenate(texts), minlength=vocabulary)).float()[:, None]


def _sparse(table: Table, *shape: int) -> Tensor:
    cells, values = torch.from_numpy(np.stack(table[:2])), torch.from_numpy(table.values).float()
    return torch.sparse_coo_tensor(cells, values, shape, check_invariants=False, is_coalesced=True)


def _main_directions(matrix: Tensor, dim: int) -> Tensor:
    """Each row in `dim` numbers, turned at random so that none matters more. Empty rows stay zero."""
    _, strengths, directions = torch.svd_lowrank(matrix, min(dim + 9, len(matrix)))
    # The first direction tells only how common a token is.
    kept = directions[:, 1 : dim + 1] * strengths[1 : dim + 1].clamp(min=1e-3).rsqrt()
    return matrix @ kept @ torch.linalg.qr(torch.randn(dim, dim)).Q[: kept.shape[1]]


def _blend(first: Tensor, second: Tensor, share: Tensor) -> Tensor:
    """Rows of length 1."""
    return F.normalize(share * F.normalize(first) + (1 - share**2).sqrt() * F.normalize(second))


class Table(NamedTuple):
    """The filled cells of a matrix."""

    rows: NDArray[np.int64]
    columns: NDArray[np.int64]
    values: NDArray[np.floating]


def links(
    sources: Sequence[Tokens], targets: Sequence[Tokens]
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64], NDArray[np.float32]]:
    """Each link's two tokens, the number of its target token among all, and how near the two stand."""
    (source, source_places, lengths), (target, target_places, target_lengths) = map(
        _joined, (sources, targets)
    )
    # A link joins one token of a target to one token of its source.
    choices = np.repeat(lengths, target_lengths)
    to = np.repeat(np.arange(len(target)), choices)
    origin = np.repeat(np.repeat(_starts(lengths), target_lengths) - _starts(choices), choices)
    origin += np.arange(len(origin))
    nearness = np.exp(-_TENSION * np.abs(source_places[origin] - np.repeat(target_places, choices)))
    return source[origin], np.repeat(target, choices), to, nearness


def translations(sources: Sequence[Tokens], targets: Sequence[Tokens]) -> Table:
    """How often each source token is expected to have given each target token, by IBM Model 1."""
    source, target, to, nearness = links(sources, targets)
    width = int(target.max(initial=0)) + 1
    cells, cell_of_link = np.unique(source * width + target, return_inverse=True)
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
