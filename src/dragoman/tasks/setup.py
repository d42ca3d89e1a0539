"""What each task provides to start a run, and the part of a `Task` that is the same for all."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
import torch

from dragoman.batches.batch import Batch
from dragoman.batches.plan import Plan
from dragoman.config.schema import Recipe
from dragoman.config.settings import settings_of
from dragoman.folder.model import StoredModel
from dragoman.tasks.defaults import Statistics, default_lr
from dragoman.training.task import Task

Stored = TypeVar("Stored", bound=StoredModel)
# The recipe as far as it follows from so much knowledge of the data.
Resolve = Callable[[Statistics], Recipe]


class Corpus(Protocol):
    identity: dict[str, str]  # the training and the development data, described by content
    held_out: bool
    dev_count: int

    def close(self) -> None: ...


@dataclass(frozen=True)
class Findings:
    """What `dragoman check` prints."""

    facts: dict[str, str]
    problems: list[str]
    notes: Sequence[str] = ()  # on what could not be judged
    counts: Mapping[str, object] = field(default_factory=dict)


class Setup(ABC, Generic[Stored]):
    """Made from a recipe, a run's folder (none for `check`) and a tally of problems. That reads the data."""

    nearest_language: str | None = None  # to the data's, of those that the `init` model has tags for

    @property
    @abstractmethod
    def corpus(self) -> Corpus: ...

    @abstractmethod
    def configure(self, resolve: Resolve, initial: Stored | None) -> tuple[Recipe, Stored]:
        """For a new run: its whole recipe, and its model."""

    @abstractmethod
    def task(self, recipe: Recipe, model: Stored) -> Task:
        """Also says what the data is, and what was wrong with it."""

    @abstractmethod
    def check(self, resolve: Resolve, initial: Stored | None) -> Findings:
        """Prepare the data as training would, and look harder for faults."""

    def _describe_dev(self, used: int, sampled: int) -> str:
        corpus = self.corpus
        origin = "held out of them, as no development set was given" if corpus.held_out else "for development"
        sample = (
            f" (of {corpus.dev_count:,}; see validation.max_examples)" if sampled < corpus.dev_count else ""
        )
        return f"{used:,} {origin}{sample}"


class BaseTask(Generic[Stored]):
    plan: Plan

    def __init__(self, stored: Stored, recipe: Recipe):
        self._stored, self._recipe = stored, recipe
        self.model = stored.network
        self.default_lr = default_lr(settings_of(recipe), stored.config.pretrained)

    @property
    def final_validations(self) -> float:
        return 0

    def finish(self, folder: Path, device: torch.device, dev: Mapping[str, float]) -> dict[str, float]:
        return {}

    def baseline(self, config: Mapping[str, object]) -> Self:
        return self

    def model_files(self) -> dict[str, bytes]:
        return self._stored.files()

    def close(self) -> None:
        """Nothing runs in the background."""

    def _with_latencies(self, batch: Batch, position: int, choices: Sequence[int]) -> Batch:
        streaming = self._recipe.streaming
        if not streaming.enabled:
            return batch
        drawn = self.plan.latencies(batch.ids, position, choices, streaming.whole_share)
        return replace(batch, latencies=torch.from_numpy(drawn))


def describe_lengths(lengths: Sequence[int]) -> str:
    median, most = np.percentile(lengths, [50, 99]).astype(int)
    return f"{sum(lengths):,} tokens; median length {median}, 99% within {most}, longest {max(lengths)}"


def with_languages(recipe: Recipe, source: str | None, target: str | None) -> Recipe:
    """Those that were found in the data."""
    data = recipe.data.model_copy(update={"source_lang": source, "target_lang": target})
    return recipe.model_copy(update={"data": data})
