"""Decoding under wait-k: decoders that see part of their source, and the scorer that paces them."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dragoman.batches.batch import pad
from dragoman.decoding.policies import WaitKPolicy
from dragoman.decoding.scorers import DecoderScorer
from dragoman.models.encoder_decoder import EncoderDecoder
from dragoman.nn.attention import KeyValues


@dataclass
class Sentence:
    """A source as far as it has arrived."""

    eos_id: int
    prefixes: list[list[int]] = field(default_factory=lambda: [[]])  # the tokens of its first n units
    ended: bool = False

    @property
    def units(self) -> int:
        return len(self.prefixes) - 1

    def shows_end(self, view: int) -> bool:
        return self.ended and view > self.units

    def tokens(self, view: int) -> list[int]:
        """Without the end token."""
        return self.prefixes[min(view, self.units)]


class SourceView:
    """One decoder's state over a batch. As it stands it has no source, which suits a language model."""

    def __init__(self, scorer: DecoderScorer):
        self.scorer, self.state = scorer, scorer.start(None)

    def show(self, sentences: Sequence[Sentence], views: Sequence[int]) -> None:
        """Let the next position see so many units of each source."""

    def score(self, tokens: Tensor) -> Tensor:
        return self.scorer.score(self.state, tokens)

    def undo(self) -> None:
        self.state.truncate(self.state.length - 1)

    def select(self, rows: Tensor, inputs: Tensor | None) -> None:
        self.state.select(rows, inputs)

    def copy(self) -> Self:
        twin = copy(self)
        twin.state = self.state.copy()
        return twin


class MaskedView(SourceView):
    """A causal encoder over sentences that are all there: one pass, and a mask for each view."""

    def __init__(self, scorer: DecoderScorer, network: EncoderDecoder, sentences: Sequence[Sentence]):
        super().__init__(scorer)
        tokens, lengths = pad([each.prefixes[-1] for each in sentences], None, sentences[0].eos_id)
        ends = [list(map(len, each.prefixes)) for each in sentences]
        units = np.stack([np.searchsorted(row, np.arange(tokens.shape[1]), "right") for row in ends])
        self.state.source = network.encode(tokens, lengths, torch.from_numpy(units))
        self._prompt = len(network.source_prompt)

    def show(self, sentences: Sequence[Sentence], views: Sequence[int]) -> None:
        assert self.state.source
        pairs = zip(sentences, views, strict=True)
        visible = torch.tensor([len(each.tokens(n)) + each.shows_end(n) for each, n in pairs])
        self.state.source.show(self._prompt + visible)


class GrowingView(SourceView):
    """A causal encoder over one sentence. Each unit is encoded once, when it comes into view."""

    def __init__(self, scorer: DecoderScorer, network: EncoderDecoder):
        super().__init__(scorer)
        self._network, self._units = network, 0
        self._past = [KeyValues() for _ in network.encoder.layers]
        if network.source_prompt:
            self._take_in(network.source_prompt)

    def show(self, sentences: Sequence[Sentence], views: Sequence[int]) -> None:
        (sentence,), (view,) = sentences, views
        while self._units < min(view, sentence.units + sentence.ended):
            start, self._units = len(sentence.tokens(self._units)), self._units + 1
            self._take_in(sentence.tokens(self._units)[start:] or [sentence.eos_id])

    def _take_in(self, unit: Sequence[int]) -> None:
        self.state.extend_source(self._network.encode_unit(torch.tensor([unit]), self._past))

    def copy(self) -> Self:
        twin = super().copy()
        twin._past = list(map(copy, self._past))
        return twin


