"""All that the trainer knows of a task, and what every task's validation shares."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from torch import nn

from dragoman.batches.batch import Batch
from dragoman.batches.plan import Ids, Plan
from dragoman.models.output import Loss, perplexity
from dragoman.training import distributed

Output = TypeVar("Output")

_SAMPLES = 8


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
    def default_lr(self) -> float:
        """The peak learning rate that this model and optimiser would get by default."""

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

    @property
    def final_validations(self) -> float:
        """About how many validations take as long as `finish`."""

    def finish(self, folder: Path, device: torch.device, dev: Mapping[str, float]) -> dict[str, float]:
        """Try the best model, which is in this folder and scored `dev`, as users will run it.

        Returns further metrics, where validation takes a shortcut.
        """

    def baseline(self, config: dict[str, Any]) -> Task:
        """To validate the same weights in the way that the model with this `config.json` used them."""

    def model_files(self) -> dict[str, bytes]:
        """Everything in the model folder but the weights."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Validation:
    metrics: dict[str, float]  # always `loss`, `perplexity` and `accuracy`
    samples: list[dict[str, str]]  # each an `input`, an `output` and a `reference`


def validate_shared(
    examples: int, tokens: int, work: Callable[[Ids], tuple[Sequence[Loss], list[Output]]]
) -> tuple[dict[str, float], list[Output]]:
    """Each rank does the `work` for its examples, which gives their losses and an output for each.

    Returns the metrics of all the examples, and their outputs in order.
    """

    def own_part() -> tuple[list[float], list[Output]]:
        ids = np.arange(distributed.rank(), examples, distributed.world_size())
        losses, outputs = work(ids) if len(ids) else ([], [])
        sums = [torch.stack([loss.nll, loss.correct]) for loss in losses] or [torch.zeros(2)]
        return torch.stack(sums).cpu().double().sum(0).tolist(), outputs

    sums, outputs = zip(*distributed.on_all_ranks(own_part), strict=True)
    nll, accuracy = (sum(each) / tokens for each in zip(*sums, strict=True))
    metrics = {"loss": nll, "perplexity": perplexity(nll), "accuracy": 100 * accuracy}
    return metrics, [outputs[index % len(outputs)][index // len(outputs)] for index in range(examples)]


def samples_of(
    inputs: Sequence[str], outputs: Sequence[str], references: Sequence[str]
) -> list[dict[str, str]]:
    rows = zip(inputs[:_SAMPLES], outputs, references, strict=False)
    return [dict(zip(("input", "output", "reference"), row, strict=True)) for row in rows]
