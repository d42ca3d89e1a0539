"""The back end of a translator that runs in PyTorch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch

from dragoman.batches.batch import Tokens, pad
from dragoman.batches.plan import Ids, group_by_size
from dragoman.decoding.hypotheses import Hypothesis
from dragoman.decoding.policies import Commit
from dragoman.decoding.wait_k import Sentence
from dragoman.folder.config import LENGTH_SLACK
from dragoman.folder.model import TranslationModel
from dragoman.inference.results import Translation
from dragoman.inference.search import Search, Started
from dragoman.inference.translation.stream import TextStream, delays_of, sentences_of
from dragoman.inference.translation.translator import TranslationBackend
from dragoman.inference.translation.wait_k import search_waiting
from dragoman.nn.devices import usual_torch

# Source tokens times the beam in one batch, which bounds the memory of the search.
_BEAM_TOKENS = {"cpu": 8192, "cuda": 65_536}


class TransformerBackend(Search[TranslationModel], TranslationBackend[TranslationModel]):
    @property
    def sentence_tokens(self) -> int:
        return min(model.sentence_tokens for model in self.models)

    @torch.no_grad()
    def search(self, sources: Sequence[Tokens], beam_tokens: int | None = None) -> list[list[Hypothesis]]:
        results: dict[int, list[Hypothesis]] = {}
        for group in self._batches(list(map(len, sources)), beam_tokens):
            tokens, lengths = pad(
                [sources[index] for index in group], None, self.model.tokenizers.source.eos_id
            )
            scorers: list[Started] = [(lm, lm.start(None)) for lm in self.language_models()]
            for decoder, model in zip(self.decoders(), self.models, strict=True):
                scorers.append((decoder, decoder.start(model.encode(tokens, lengths))))
            found = self.run(scorers, lengths.tolist(), LENGTH_SLACK, shortest=1)
            results.update(zip(group, found, strict=True))
        return [results[index] for index in range(len(sources))]

    def search_waiting(
        self, sentences: Sequence[Sentence], k: int, beam_tokens: int | None = None
    ) -> list[tuple[list[Hypothesis], list[Commit]]]:
        """Each sentence's hypotheses, and what of them was committed before its end came into view."""
        results: dict[int, tuple[list[Hypothesis], list[Commit]]] = {}
        for group in self._batches([len(each.prefixes[-1]) for each in sentences], beam_tokens):
            found = search_waiting(self, [sentences[index] for index in group], k)
            results.update(zip(group, found, strict=True))
        return [results[index] for index in range(len(sentences))]

    @usual_torch()
    def translate_waiting(self, texts: Iterable[str], k: int) -> list[Translation]:
        lines = [sentences_of(text, self.models) for text in texts]
        found = iter(self.search_waiting([sentence for line in lines for sentence, _ in line], k))
        translations = []
        for line in lines:
            pieces, delays = [], []
            for (_, read), (hypotheses, commits) in zip(line, found, strict=False):
                pieces.append(hypotheses)
                delays += delays_of(self.model, hypotheses[0], commits, read) if hypotheses else []
            translations.append(replace(self.joined(pieces), delays=tuple(delays)))
        return translations

    @usual_torch()
    def translate(self, texts: Iterable[str]) -> list[Translation]:
        return super().translate(texts)

    def stream(self, k: int, tentative: bool) -> TextStream:
        return TextStream(self, k, tentative)

    def _batches(self, lengths: Sequence[int], beam_tokens: int | None) -> list[Ids]:
        padded_limit = (beam_tokens or _BEAM_TOKENS[self.model.network.device.type]) // self.width
        return group_by_size(np.arange(len(lengths)), np.array(lengths) + 1, padded_limit, self.batch_size)
