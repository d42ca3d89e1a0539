"""All that the trainer knows of a task."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from torch import nn

from dragoman.data.batch import Batch
from dragoman.data.plan import Ids, Plan
from dragoman.models.output import Loss


@dataclass(frozen=True)
class Validation:
    figures: dict[str, float]  # always `loss`, `perplexity` and `accuracy`
    samples: list[dict[str, str]]  # each an `input`, an `output` and a `reference`


class Task(Protocol):
    @property
    def model(self) -> nn.Module: ...

    @property
    def plan(self) -> Plan: ...

    @property
    def sizes(self) -> NDArray[np.integer]:
        """For each training example, the length that it pads a batch to."""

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

    def batch(self, ids: Ids) -> Batch: ...

    def loss(self, batch: Batch) -> Loss: ...

    def place(self, example: int) -> str:
        """The file and line that an example came from."""

    def validate(self, padded_limit: int) -> Validation: ...

    def model_files(self) -> dict[str, bytes]:
        """Everything in the model folder but the weights."""
