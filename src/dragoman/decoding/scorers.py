"""What the search consults for the next token."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from dragoman.models.encoder_decoder import DecoderState, EncoderDecoder


class Scorer(Protocol):
    """Scores a batch of hypotheses. The search owns the state, so one scorer serves many searches."""

    @property
    def weight(self) -> float: ...

    def start(self, source: Tensor, lengths: Tensor) -> Any:
        """A state with one empty hypothesis for each input."""

    def score(self, state: Any, tokens: Tensor) -> Tensor:
        """Take in each hypothesis's newest token, and return `[rows, vocabulary]` log-probabilities."""

    def select(self, state: Any, rows: Tensor, inputs: Tensor | None) -> None:
        """Keep these hypotheses and, if some inputs have finished, these inputs."""


@dataclass(frozen=True)
class DecoderScorer:
    model: EncoderDecoder
    weight: float = 1.0
    temperature: float = 1.0

    def start(self, source: Tensor, lengths: Tensor) -> DecoderState:
        return self.model.start(source, lengths)

    def score(self, state: DecoderState, tokens: Tensor) -> Tensor:
        logits = self.model.advance(tokens[:, None], state)[:, 0].float()
        return (logits if self.temperature == 1 else logits / self.temperature).log_softmax(-1)

    def select(self, state: DecoderState, rows: Tensor, inputs: Tensor | None) -> None:
        state.select(rows, inputs)
