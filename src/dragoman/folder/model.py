"""A model with all that its folder holds, whatever its task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import torch
from torch import Tensor

from dragoman import limits
from dragoman.config.tasks import TaskName
from dragoman.errors import InputError
from dragoman.folder.config import (
    Config,
    Described,
    Description,
    LanguageConfig,
    SpeechConfig,
    TranslationConfig,
)
from dragoman.folder.files import CONFIG, WEIGHTS
from dragoman.folder.weights import Uninitialised, load_tensors, weights_of
from dragoman.models.decoder import DecoderNetwork, LanguageNetwork
from dragoman.models.encoder_decoder import EncoderDecoder
from dragoman.models.speech import RecognitionNetwork, SpeechNetwork
from dragoman.models.whisper import WhisperNetwork
from dragoman.nn.transformer import Source
from dragoman.text.languages import primary, written_without_spaces
from dragoman.text.units import UnitTable
from dragoman.tokenizers import TokenizerPair, unit_table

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

    def with_languages(self, source_lang: str | None, target_lang: str | None) -> Self:
        """The same weights, set to these languages. Those left out are the model's own."""
        config, source, target = self.config.with_languages(source_lang, target_lang, self.tokenizers)
        if config is self.config:
            return self
        return replace(self, config=config, network=self.network.prompted(source, target))

    def files(self) -> dict[str, bytes]:
        """The folder's files, but for the weights."""
        return {**self.tokenizers.files(), CONFIG: self.config.to_bytes()}


class StoredLanguageModel(StoredModel[LanguageConfig, LanguageNetwork]):
    task = "language"
    config_type = LanguageConfig

    @staticmethod
    def build(config: LanguageConfig, tokenizers: TokenizerPair) -> LanguageNetwork:
        return LanguageNetwork(config.model, tokenizers.target.size)


_USUAL_K = 3


class TranslationModel(StoredModel[TranslationConfig, EncoderDecoder]):
    task = "translation"
    config_type = TranslationConfig

    @staticmethod
    def build(config: TranslationConfig, tokenizers: TokenizerPair) -> EncoderDecoder:
        if config.model.tie_embeddings == "all" and not tokenizers.same_ids:
            raise InputError("model.tie_embeddings=all needs one vocabulary for both sides; use `output`")
        return EncoderDecoder(config.model, tokenizers.source.size, tokenizers.target.size)

    @property
    def usual_k(self) -> int:
        """Of those that the model was trained with, the nearest to a good balance of quality and delay."""
        return min(self.config.streaming.wait_k, key=lambda k: abs(k - _USUAL_K))

    @property
    def source_units(self) -> UnitTable:
        return unit_table(self.tokenizers.source)

    @property
    def sentence_tokens(self) -> int:
        """A sentence of so many tokens, or more, is cut up."""
        return min(self.config.max_sentence_tokens, self.network.longest_source or limits.OUTPUT_TOKENS)

    def encode(self, tokens: Tensor, lengths: Tensor) -> Source:
        return self.network.encode(tokens, lengths, self.units_of(tokens))

    def units_of(self, source: Tensor) -> Tensor | None:
        if not self.config.streaming.enabled:
            return None
        return torch.from_numpy(self.source_units.numbers(source.numpy()))


class SpeechModel(StoredModel[SpeechConfig, SpeechNetwork]):
    task = "speech"
    config_type = SpeechConfig

    @staticmethod
    def build(config: SpeechConfig, tokenizers: TokenizerPair) -> SpeechNetwork:
        shape = (config.model, config.features, tokenizers.target.size)
        if not config.whisper:
            if config.features.fill_window:
                raise InputError("features.fill_window is for Whisper; a Conformer takes audio as it is")
            return RecognitionNetwork(
                *shape, config.streaming.context_ms if config.streaming.enabled else None
            )
        if config.streaming.enabled:
            raise InputError(
                "Whisper cannot be trained with --streaming; it streams by local agreement as it is"
            )
        return WhisperNetwork(*shape, config.whisper.window_frames)

    @property
    def conformer(self) -> RecognitionNetwork:
        """Or an exported one, which has the methods that CTC decoding needs."""
        assert not self.config.whisper
        return cast(RecognitionNetwork, self.network)

    @property
    def frame_samples(self) -> int:
        """In one frame of the encoder's output."""
        return round(self.network.frame_seconds * self.config.features.sample_rate)

    @property
    def banned_ids(self) -> tuple[int, ...]:
        return super().banned_ids + (self.config.whisper.suppressed if self.config.whisper else ())

    @property
    def language_tags(self) -> dict[str, str]:
        return self.config.prompts.source_languages if self.config.prompts else {}

    @property
    def detects_language(self) -> bool:
        return bool(self.language_tags) and not self.config.source_lang

    def text_of(self, tokens: Sequence[int]) -> str:
        """With single spaces, as in training."""
        return " ".join(super().text_of(tokens).split())

    def with_languages(self, source_lang: str | None, target_lang: str | None) -> Self:
        """Whisper writes what is spoken, or translates it into English. With no language, it detects one."""
        config, prompts = self.config, self.config.prompts
        if not (prompts and self.language_tags):
            return super().with_languages(source_lang, target_lang)
        config.check_direction(source_lang, target_lang)
        spoken, written = config.source_lang or source_lang, config.target_lang or target_lang
        if written and primary(written) not in ("en", primary(spoken or "")):
            advice = "" if spoken else f"; if the speech is in {written}, give it as --source-lang"
            raise InputError(
                f"Whisper translates only into English, so the target cannot be {written}{advice}"
            )
        spoken = spoken and prompts.choose("source", spoken)
        translates = written and primary(written) != primary(spoken or "")
        # Where the language is still to be detected, any tag holds its place.
        tag = spoken or next(iter(self.language_tags))
        text = prompts.target.replace("{task}", "translate" if translates else "transcribe")
        prompt = prompts.model_copy(update={"target": text}).tokens(
            "target", tag, None, self.tokenizers.target
        )
        update = {"source_lang": spoken, "target_lang": written}
        spaced = config.spaces_between_words and not written_without_spaces(written or spoken)
        config = config.model_copy(update=update | {"spaces_between_words": spaced})
        return type(self)(config, self.tokenizers, self.network.prompted((), prompt))
