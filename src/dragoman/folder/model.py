"""Each kind of model that a folder can hold, with its network."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, Protocol, Self, TypeVar

import torch
from torch import Tensor

from dragoman import limits
from dragoman.config.schema import TASK_TITLES, TaskName
from dragoman.errors import InputError
from dragoman.folder.config import (
    Config,
    Described,
    Description,
    LanguageConfig,
    ParakeetConfig,
    SpeechConfig,
    TranslationConfig,
    Wav2Vec2Config,
    WhisperConfig,
    task_of_model,
)
from dragoman.folder.files import CONFIG, SHORTLIST, WEIGHTS, read_config
from dragoman.folder.shortlist import Shortlist, read_shortlists
from dragoman.folder.weights import Uninitialised, load_tensors
from dragoman.models.decoder import DecoderNetwork, LanguageNetwork
from dragoman.models.encoder_decoder import EncoderDecoder
from dragoman.models.parakeet import ParakeetNetwork
from dragoman.models.precision import lower
from dragoman.models.speech import ConformerNetwork, JointNetwork
from dragoman.models.wav2vec2 import Wav2Vec2Network
from dragoman.models.whisper import WhisperNetwork
from dragoman.nn.devices import usual_torch
from dragoman.nn.transformer import Source
from dragoman.tokenizers import TokenizerPair

_CPU = torch.device("cpu")
# By the section that each adds to its description.
_IMPORTED_RECOGNISERS: dict[str, type[SpeechConfig]] = {
    "whisper": WhisperConfig,
    "parakeet": ParakeetConfig,
    "wav2vec2": Wav2Vec2Config,
}


class Runnable(Protocol):
    """A network of ours, or another runtime's stand-in for one."""

    @property
    def device(self) -> torch.device: ...


Net = TypeVar("Net", bound=Runnable, covariant=True)


@dataclass(frozen=True)
class Model(Described[Config], Generic[Config, Net]):
    network: Net

    @property
    def decoder(self) -> DecoderNetwork | None:
        return self.network if isinstance(self.network, DecoderNetwork) else None

    def with_languages(self, source_lang: str | None, target_lang: str | None) -> Self:
        model = super().with_languages(source_lang, target_lang)
        if self.config.prompts and isinstance(self.network, DecoderNetwork):
            return replace(model, network=self.network.prompted(*model.prompts))
        return model


class StoredLanguageModel(Model[LanguageConfig, LanguageNetwork]):
    @classmethod
    def create(cls, config: LanguageConfig, tokenizers: TokenizerPair) -> Self:
        return cls(
            config,
            tokenizers,
            LanguageNetwork(config.model, tokenizers.target.size, bool(config.output_transform)),
        )


@dataclass(frozen=True)
class TranslationModel(Model[TranslationConfig, EncoderDecoder]):
    shortlists: tuple[Shortlist, ...] = ()  # for each direction, if it has them

    @classmethod
    def create(cls, config: TranslationConfig, tokenizers: TokenizerPair) -> Self:
        if config.model.tie_embeddings == "all" and not tokenizers.same_ids:
            raise InputError("model.tie_embeddings=all needs one vocabulary for both sides; use `output`")
        network = EncoderDecoder(config.model, tokenizers.source.size, tokenizers.target.size)
        return cls(config, tokenizers, network)

    @property
    def sentence_tokens(self) -> int:
        """A sentence of so many tokens, or more, is cut up."""
        return min(self.config.max_sentence_tokens, self.network.longest_source or limits.OUTPUT_TOKENS)

    @property
    def shortlist(self) -> Shortlist | None:
        """Of the direction that it is set to."""
        if len(self.shortlists) == 1:
            return self.shortlists[0]
        found = dict(zip(self.config.trained_directions, self.shortlists, strict=False))
        return found.get((self.config.source_lang, self.config.target_lang))

    def encode(self, tokens: Tensor, lengths: Tensor) -> Source:
        return self.network.encode(tokens, lengths, self.units_of(tokens))

    def units_of(self, source: Tensor) -> Tensor | None:
        """Each token's unit, if the encoder is causal."""
        if not self.config.streaming.enabled:
            return None
        return torch.from_numpy(self.source_units.numbers(source.numpy()))


class ConformerModel(Model[SpeechConfig, ConformerNetwork]):
    @classmethod
    def create(cls, config: SpeechConfig, tokenizers: TokenizerPair) -> Self:
        if config.features.fill_window:
            raise InputError("features.fill_window is for Whisper; a Conformer takes audio as it is")
        if config.ctc_of and not config.model.decoder_layers:
            raise InputError("a speech translator needs a decoder, so model.decoder_layers cannot be 0")
        kind = JointNetwork if config.model.decoder_layers else ConformerNetwork
        context_ms = config.streaming.context_ms if config.streaming.enabled else None
        network = kind(
            config.model, config.features, tokenizers.target.size, context_ms, tokenizers.source.size
        )
        return cls(config, tokenizers, network)


