"""A model with all that its folder holds, whatever its task."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch

from dragoman.config.tasks import TaskName
from dragoman.data.tokenizers import TokenizerPair, unit_table
from dragoman.data.units import UnitTable
from dragoman.errors import InputError
from dragoman.models.decoder import DecoderNetwork
from dragoman.models.folder import CONFIG, WEIGHTS
from dragoman.models.weights import Uninitialised, load_tensors, weights_of
from dragoman.tasks.description import Config, Described, Description

Network = TypeVar("Network", bound=DecoderNetwork)


@dataclass(frozen=True)
class StoredModel(Described[Config], Generic[Config, Network]):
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
    def empty(cls, config: Config, tokenizers: TokenizerPair) -> Self:
        """For weights that are about to be loaded."""
        with torch.random.fork_rng(devices=[]), Uninitialised():
            return cls.create(config, tokenizers)

    @classmethod
    def read_description(cls, folder: Path) -> tuple[Any, TokenizerPair]:
        config = cls.config_type.read(folder)
        return config, TokenizerPair.load(folder, config.tokenizer)

    @classmethod
    def load(cls, folder: Path) -> Self:
        config, tokenizers = cls.read_description(folder)
        weights, shape = folder / WEIGHTS, config.model
        layers = shape.decoder_layers + (0 if cls.task == "language" else shape.encoder_layers)
        least = 4 * layers * shape.dim * (2 * shape.heads * shape.head_width + shape.ffn_dim)
        # Checked first, so that a wrong config cannot make us allocate without bound.
        if not weights.is_file() or weights.stat().st_size < least:
            raise InputError(f"missing, or too small for the model in {CONFIG}", weights)
        model = cls.empty(config, tokenizers)
        load_tensors(weights_of(model.network), weights)
        model.network.eval()
        return model

    @property
    def banned_ids(self) -> tuple[int, ...]:
        return self.tokenizers.target.banned_ids

    @property
    def target_units(self) -> UnitTable:
        return unit_table(self.tokenizers.target)

    def directed(self, source_lang: str | None, target_lang: str | None) -> Self:
        """The same weights, set to these languages. Those left out are the model's own."""
        config, source, target = self.config.directed(source_lang, target_lang, self.tokenizers)
        if config is self.config:
            return self
        return replace(self, config=config, network=self.network.prompted(source, target))

    def files(self) -> dict[str, bytes]:
        """The folder's files, but for the weights."""
        return {**self.tokenizers.files(), CONFIG: self.config.to_bytes()}
