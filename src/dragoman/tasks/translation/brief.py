"""A run too brief to see its data twice is held back by the cost of an update, not by the model's size."""

from __future__ import annotations

import torch

from dragoman.config.settings import Settings, combine
from dragoman.corpora.text.corpus import Corpus
from dragoman.tasks.defaults import Size
from dragoman.tasks.text.defaults import rough_tokens

_MOST_TOKENS, _MOST_EPOCHS = 800_000, 2
_CHEAPER_UPDATES = {
    "model.encoder_layers": 2,
    "optimizer.quick_muon": True,
    "optimizer.momentum": 0.9,
    # Its few checkpoints lie too far apart for their mean to be any good.
    "checkpoint.average": 1,
}


def lightened(given: Settings, smallest: Size, corpus: Corpus, device: torch.device) -> Settings:
    """`given`, with cheaper updates if the run is brief and the user has left the model open."""
    sections = {key.partition(".")[0] for key, value in given.items() if value is not None}
    if sections & {"preset", "model", "init"} or given.get("streaming.enabled"):
        return given
    data, trained = rough_tokens(corpus, given, smallest, device)
    if trained > min(_MOST_TOKENS, _MOST_EPOCHS * data):
        return given
    # The output layer is then spared the source language's pieces.
    separate = {} if "tokenizer" in sections else {"tokenizer.shared": False}
    return combine(_CHEAPER_UPDATES, separate, given)
