"""What users do with a language model."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
import torch

from dragoman import limits
from dragoman.batches.batch import Batch, no_source, pad
from dragoman.batches.plan import group_by_size
from dragoman.errors import InputError
from dragoman.folder.model import StoredLanguageModel
from dragoman.inference.backend import LoadedModel, checked_texts
from dragoman.iteration import blocks
from dragoman.models.output import perplexity
from dragoman.nn.devices import usual_torch

_PADDED_TOKENS = 4096


class LanguageModel(LoadedModel[StoredLanguageModel]):
    """A loaded language model, from `dragoman.load`. Pass it as `lm` to `translate` or `transcribe`."""

    task: Literal["language"] = "language"

    @usual_torch()
    def perplexity(self, texts: str | Iterable[str]) -> float:
        """For each token, end tokens included, over all the texts that are not empty."""
        tokenizer, network = self._model.tokenizers.target, self._model.network
        # Longer texts are scored in windows, as attention's memory grows with the square of the length.
        window = min(network.decoder.position_limit or limits.OUTPUT_TOKENS, _PADDED_TOKENS) - 1
        nll, tokens = 0.0, 0
        for block in blocks(filter(None, checked_texts(texts))):
            lines = tokenizer.encode(block)
            pieces = [
                (line[start : start + window], start + window >= len(line))
                for line in lines
                for start in range(0, len(line), window)
            ]
            sizes = np.array([len(piece) + 1 for piece, _ in pieces])
            for ids in group_by_size(np.arange(len(pieces)), sizes, _PADDED_TOKENS):
                target, lengths = pad([pieces[i][0] for i in ids], tokenizer.bos_id, tokenizer.eos_id)
                lengths -= torch.tensor([0 if pieces[i][1] else 1 for i in ids])
                nll += network(Batch(ids, *no_source(len(ids)), target, lengths)).nll.item()
                tokens += int(lengths.sum())
        if not tokens:
            raise InputError("there is no text to score")
        return perplexity(nll / tokens)