class RepeatedView(SourceView):
    """A model of whole sentences: whenever a view grows, source and output are both read afresh."""

    def __init__(self, scorer: DecoderScorer, network: EncoderDecoder):
        super().__init__(scorer)
        self._network = network
        self._shown: list[tuple[list[int], bool]] = []
        self._fed: list[Tensor] = []

    def show(self, sentences: Sequence[Sentence], views: Sequence[int]) -> None:
        shown = [(each.tokens(n), each.shows_end(n)) for each, n in zip(sentences, views, strict=True)]
        if shown == self._shown:
            return
        self._shown = shown
        tokens, lengths = pad([tokens for tokens, _ in shown], None, sentences[0].eos_id)
        # An end token after a prefix would tell the model to round the sentence off.
        lengths -= torch.tensor([int(not ended) for _, ended in shown])
        self.state = self.scorer.start(self._network.encode(tokens, lengths))
        if self._fed:
            self._network.feed(torch.stack(self._fed, 1), self.state)

    def score(self, tokens: Tensor) -> Tensor:
        self._fed = [*self._fed, tokens]
        return super().score(tokens)

    def undo(self) -> None:
        super().undo()
        self._fed = self._fed[:-1]

    def select(self, rows: Tensor, inputs: Tensor | None) -> None:
        super().select(rows, inputs)
        self._fed = list(torch.stack(self._fed)[:, rows])
        if inputs is not None:
            self._shown = [self._shown[index] for index in inputs.tolist()]


@dataclass
class WaitKState:
    """A batch of sentences that are being translated."""

    decoders: list[SourceView]
    sentences: list[Sentence]
    policies: list[WaitKPolicy]
    # Past this point a sentence is searched like any other, and its policy is no longer kept.
    searched: list[bool]

    def undo(self) -> None:
        for decoder in self.decoders:
            decoder.undo()


@dataclass(frozen=True)
class WaitKScorer:
    """Leaves the search one choice, the greedy one, until a sentence's end token is in view."""

    eos_id: int
    banned_ids: Sequence[int]
    length_limit: Callable[[int], int]  # from the tokens in view, end token included
    weight = 1.0
    shortlist = None

    def score(self, state: WaitKState, tokens: Tensor, candidates: Tensor | None = None) -> Tensor:
        waiting = {index for index, searched in enumerate(state.searched) if not searched}
        chosen: dict[int, int] = {}
        views = [policy.view for policy in state.policies]
        while True:
            scores = self.look(state, tokens, views)
            best_scores = scores[:, 0].cpu() if waiting else scores
            for index in sorted(waiting):
                sentence, policy = state.sentences[index], state.policies[index]
                state.searched[index] = sentence.shows_end(policy.view)
                if state.searched[index]:
                    policy.rule_out(scores[index])
                elif self.choose(sentence, policy, best_scores[index]):
                    chosen[index] = policy.tokens[-1]
                    waiting.remove(index)
                else:
                    views[index] = policy.view
            if all(state.searched[index] for index in waiting):
                break
            state.undo()
        if chosen:
            inputs, best = torch.tensor(list(chosen.items())).T
            kept = scores[inputs, 0, best]
            scores[inputs] = -torch.inf
            scores[inputs, 0, best] = kept
        return scores.flatten(0, 1)

    def look(self, state: WaitKState, tokens: Tensor, views: Sequence[int]) -> Tensor:
        """Feed a token to each row. Returns weighted log-probabilities, as `[inputs, beam, vocabulary]`."""
        for decoder in state.decoders:
            decoder.show(state.sentences, views)
        scores = sum(decoder.scorer.weight * decoder.score(tokens) for decoder in state.decoders)
        assert isinstance(scores, Tensor)
        scores[:, list(self.banned_ids)] = -torch.inf
        return scores.unflatten(0, (len(views), -1))

    def choose(self, sentence: Sentence, policy: WaitKPolicy, scores: Tensor) -> bool:
        """Offer the best token to the policy. False if it has asked for more of the source instead."""
        policy.rule_out(scores)
        best = policy.best(scores)
        at_limit = len(policy.tokens) + 1 >= self.length_limit(len(sentence.tokens(policy.view)) + 1)
        return policy.offer(best, would_end=best == self.eos_id or at_limit)

    def select(self, state: WaitKState, rows: Tensor, inputs: Tensor | None) -> None:
        for decoder in state.decoders:
            decoder.select(rows, inputs)
        if inputs is not None:
            kept = inputs.tolist()
            state.sentences = [state.sentences[index] for index in kept]
            state.policies = [state.policies[index] for index in kept]
            state.searched = [state.searched[index] for index in kept]
