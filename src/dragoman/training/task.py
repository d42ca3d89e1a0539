"""All that the trainer knows of a task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import nn

from dragoman.data.batch import Batch
from dragoman.data.plan import Ids, Plan
from dragoman.models.output import Loss, perplexity

_SAMPLES = 8


@dataclass(frozen=True)
class Validation:
    figures: dict[str, float]  # always `loss`, `perplexity` and `accuracy`
    samples: list[dict[str, str]]  # each an `input`, an `output` and a `reference`


def dev_figures(losses: Sequence[Loss], tokens: int) -> dict[str, float]:
    sums = torch.stack([torch.stack([loss.nll, loss.correct]) for loss in losses]).cpu().double().sum(0)
    nll, accuracy = (sums / tokens).tolist()
    return {"loss": nll, "perplexity": perplexity(nll), "accuracy": 100 * accuracy}


def samples_of(
    inputs: Sequence[str], outputs: Sequence[str], references: Sequence[str]
) -> list[dict[str, str]]:
    rows = zip(inputs[:_SAMPLES], outputs, references, strict=False)
    return [dict(zip(("input", "output", "reference"), row, strict=True)) for row in rows]


class Task(Protocol):
    @property
    def model(self) -> nn.Module: ...

    @property
    def plan(self) -> Plan: ...

    @property
    def update_tokens(self) -> float:
        """About how many target tokens an update has."""

    @property
    def loss_floor(self) -> float:
        """The least loss for a token that label smoothing allows."""

    @property
    def chance_loss(self) -> float:
        """The loss for a token of a model that guesses."""

    @property
    def usual_rate(self) -> float:
        """The peak rate that this model and optimiser would get by default."""

    @property
    def validation_updates(self) -> float:
        """Roughly how many updates take as long as a validation, to plan by until one is timed."""

    def batch(self, ids: Ids, position: int | None = None) -> Batch:
        """Examples of the update at this position in the plan. With none, they are not augmented."""

    def loss(self, batch: Batch) -> Loss: ...

    def place(self, example: int) -> str:
        """The file and line that an example came from."""

    def validate(self, padded_limit: int, number: int) -> Validation:
        """`number` counts the run's validations from 1."""

    def as_it_came(self, config: Any) -> Task:
        """To validate the same weights in the way that the model with this description used them."""

    def model_files(self) -> dict[str, bytes]:
        """Everything in the model folder but the weights."""

    def close(self) -> None: ...
