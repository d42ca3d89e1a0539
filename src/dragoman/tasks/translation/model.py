"""A translation model with all that its folder holds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import ValidationError

from dragoman.config.schema import Count, ModelConfig, SearchConfig, Section
from dragoman.data.languages import primary
from dragoman.data.lines import clean
from dragoman.data.tokenizers import TokenizerPair
from dragoman.errors import InputError
from dragoman.models.encoder_decoder import EncoderDecoder, layer_parameters
from dragoman.models.folder import CONFIG, WEIGHTS, config_bytes, load_tensors, read_config, weights_of


class TranslationConfig(Section):
    """The content of `config.json`."""

    task: Literal["translation"] = "translation"
    source_lang: str | None
    target_lang: str | None
    model: ModelConfig
    tokenizer: dict[str, Any]
    search: SearchConfig
    # A longer sentence, or line of several, is translated in pieces: the model has seen none like it.
    max_sentence_tokens: Count
    max_passage_tokens: Count


@dataclass(frozen=True)
class TranslationModel:
    config: TranslationConfig
    tokenizers: TokenizerPair
    network: EncoderDecoder

    @classmethod
    def create(cls, config: TranslationConfig, tokenizers: TokenizerPair) -> TranslationModel:
        """With random weights."""
        if config.model.tie_embeddings == "all" and not tokenizers.shared:
            raise InputError("model.tie_embeddings=all needs one vocabulary for both sides; use `output`")
        return cls(
            config, tokenizers, EncoderDecoder(config.model, tokenizers.source.size, tokenizers.target.size)
        )

    @classmethod
    def load(cls, folder: Path) -> TranslationModel:
        config, tokenizers = read_description(folder)
        weights = folder / WEIGHTS
        # Checked first, so that a wrong config cannot make us allocate without bound.
        if not weights.is_file() or weights.stat().st_size < 2 * layer_parameters(config.model):
            raise InputError(f"missing, or too small for the model in {CONFIG}", weights)
        with torch.random.fork_rng(devices=[]):
            model = cls.create(config, tokenizers)
        load_tensors(weights_of(model.network), weights)
        model.network.eval()
        return model

    def check_direction(self, source_lang: str | None, target_lang: str | None) -> None:
        ours = (self.config.source_lang, self.config.target_lang)
        for side, asked, known in zip(("source", "target"), (source_lang, target_lang), ours, strict=True):
            if asked and known and primary(asked) != primary(known):
                direction = f"{ours[0] or 'its source'} to {ours[1] or 'its target'}"
                raise InputError(
                    f"the model translates {direction}, so the {side} language cannot be {asked}"
                )

    def text_of(self, tokens: Sequence[int]) -> str:
        """Raw text on one line."""
        return single_line(self.tokenizers.postprocess(self.tokenizers.target.decode(tokens)))

    def files(self) -> dict[str, bytes]:
        """The folder's files, but for the weights."""
        return {**self.tokenizers.files(), CONFIG: config_bytes(self.config.model_dump(mode="json"))}


def single_line(text: str) -> str:
    """With byte fallback a model can emit a line break."""
    return clean(text.replace("\r", " ").replace("\n", " "))


def read_description(folder: Path) -> tuple[TranslationConfig, TokenizerPair]:
    try:
        config = TranslationConfig.model_validate(read_config(folder))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}", folder / CONFIG) from None
    return config, TokenizerPair.load(folder, config.tokenizer)
