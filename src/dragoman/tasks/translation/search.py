"""Token ids in, hypotheses out: batches the sources and sets each one's length limit."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dragoman import limits
from dragoman.config.schema import SearchConfig
from dragoman.data.batch import Tokens, pad
from dragoman.data.plan import group_by_size
from dragoman.decoding.beam import BeamSearch, Hypothesis
from dragoman.decoding.scorers import DecoderScorer
from dragoman.tasks.translation.defaults import LENGTH_SLACK
from dragoman.tasks.translation.model import TranslationModel

# Source tokens times the beam in one batch, which bounds the memory of the search.
_BEAM_TOKENS = {"cpu": 8192, "cuda": 65_536}


def search(
    models: Sequence[TranslationModel],
    sources: Sequence[Tokens],
    config: SearchConfig,
    n_best: int = 1,
    batch_size: int | None = None,
    beam_tokens: int | None = None,
) -> list[list[Hypothesis]]:
    """Search with the mean of the models' log-probabilities."""
    tokenizers, device = models[0].tokenizers, models[0].network.device
    target = tokenizers.target
    beam = BeamSearch(
        [DecoderScorer(model.network, 1 / len(models), config.temperature) for model in models],
        target.bos_id,
        target.eos_id,
        beam=max(config.beam, n_best),
        n_best=n_best,
        length_penalty=config.length_penalty,
        min_length=1,
        banned_ids=list(target.banned_ids),
        key=tuple if n_best == 1 else models[0].text_of,
    )
    longest = min(model.network.decoder.position_limit or limits.OUTPUT_TOKENS for model in models)
    sizes = np.array([len(source) + 1 for source in sources])
    padded_limit = (beam_tokens or _BEAM_TOKENS[device.type]) // beam.beam
    results: list[list[Hypothesis]] = [[] for _ in sources]
    for group in group_by_size(np.arange(len(sources)), sizes, padded_limit, batch_size):
        tokens, lengths = pad([sources[index] for index in group], None, tokenizers.source.eos_id)
        allowed = [
            config.max_length or int(config.max_length_ratio * size) + LENGTH_SLACK for size in sizes[group]
        ]
        found = beam(tokens.to(device), lengths, [min(limit, longest) for limit in allowed])
        for index, hypotheses in zip(group, found, strict=True):
            results[index] = hypotheses
    return results
