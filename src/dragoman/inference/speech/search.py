"""Audio in; hypotheses, and where the best one's tokens lie, out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dragoman.audio.decoding import Samples
from dragoman.batches.plan import group_by_size
from dragoman.decoding.beam import NO_PREFIX, Prefix
from dragoman.decoding.ctc import CtcPrefixScorer, align, best_path
from dragoman.decoding.hypotheses import Hypothesis, Span
from dragoman.decoding.scorers import FirstTokenScorer
from dragoman.folder.model import SpeechModel
from dragoman.inference.search import Search
from dragoman.models.speech import EncoderOutput

# These bound the memory of a batch: its padded frames, and those times the beam.
_FRAMES = {"cpu": 12_000, "cuda": 120_000}
_BEAM_FRAMES = {"cpu": 120_000, "cuda": 1_200_000}
# CTC scores this many tokens for each hypothesis, or one and a half times the beam if that is more.
_SHORTLIST = 16


class Recognised(NamedTuple):
    hypotheses: list[Hypothesis]
    spans: list[Span] | None  # None if CTC cannot fit the best hypothesis in the frames


@torch.no_grad()
def recognise(search: Search[SpeechModel], pieces: Sequence[Samples]) -> list[Recognised]:
    device, features = search.models[0].network.device, search.models[0].config.features
    sizes = np.array([features.frames(len(piece)) for piece in pieces])
    padded_limit = min(_FRAMES[device.type], _BEAM_FRAMES[device.type] // search.width)
    results: dict[int, Recognised] = {}
    for group in group_by_size(np.arange(len(pieces)), sizes, padded_limit, search.batch_size):
        recordings = [torch.from_numpy(pieces[index]) for index in group]
        heard, posteriors = zip(
            *(model.conformer.encode_recordings(recordings) for model in search.models), strict=True
        )
        for row, found in enumerate(search_encoded(search, heard, posteriors)):
            spans = align(posteriors[0][row, : heard[0].lengths[row]], found[0].tokens) if found else []
            results[group[row]] = Recognised(found, spans)
    return [results[index] for index in range(len(pieces))]


def search_encoded(
    search: Search[SpeechModel], heard: Sequence[EncoderOutput], posteriors: Sequence[Tensor]
) -> list[list[Hypothesis]]:
    """Joint search over one batch, as each model of the ensemble heard it."""
    share, lengths = search.config.ctc_weight, heard[0].lengths
    tokenizer = search.models[0].tokenizers.target
    if share == 1 and search.width == 1 and len(search.models) == 1 and not search.lm:
        most = search.config.max_length or math.inf
        return [
            [best if len(best.tokens) < most else Hypothesis(best.tokens[: int(most)], best.score, True)]
            for best in best_path(posteriors[0], lengths, tokenizer.banned_ids)
        ]
    return search.run(_scorers(search, heard, posteriors), lengths.tolist(), slack=1, shortest=0)


def continue_heard(
    search: Search[SpeechModel],
    heard: Sequence[EncoderOutput],
    posteriors: Sequence[Tensor],
    words: Sequence[int],
) -> list[Hypothesis]:
    """The same for one input, whose transcript is known to begin with the tokens of these whole words."""
    if not words:
        return search_encoded(search, heard, posteriors)[0]
    return search_after(search, _scorers(search, heard, posteriors), heard[0].lengths.tolist(), 1, words)[0]


def search_after(
    search: Search[SpeechModel],
    scorers: Sequence[tuple[Any, Any]],
    sizes: Sequence[int],
    slack: int,
    words: Sequence[int],
    openers: NDArray[np.bool_] | None = None,
) -> list[list[Hypothesis]]:
    """Go on from these whole words or, if there are none, from one of the tokens that `openers` allows."""
    model, prefix = search.models[0], NO_PREFIX
    tokenizer = model.tokenizers.target
    if words:
        tokens = torch.tensor([tokenizer.bos_id, *words], device=model.network.device)
        prefix = Prefix(words, sum(scorer.weight * scorer.force(state, tokens) for scorer, state in scorers))
        openers = model.target_units.starters(words[-1])
    first = FirstTokenScorer(tokenizer.size)
    scorers = [(first, first.start(torch.from_numpy(openers))), *scorers]
    return search.run(scorers, sizes, slack, 0, prefix, live=bool(words))


def _scorers(
    search: Search[SpeechModel], heard: Sequence[EncoderOutput], posteriors: Sequence[Tensor]
) -> list[tuple[Any, Any]]:
    share, eos_id = search.config.ctc_weight, search.models[0].tokenizers.target.eos_id
    scorers: list[tuple[Any, Any]] = [(lm, lm.start(None)) for lm in search.language_models()]
    if share < 1:
        for decoder, model, each in zip(search.decoders(1 - share), search.models, heard, strict=True):
            scorers.append((decoder, decoder.start(model.network.source(each))))
    if share > 0:
        # Only a decoder hears enough to draw up a shortlist.
        shortlist = max(_SHORTLIST, 3 * search.width // 2) if share < 1 else None
        ctc = CtcPrefixScorer(eos_id, share / len(search.models), shortlist)
        scorers += [(ctc, ctc.start(each, heard[0].lengths)) for each in posteriors]
    return scorers
