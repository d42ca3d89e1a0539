"""Wait-k over token ids: many sentences that are all there, or one that is still arriving."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from dragoman.batches.batch import Tokens
from dragoman.decoding.beam import Prefix
from dragoman.decoding.hypotheses import Hypothesis
from dragoman.decoding.policies import Commit, WaitKPolicy
from dragoman.decoding.wait_k import (
    GrowingView,
    MaskedView,
    RepeatedView,
    Sentence,
    SourceView,
    WaitKScorer,
    WaitKState,
)
from dragoman.folder.model import TranslationModel
from dragoman.inference.search import Search
from dragoman.inference.translation.search import batches
from dragoman.inference.translation.texts import LENGTH_SLACK


def sentence_of_tokens(model: TranslationModel, tokens: Tokens) -> Sentence:
    numbers = model.source_units.numbers(np.array(tokens))
    ends = np.searchsorted(numbers, np.arange(numbers[-1] + 1), "right")
    return Sentence(model.tokenizers.source.eos_id, [list(map(int, tokens[:end])) for end in ends], True)


@torch.no_grad()
def translate_waiting(
    search: Search[TranslationModel], sentences: Sequence[Sentence], k: int, beam_tokens: int | None = None
) -> list[tuple[list[Hypothesis], list[Commit]]]:
    """Each sentence's hypotheses, and what of them was committed before its end came into view."""
    lengths = [len(each.prefixes[-1]) for each in sentences]
    results: dict[int, tuple[list[Hypothesis], list[Commit]]] = {}
    for group in batches(search, lengths, beam_tokens):
        writing = _start(search, [sentences[index] for index in group], k)
        paces, sizes = writing.paces, [lengths[index] + 1 for index in group]
        found = search.run([(_scorer(search), writing)], sizes, LENGTH_SLACK, shortest=1, live=True)
        for index, hypotheses, pace in zip(group, found, paces, strict=True):
            results[index] = hypotheses, pace.commits
    return [results[index] for index in range(len(sentences))]


class LiveSentence:
    """Writes as far as it may each time that `sentence` has grown by one unit."""

    def __init__(self, search: Search[TranslationModel], sentence: Sentence, k: int):
        self._search, self._scorer, self.sentence = search, _scorer(search), sentence
        self._writing = _start(search, [sentence], k)
        self._log_probability = 0.0

    @torch.no_grad()
    def write(self) -> list[int]:
        """All the tokens that are committed."""
        writing, model = self._writing, self._search.models[0]
        (pace,) = writing.paces
        while pace.view <= self.sentence.units:
            newest = pace.tokens[-1] if pace.tokens else model.tokenizers.target.bos_id
            tokens = torch.tensor([newest], device=model.network.device)
            scores = self._scorer.look(writing, tokens, [pace.view])[0, 0].cpu()
            if self._scorer.choose(self.sentence, pace, scores):
                self._log_probability += scores[pace.tokens[-1]].item()
            else:
                writing.undo()
        return pace.tokens[: pace.committed]

    @torch.no_grad()
    def finish(self) -> Hypothesis:
        """The whole translation."""
        self.write()
        self.sentence.ended = True
        prefix = Prefix(self._writing.paces[0].tokens, self._log_probability)
        sizes = [len(self.sentence.prefixes[-1]) + 1]
        (found,) = self._search.run(
            [(self._scorer, self._writing)], sizes, LENGTH_SLACK, 1, prefix, live=True
        )
        return found[0] if found else Hypothesis(list(prefix.tokens), 0.0, True)

    def greedy_copy(self, sentence: Sentence) -> LiveSentence:
        """A twin that can go on with a copy of the sentence, and leave this one as it is."""
        twin, writing = copy(self), self._writing
        twin._search, twin.sentence = self._search.greedy(), sentence
        readings = [reading.copy() for reading in writing.readings]
        twin._writing = replace(
            writing,
            readings=readings,
            sentences=[sentence],
            paces=[writing.paces[0].copy()],
            searched=[False],
        )
        return twin


def _scorer(search: Search[TranslationModel]) -> WaitKScorer:
    model = search.models[0]
    return WaitKScorer(
        model.tokenizers.target.eos_id, model.banned_ids, partial(search.length_limit, slack=LENGTH_SLACK)
    )


def _start(search: Search[TranslationModel], sentences: list[Sentence], k: int) -> WaitKState:
    readings = list(map(SourceView, search.language_models()))
    for decoder, model in zip(search.decoders(), search.models, strict=True):
        if not model.config.streaming.enabled:
            readings.append(RepeatedView(decoder, model.network))
        elif sentences[0].ended:
            readings.append(MaskedView(decoder, model.network, sentences))
        else:
            readings.append(GrowingView(decoder, model.network))
    paces = [WaitKPolicy.start(k, search.models[0].target_units) for _ in sentences]
    return WaitKState(readings, sentences, paces, [False] * len(sentences))
