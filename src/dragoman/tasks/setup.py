"""What each task's `setup` module offers, and the part of setting up that is the same for all."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch

from dragoman.config.resuming import changes
from dragoman.config.schema import Preset, Recipe, TokenizerConfig
from dragoman.config.settings import Settings, combine, flatten
from dragoman.config.tasks import TITLES, TaskName, applies, check_metric
from dragoman.corpora.problems import Problems
from dragoman.errors import InputError
from dragoman.folder.files import find_model
from dragoman.folder.model import StoredModel
from dragoman.tasks.defaults import Size, before_reading, preset_of
from dragoman.training.task import Task

log = logging.getLogger(__name__)


class Corpus(Protocol):
    @property
    def identity(self) -> dict[str, str]:
        """The training and the development data, described by content."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Findings:
    """What `dragoman check` prints."""

    facts: dict[str, str]
    problems: list[str]


class Setup(Protocol):
    """`folder` is the run's, where a task may keep what it has prepared."""

    @property
    def MODEL(self) -> type[StoredModel[Any, Any]]: ...

    @property
    def PRESETS(self) -> dict[Preset, Size]: ...

    def read(self, recipe: Recipe, folder: Path | None, problems: Problems) -> Corpus: ...

    def design(
        self, given: Settings, initial: Any, corpus: Any, folder: Path, device: torch.device
    ) -> tuple[Recipe, StoredModel[Any, Any]]:
        """For a new run: choose whatever the user left open, and build the model."""

    def task(self, recipe: Recipe, model: Any, corpus: Any, folder: Path) -> Task: ...

    def for_users(self, model: Any) -> Any:
        """What `dragoman.load` returns."""

    def check(self, given: Settings, initial: Any, corpus: Any) -> Findings:
        """Prepare the data as training would, and look harder for faults."""


def setup_of(task: TaskName) -> Setup:
    # Imported here, so that work on text loads no audio library.
    if task == "speech":
        from dragoman.tasks.speech import setup as speech

        return speech
    from dragoman.tasks.language import setup as language
    from dragoman.tasks.translation import setup as translation

    if task == "language":
        return language
    return translation


def relevant(given: Settings, task: TaskName) -> Settings:
    """The settings that mean something to the task."""
    check_metric(given.get("validation.metric"), task)
    if unused := [key for key in given if not applies(key, task)]:
        log.warning("Not used in %s: %s.", TITLES[task], ", ".join(unused))
    return {key: value for key, value in given.items() if key not in unused}


def starting_point(given: Settings, setup: Setup) -> tuple[Settings, StoredModel[Any, Any] | None]:
    """Load the model to start from, if any. The settings gain all that is known before the data is read."""
    if not given.get("init"):
        return combine(before_reading(given, None), given), None
    initial = setup.MODEL.load(find_model(given["init"]))
    config = initial.config
    given = combine(before_reading(given, config.pretrained), given)
    inherited = flatten(config.model_dump(mode="json", include={"model", "features"}))
    inherited.pop("features.fill_window", None)
    inherited["preset"] = preset_of(config.model, setup.PRESETS)
    # Its tokenizer comes along too, so the keys for making one must stay as they are.
    fixed = inherited | flatten({"tokenizer": TokenizerConfig().model_dump(mode="json")})
    refused, _ = changes(fixed, {key: value for key, value in given.items() if key in fixed})
    if refused:
        raise InputError(
            f"a run keeps the architecture and tokenizer of its --init model, but {'; '.join(refused)}"
        )
    if not config.pretrained:
        del inherited["model.dropout"]
    languages = {"data.source_lang": config.source_lang, "data.target_lang": config.target_lang}
    streaming = flatten(config.model_dump(mode="json", include={"streaming"}))
    if streaming.get("streaming.enabled"):
        del streaming["streaming.warmup_share"]  # it has been through that
        inherited |= {key: value for key, value in streaming.items() if applies(key, config.task)}
    return combine(inherited, languages, given), initial
