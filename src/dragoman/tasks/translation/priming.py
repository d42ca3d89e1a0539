"""First weights that translate word for word, from a few seconds of counting in place of many updates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dragoman.data.batch import Tokens
from dragoman.data.cooccurrence import Table, neighbours, translations
from dragoman.data.store import TokenStore
from dragoman.nn.transformer import Layer
from dragoman.tasks.text.corpus import spread
from dragoman.tasks.translation.model import TranslationModel

# Pairs of a source token and a target token that are counted. This bounds the time and the memory.
_LINKS = 4_000_000
# The rest of a target embedding stays random, to tell apart tokens that keep the same company.
_COMPANY_SHARE = 0.9
# Attention starts as a mean over the source, which is far shorter than any one of its vectors.
_COPY_GAIN = 3.0


@torch.no_grad()
def prime(model: TranslationModel, store: TokenStore) -> None:
    """Like target tokens get like embeddings, a source token gets those of its translations, and the last
    layer copies what it attends to. The other branches start at zero."""
    network, tokenizer = model.network, model.tokenizers.target
    source_table, target_table = network.source_embedding.weight, network.target_embedding.weight
    length = target_table.norm(dim=1).mean()
    sources, targets = _sample(store)

    company = _sparse(
        neighbours(targets, tokenizer.bos_id, tokenizer.eos_id, tokenizer.size),
        tokenizer.size,
        2 * tokenizer.size,
    )
    target = _blend(
        _main_directions(company, target_table.shape[1]), target_table, torch.tensor(_COMPANY_SHARE)
    )
    translated = _sparse(translations(sources, targets), len(source_table), tokenizer.size) @ target
    as_source = _counts(sources, len(source_table)) * translated.any(1, keepdim=True)
    if source_table is target_table:
        # A token of both languages leans to the side on which it is more common.
        source_share = as_source / (as_source + _counts(targets, tokenizer.size)).clamp(min=1)
        target = _blend(translated, target, source_share)
    else:
        source_table.copy_(length * _blend(translated, source_table, as_source.clamp(max=1)))
    target_table.copy_(length * target)
    network.output.weight.copy_(target_table)

    network.start_as_identity()
    attention = cast(Layer, network.decoder.layers[-1]).cross_attention
    nn.init.eye_(attention.key_value.weight.chunk(2)[1])
    nn.init.eye_(attention.output.weight).mul_(_COPY_GAIN)


def _sample(store: TokenStore) -> tuple[Sequence[Tokens], Sequence[Tokens]]:
    """Spread over the corpus."""
    links = np.einsum("i,i", store.source_lengths, store.target_lengths, dtype=np.int64)
    count = math.ceil(len(store) * _LINKS / max(1, int(links)))
    sources, targets = zip(*map(store.pair, sorted(spread(len(store), count))), strict=True)
    return sources, targets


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
