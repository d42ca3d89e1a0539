"""What the search consults for the next token."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from dragoman.models.decoder import DecoderNetwork, DecoderState
from dragoman.nn.linear import linear
from dragoman.nn.transformer import Source


class Scorer(Protocol):
    """Scores a batch of hypotheses. The search owns the state, so one scorer serves many searches.

    Each has a `start` method too, which turns its own kind of input into a state with empty hypotheses.
    """

    @property
    def weight(self) -> float: ...

    @property
    def shortlist(self) -> int | None:
        """For a costly scorer: it sees only so many tokens, which the scorers before it like best."""

    def score(self, state: Any, tokens: Tensor, candidates: Tensor | None = None) -> Tensor:
        """Take in each hypothesis's newest token. Returns log-probabilities of its candidates, or of all.

        The search may overwrite them.
        """

    def select(self, state: Any, rows: Tensor, inputs: Tensor | None) -> None:
        """Keep these hypotheses and, if some inputs have finished, these inputs."""


class Forcible(Scorer, Protocol):
    """One with which a search can go on from given tokens."""

    def force(self, state: Any, tokens: Tensor) -> float:
        """Take in all but the last of these tokens. Returns the log-probability of all but the first."""


@dataclass(frozen=True)
class DecoderScorer:
    """The decoder of a translator or a recogniser, or a language model."""

    model: DecoderNetwork
    weight: float = 1.0
    temperature: float = 1.0
    shortlist = None

    def start(self, source: Source | None) -> DecoderState:
        return self.model.start(source)

    @torch.no_grad()
    def score(self, state: DecoderState, tokens: Tensor, candidates: Tensor | None = None) -> Tensor:
        scores = self.log_probabilities(self.model.advance(tokens[:, None], state)[:, 0].float())
        return scores if candidates is None else scores.gather(1, candidates)

    def log_probabilities(self, logits: Tensor) -> Tensor:
        """In place, as fresh memory of this size costs more than the softmax."""
        if self.temperature != 1:
            logits /= self.temperature
        return torch.log_softmax(logits, -1, out=logits)

    def force(self, state: DecoderState, tokens: Tensor) -> float:
        logits = self.model.advance(tokens[None, :-1], state)[0].float()
        return float((logits / self.temperature).log_softmax(-1).gather(1, tokens[1:, None]).sum())

    def select(self, state: DecoderState, rows: Tensor, inputs: Tensor | None) -> None:
        state.select(rows, inputs)


@dataclass
class ShortlistState:
    decoder: DecoderState
    common: tuple[Tensor, Tensor]  # rows of the output layer, and their biases
    rarer: tuple[Tensor, Tensor]  # the same, for each input


@dataclass(frozen=True)
class ShortlistScorer:
    """A decoder that computes only the logits of the common tokens, and then of each input's rarer ones."""

    decoder: DecoderScorer
    shortlist = None

    @property
    def weight(self) -> float:
        return self.decoder.weight

    def start(self, source: Source | None, common: Tensor, rarer: Tensor) -> ShortlistState:
        """The rows of `rarer` are filled up with the first common token."""
        output = self.decoder.model.output
        weights, biases = output.rows(rarer)
        biases = biases.masked_fill(rarer == common[0], -torch.inf)
        return ShortlistState(self.decoder.start(source), output.rows(common), (weights, biases[..., None]))

    @torch.no_grad()
    def score(self, state: ShortlistState, tokens: Tensor, candidates: Tensor | None = None) -> Tensor:
        hidden = self.decoder.model.feed(tokens[:, None], state.decoder)[:, 0]
        weights, biases = state.rarer
        rarer = torch.baddbmm(biases, weights, hidden.unflatten(0, (len(weights), -1)).mT).mT.flatten(0, 1)
        return self.decoder.log_probabilities(torch.cat([linear(hidden, *state.common), rarer], 1))

    def select(self, state: ShortlistState, rows: Tensor, inputs: Tensor | None) -> None:
        state.decoder.select(rows, inputs)
        if inputs is not None:
            weights, biases = state.rarer
            state.rarer = weights.index_select(0, inputs), biases[inputs]


@dataclass(frozen=True)
class FirstTokenScorer:
    """Allows only some tokens at the first step. Its state is a list that holds them until then."""

    vocabulary: int
    weight = 1.0
    shortlist = None

    def start(self, allowed: Tensor) -> list[Tensor]:
        return [allowed]

    def score(self, state: list[Tensor], tokens: Tensor, candidates: Tensor | None = None) -> Tensor:
        scores = torch.zeros(len(tokens), self.vocabulary, device=tokens.device)
        return scores.masked_fill(~state.pop().to(tokens.device), -torch.inf) if state else scores

    def select(self, state: list[Tensor], rows: Tensor, inputs: Tensor | None) -> None:
        """All rows are alike."""


@dataclass(frozen=True)
class SamplingScorer:
    """Gumbel noise, under which greedy search draws each token at the temperature `weight`."""

    vocabulary: int
    weight: float
    shortlist = None

    def start(self) -> torch.Generator:
        """The same draws every time, so that a result can be repeated."""
        return torch.Generator().manual_seed(round(1000 * self.weight))

    def score(self, state: torch.Generator, tokens: Tensor, candidates: Tensor | None = None) -> Tensor:
        draws = torch.empty(len(tokens), self.vocabulary).exponential_(generator=state).clamp_(min=1e-10)
        return -draws.log_().to(tokens.device)

    def force(self, state: torch.Generator, tokens: Tensor) -> float:
        return 0.0

    def select(self, state: torch.Generator, rows: Tensor, inputs: Tensor | None) -> None:
        """All rows are alike."""


@dataclass(frozen=True)
class NoRepeatScorer:
    """Bans a token that would repeat an n-gram. Its state is a list of each step's tokens."""

    size: int
    vocabulary: int
    weight = 1.0
    shortlist = None

    def start(self) -> list[Tensor]:
        return []

    def score(self, state: list[Tensor], tokens: Tensor, candidates: Tensor | None = None) -> Tensor:
        state.append(tokens)
        scores = torch.zeros(len(tokens), self.vocabulary, device=tokens.device)
        if len(state) >= self.size:
            history = torch.stack(state, 1)
            grams = history.unfold(1, self.size, 1)
            repeats = (grams[..., :-1] == history[:, None, len(state) + 1 - self.size :]).all(-1)
            scores.scatter_add_(1, grams[..., -1], torch.where(repeats, -torch.inf, 0.0))
        return scores if candidates is None else scores.gather(1, candidates)

    def select(self, state: list[Tensor], rows: Tensor, inputs: Tensor | None) -> None:
        state[:] = torch.stack(state)[:, rows]
