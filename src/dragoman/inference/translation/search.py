"""Token ids in, hypotheses out."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from dragoman.batches.batch import Tokens, pad
from dragoman.batches.plan import Ids, group_by_size
from dragoman.decoding.hypotheses import Hypothesis
from dragoman.folder.model import TranslationModel
from dragoman.inference.search import Search
from dragoman.inference.translation.texts import LENGTH_SLACK

# Source tokens times the beam in one batch, which bounds the memory of the search.
_BEAM_TOKENS = {"cpu": 8192, "cuda": 65_536}


def batches(search: Search[TranslationModel], lengths: Sequence[int], beam_tokens: int | None) -> list[Ids]:
    padded_limit = (beam_tokens or _BEAM_TOKENS[search.models[0].network.device.type]) // search.width
    return group_by_size(np.arange(len(lengths)), np.array(lengths) + 1, padded_limit, search.batch_size)


@torch.no_grad()
def translate_tokens(
    search: Search[TranslationModel], sources: Sequence[Tokens], beam_tokens: int | None = None
) -> list[list[Hypothesis]]:
    first = search.models[0]
    results: list[list[Hypothesis]] = [[] for _ in sources]
    for group in batches(search, list(map(len, sources)), beam_tokens):
        tokens, lengths = pad([sources[index] for index in group], None, first.tokenizers.source.eos_id)
        scorers = [(lm, lm.start(None)) for lm in search.language_models()] + [
            (decoder, decoder.start(model.encode(tokens, lengths)))
            for decoder, model in zip(search.decoders(), search.models, strict=True)
        ]
        found = search.run(scorers, lengths.tolist(), LENGTH_SLACK, shortest=1)
        for index, hypotheses in zip(group, found, strict=True):
            results[index] = hypotheses
    return results