class WhisperModel(Model[WhisperConfig, WhisperNetwork]):
    @classmethod
    def create(cls, config: WhisperConfig, tokenizers: TokenizerPair) -> Self:
        _refuse_streaming(config, "Whisper")
        vocabulary, window = tokenizers.target.size, config.whisper.window_frames
        return cls(config, tokenizers, WhisperNetwork(config.model, config.features, vocabulary, window))


class ParakeetModel(Model[ParakeetConfig, ParakeetNetwork]):
    @classmethod
    def create(cls, config: ParakeetConfig, tokenizers: TokenizerPair) -> Self:
        _refuse_streaming(config, "Parakeet")
        network = ParakeetNetwork(
            config.model, config.features, tokenizers.target.size, **dict(config.parakeet)
        )
        return cls(config, tokenizers, network)


class Wav2Vec2Model(Model[Wav2Vec2Config, Wav2Vec2Network]):
    @classmethod
    def create(cls, config: Wav2Vec2Config, tokenizers: TokenizerPair) -> Self:
        _refuse_streaming(config, "wav2vec2")
        network = Wav2Vec2Network(
            config.model, config.features, tokenizers.target.size, **dict(config.wav2vec2)
        )
        return cls(config, tokenizers, network)


def _refuse_streaming(config: SpeechConfig, family: str) -> None:
    if config.streaming.enabled:
        raise InputError(f"{family} cannot be trained with --streaming; it can transcribe live as it is")


SpeechModel = ConformerModel | WhisperModel | ParakeetModel | Wav2Vec2Model
StoredModel = StoredLanguageModel | TranslationModel | SpeechModel


def create_model(config: Description, tokenizers: TokenizerPair) -> StoredModel:
    """With random weights."""
    match config:
        case TranslationConfig():
            return TranslationModel.create(config, tokenizers)
        case WhisperConfig():
            return WhisperModel.create(config, tokenizers)
        case ParakeetConfig():
            return ParakeetModel.create(config, tokenizers)
        case Wav2Vec2Config():
            return Wav2Vec2Model.create(config, tokenizers)
        case SpeechConfig():
            return ConformerModel.create(config, tokenizers)
    assert isinstance(config, LanguageConfig)
    return StoredLanguageModel.create(config, tokenizers)


def empty_model(config: Description, tokenizers: TokenizerPair) -> StoredModel:
    """For weights that are about to be loaded."""
    with torch.random.fork_rng(devices=[]), Uninitialised():
        return create_model(config, tokenizers)


def read_description(folder: Path, task: TaskName | None = None) -> tuple[Description, TokenizerPair]:
    """With `task`, a model for any other is refused."""
    found, values = task_of_model(folder), read_config(folder)
    if task not in (None, found):
        raise InputError(f"this model is for {TASK_TITLES[found]}, not for {TASK_TITLES[task]}", folder)
    if "export" in values:
        raise InputError("this model has been exported, which only decodes; give the original", folder)
    kinds: dict[TaskName, type[Description]] = {
        "translation": TranslationConfig,
        "speech": next((kind for key, kind in _IMPORTED_RECOGNISERS.items() if key in values), SpeechConfig),
        "language": LanguageConfig,
    }
    config = kinds[found].read(folder)
    return config, TokenizerPair.load(folder, config.tokenizer)


@usual_torch(gradients=True)
def load_model(
    folder: Path, task: TaskName | None = None, precision: str = "fp32", device: torch.device = _CPU
) -> StoredModel:
    """In any precision but fp32, it is for inference alone."""
    config, tokenizers = read_description(folder, task)
    weights, shape = folder / WEIGHTS, config.model
    layers = shape.decoder_layers + (0 if config.task == "language" else shape.encoder_layers)
    least = 4 * layers * shape.dim * (2 * shape.heads * shape.head_width + shape.ffn_dim)
    # Checked first, so that a wrong config cannot make us allocate without bound.
    if not weights.is_file() or weights.stat().st_size < least:
        raise InputError(f"missing, or too small for the model in {CONFIG}", weights)
    model = empty_model(config, tokenizers)
    load_tensors(lower(model.network, precision, device), weights)
    model.network.to(device).eval()
    if isinstance(model, TranslationModel) and (path := folder / SHORTLIST).exists():
        return replace(model, shortlists=read_shortlists(path, model))
    return model
