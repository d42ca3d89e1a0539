"""The part of the vocabulary that an update computes logits for: a sampled softmax (Jean et al. 2015)."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from dragoman.batches.batch import SampledTokens, Tokens

# Matrix libraries build a kernel for each new shape.
_MULTIPLE = 128
# Past this share of the vocabulary, picking the rows out costs what it saves.
_LARGEST_SHARE = 0.6


class TokenSampler:
    def __init__(self, texts: Sequence[Tokens], vocabulary: int, draws: int, seed: int):
        """`texts` show how common each token is. Rare ones are drawn more often than they occur."""
        self._weights = np.sqrt(np.bincount(np.concatenate(texts), minlength=vocabulary) + 1)
        self._draws, self._seed = draws, seed

    def sample(self, position: int, needed: Iterable[Tokens]) -> SampledTokens | None:
        """The needed tokens, and others that stand for the rest. None where all would cost no more."""
        own = np.unique(np.concatenate([*needed]))
        size = -(-(len(own) + self._draws) // _MULTIPLE) * _MULTIPLE
        if size > _LARGEST_SHARE * len(self._weights):
            return None
        # Priority sampling (Duffield et al. 2007): the first key left out gives each token's chance.
        keys = np.random.default_rng([self._seed, position, size]).random(len(self._weights)) / self._weights
        keys[own] = -1
        order = np.argpartition(keys, size)
        ids = np.sort(order[:size])
        chances = np.where(keys[ids] < 0, 1, np.minimum(1, self._weights[ids] * keys[order[size]]))
        return SampledTokens(torch.from_numpy(ids), torch.from_numpy(-np.log(chances)).float())
