"""A model with all that its folder holds, whatever its task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch
from pydantic import ValidationError

from dragoman.config.schema import ModelConfig, Recipe, Section
from dragoman.config.tasks import TITLES, TaskName, dumped
from dragoman.data.languages import primary
from dragoman.data.lines import clean
from dragoman.data.tokenizers import TokenizerPair, unit_table
from dragoman.data.units import UnitTable
from dragoman.errors import InputError
from dragoman.models.decoder import DecoderNetwork
from dragoman.models.folder import CONFIG, WEIGHTS, config_bytes, load_tensors, read_config, weights_of


class Description(Section):
    """The content of `config.json`. Each task adds to it."""

    task: TaskName
    source_lang: str | None
    target_lang: str | None
    model: ModelConfig
    tokenizer: dict[str, Any]

    @classmethod
    def of(cls, recipe: Recipe, **facts: Any) -> Self:
        """The recipe's part of the description, with what was found in the data."""
        kept = ("model", "features", "streaming", "search")
        sections = {key: getattr(recipe, key) for key in kept if key in cls.model_fields}
        languages = {"source_lang": recipe.data.source_lang, "target_lang": recipe.data.target_lang}
        return cls.model_validate({**facts, **sections, **languages})


Config = TypeVar("Config", bound=Description)
Network = TypeVar("Network", bound=DecoderNetwork)


@dataclass(frozen=True)
class StoredModel(Generic[Config, Network]):
    config: Config
    tokenizers: TokenizerPair
    network: Network

    task: ClassVar[TaskName]
    config_type: ClassVar[type[Description]]

    @staticmethod
    def build(config: Any, tokenizers: TokenizerPair) -> Network:
        """The network, with random weights."""
        raise NotImplementedError

    @classmethod
    def create(cls, config: Config, tokenizers: TokenizerPair) -> Self:
        return cls(config, tokenizers, cls.build(config, tokenizers))

    @classmethod
    def read_description(cls, folder: Path) -> tuple[Any, TokenizerPair]:
        if (task := task_of_model(folder)) != cls.task:
            raise InputError(f"this model is for {TITLES[task]}, not for {TITLES[cls.task]}", folder)
        try:
            config = cls.config_type.model_validate(read_config(folder))
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            raise InputError(f"{key}: {problem['msg']}", folder / CONFIG) from None
        return config, TokenizerPair.load(folder, config.tokenizer)

    @classmethod
    def load(cls, folder: Path) -> Self:
        config, tokenizers = cls.read_description(folder)
        weights, shape = folder / WEIGHTS, config.model
        layers = shape.decoder_layers + (0 if cls.task == "language" else shape.encoder_layers)
        # Checked first, so that a wrong config cannot make us allocate without bound.
        if not weights.is_file() or weights.stat().st_size < 4 * layers * shape.dim * (
            2 * shape.dim + shape.ffn_dim
        ):
            raise InputError(f"missing, or too small for the model in {CONFIG}", weights)
        with torch.random.fork_rng(devices=[]):
            model = cls.create(config, tokenizers)
        load_tensors(weights_of(model.network), weights)
        model.network.eval()
        return model

    def files(self) -> dict[str, bytes]:
        """The folder's files, but for the weights."""
        config = dumped(self.config.model_dump(mode="json"), self.task)
        return {
            **self.tokenizers.files(),
            CONFIG: config_bytes(config | {"tokenizer": self.config.tokenizer}),
        }

    def text_of(self, tokens: Sequence[int]) -> str:
        """Raw text on one line."""
        return single_line(self.tokenizers.postprocess(self.tokenizers.target.decode(tokens)))

    @cached_property
    def target_units(self) -> UnitTable:
        return unit_table(self.tokenizers.target)

    def check_direction(self, source_lang: str | None, target_lang: str | None) -> None:
        ours = (self.config.source_lang, self.config.target_lang)
        for side, asked, known in zip(("source", "target"), (source_lang, target_lang), ours, strict=True):
            if asked and known and primary(asked) != primary(known):
                direction = f"{ours[0] or 'its source'} to {ours[1] or 'its target'}"
                verb = "translates" if self.task == "translation" else "goes from"
                raise InputError(f"the model {verb} {direction}, so the {side} language cannot be {asked}")


def task_of_model(folder: Path) -> TaskName:
    task = read_config(folder).get("task")
    if not isinstance(task, str) or task not in TITLES:
        raise InputError(f"the task {task!r} is unknown to this release; upgrade Dragoman", folder / CONFIG)
    return task


def single_line(text: str) -> str:
    """With byte fallback a model can emit a line break."""
    return clean(text.replace("\r", " ").replace("\n", " "))
