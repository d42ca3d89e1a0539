"""Every recipe key, with its type and bounds. `docs/recipes.md` explains them.

A default here is the fallback. A task may choose a better one from the data, the budget and the device.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    model_validator,
)

from dragoman import limits

COLUMN_ROLES = ("source", "target", "audio", "text", "translation", "start", "end", "speaker", "id")


def _as_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a number is needed, not true or false")
    # A whole number may be written as 1e5.
    return float(value) if isinstance(value, str) and re.fullmatch(r"[\d.]+[eE]\+?\d+", value) else value


def _as_path(value: Any) -> str:
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or not path or "\0" in path:
        raise ValueError("the name of a file is needed")
    if re.search("[\ud800-\udfff]", path):
        raise ValueError("this name is not UTF-8; rename the file")
    return path


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) else value or []


def _as_numbers(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_columns(value: object) -> tuple[str, ...]:
    """`ROLE=NAME` items, from one, from a list of them, or from a mapping."""
    items = (
        [f"{role}={name}" for role, name in value.items()] if isinstance(value, Mapping) else _as_list(value)
    )
    columns: dict[str, str] = {}
    for item in items:
        role, _, name = (part.strip() for part in str(item).partition("="))
        role = role.lower()
        if role not in COLUMN_ROLES or not name:
            raise ValueError(f"it should be ROLE=NAME, where ROLE is one of {', '.join(COLUMN_ROLES)}")
        if columns.setdefault(role, name) != name:
            raise ValueError(f"{role} is given twice")
    return tuple(f"{role}={name}" for role, name in columns.items())


def _odd(value: int) -> int:
    if value % 2 == 0:
        raise ValueError("it should be odd")
    return value


Integer = Annotated[int, BeforeValidator(_as_number)]
Number = Annotated[float, BeforeValidator(_as_number)]
Count = Annotated[Integer, Field(ge=1)]
Positive = Annotated[Number, Field(gt=0)]
Amount = Annotated[Integer, Field(ge=0)]
Weight = Annotated[Number, Field(ge=0, le=100)]
Share = Annotated[Number, Field(ge=0, le=1)]
Decay = Annotated[Number, Field(ge=0, lt=1)]
Channels = Annotated[Count, Field(le=2048)]
WaitK = Annotated[Count, Field(le=limits.WAIT_K)]
ChunkMs = Annotated[Count, Field(le=limits.CHUNK_MS)]
File = Annotated[str, PlainValidator(_as_path)]
Files = Annotated[tuple[File, ...], BeforeValidator(_as_list)]
PositionScheme = Literal["rotary", "sinusoidal", "learned", "t5", "tupe", "tupe-r", "xl"]
Preset = Literal["tiny", "small", "base", "big"]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, serialize_by_alias=True)


class DataConfig(Section):
    source: Files = ()
    target: Files = ()
    pairs: Files = ()
    audio: Files = ()
    text: Files = ()
    dev_source: Files = ()
    dev_target: Files = ()
    dev_pairs: Files = ()
    dev_audio: Files = ()
    dev_text: Files = ()
    weights: Annotated[tuple[Positive, ...], BeforeValidator(_as_numbers)] = ()
    source_lang: str | None = None
    target_lang: str | None = None
    encoding: str | None = None
    column: Annotated[tuple[str, ...], BeforeValidator(_as_columns)] = ()
    max_length: Annotated[Count, Field(le=limits.OUTPUT_TOKENS)] = 256
    max_seconds: Annotated[Positive, Field(le=600)] = 40.0
    workers: Annotated[Amount, Field(le=256)] = 0

    @property
    def columns(self) -> dict[str, str]:
        """The name that the user has given for each role."""
        return dict(item.split("=", 1) for item in self.column)


class TokenizerConfig(Section):
    # `words` takes text that is already tokenised or split with @@; the others are SentencePiece models.
    type: Literal["bpe", "unigram", "characters", "words"] = "bpe"
    size: Annotated[Count, Field(le=limits.VOCABULARY)] | None = None
    shared: bool = True
    from_: File | None = Field(default=None, alias="from")
    target_from: File | None = None
    # With `words`: how raw text becomes like the training text, and back.
    bpe_codes: File | None = None
    moses: bool = False
    lowercase: bool = False
    truecase_model: File | None = None


class FeaturesConfig(Section):
    sample_rate: Annotated[Integer, Field(ge=4000, le=96_000)] = 16_000
    mels: Annotated[Count, Field(le=512)] = 80
    window_ms: Annotated[Number, Field(ge=1, le=200)] = 25.0
    hop_ms: Annotated[Number, Field(ge=1, le=100)] = 10.0
    # Whisper was trained on windows of 30 seconds, filled up with silence.
    fill_window: bool = False

    @property
    def window(self) -> int:
        return round(self.sample_rate * self.window_ms / 1000)

    @property
    def hop(self) -> int:
        return round(self.sample_rate * self.hop_ms / 1000)

    @property
    def frame_seconds(self) -> float:
        return self.hop / self.sample_rate

    def frames(self, samples: int) -> int:
        return max(1, -(-samples // self.hop))

    @model_validator(mode="after")
    def _windows_overlap(self) -> Self:
        if self.window < self.hop:
            raise ValueError("window_ms cannot be shorter than hop_ms")
        return self


class AugmentConfig(Section):
    speeds: Annotated[
        tuple[Annotated[Number, Field(ge=0.5, le=2)], ...], BeforeValidator(_as_numbers), Field(min_length=1)
    ] = (0.9, 1.0, 1.1)
    gain_db: Annotated[Number, Field(ge=0, le=60)] = 6.0
    time_warp: Amount = 5
    frequency_masks: Annotated[Amount, Field(le=100)] = 2
    frequency_mask_bins: Count = 15
    time_masks: Annotated[Amount, Field(le=100)] = 2
    time_mask_frames: Count = 12


class ModelConfig(Section):
    dim: Annotated[Count, Field(le=16_384)] = 512
    heads: Count = 8
    head_dim: Annotated[Count, Field(le=2048)] | None = None
    ffn_dim: Annotated[Count, Field(le=131_072)] = 2048
    encoder_layers: Annotated[Count, Field(le=256)] = 6
    decoder_layers: Annotated[Count, Field(le=256)] = 6
    positions: PositionScheme = "rotary"
    decoder_positions: PositionScheme | None = None
    cross_positions: bool = False
    max_positions: Annotated[Count, Field(ge=2, le=2 * limits.OUTPUT_TOKENS)] = 512
    rotary_base: Annotated[Number, Field(gt=1)] = 1000.0
    norm: Literal["pre", "post"] = "pre"
    rms_norm: bool = False
    norm_eps: Positive = 1e-5
    embedding_norm: bool = False
    qk_norm: bool = True
    scale_embeddings: bool = True
    scale_attention: bool = True
    scale_output: bool = False
    attention: Literal["fused", "plain"] = "fused"
    activation: Literal["relu", "gelu", "gelu-tanh", "swish"] = "relu"
    gated_ffn: bool = False
    bias: bool = False
    output_bias: bool = False
    tie_embeddings: Literal["all", "output", "none"] = "all"
    dropout: Share = 0.1
    attention_dropout: Share = 0.0
    activation_dropout: Share = 0.0
    token_dropout: Decay = 0.0
    conv_kernel: Annotated[Count, Field(le=255), AfterValidator(_odd)] = 31
    front_channels: tuple[Channels, Channels] = (64, 32)

    @property
    def head_width(self) -> int:
        return self.head_dim or self.dim // self.heads


class StreamingConfig(Section):
    enabled: bool = False
    # Each example draws one of these or, with `whole_share`, sees all of its source.
    wait_k: Annotated[tuple[WaitK, ...], BeforeValidator(_as_numbers), Field(min_length=1)] = (
        1, 1, 2, 3, 5, 7, 9,
    )  # fmt: skip
    chunk_ms: Annotated[tuple[ChunkMs, ...], BeforeValidator(_as_numbers), Field(min_length=1)] = (
        80, 160, 240, 320, 480, 640, 960,
    )  # fmt: skip
    whole_share: Share = 0.25
    warmup_share: Share = 0.0
    context_ms: ChunkMs = 2560


class LossConfig(Section):
    label_smoothing: Decay = 0.1
    ctc_weight: Annotated[Number, Field(gt=0, lt=1)] = 0.3


class OptimizerConfig(Section):
    name: Literal["muon", "adamw"] = "muon"
    lr: Annotated[Positive, Field(le=1e30)] = 0.01
    betas: tuple[Decay, Decay] = (0.9, 0.98)
    eps: Positive = 1e-9
    momentum: Decay = 0.95
    quick_muon: bool = False
    weight_decay: Annotated[Number, Field(ge=0)] = 0.0
    clip_norm: Annotated[Number, Field(ge=0)] = 1.0


class ScheduleConfig(Section):
    name: Literal["linear", "noam"] = "linear"
    warmup_steps: Amount = 100
    decay_share: Share = 0.7


class BatchConfig(Section):
    tokens: Count = 4096
    micro_tokens: Count = 8192
    seconds: Positive = 200.0
    micro_seconds: Positive = 200.0
    micro_examples: Count | None = None
    sort: Literal["global", "pool", "buckets", "none"] = "pool"
    pool_size: Count = 200_000


class BudgetConfig(Section):
    steps: Count | None = None
    epochs: Positive | None = None
    minutes: Positive | None = None

    @model_validator(mode="after")
    def _one_unit(self) -> Self:
        if sum(amount is not None for amount in (self.steps, self.epochs, self.minutes)) > 1:
            raise ValueError("give only one of steps, epochs and minutes")
        return self


class ValidationConfig(Section):
    every_steps: Count = 1000
    every_epochs: Positive | None = None
    metric: Literal["bleu", "wer", "cer", "loss", "accuracy"] = "bleu"
    beam: Annotated[Count, Field(le=limits.BEAM)] | None = None
    beam_every: Count = 1
    patience: Amount = 10
    max_examples: Count = 3000


class CheckpointConfig(Section):
    every_steps: Count = 1000
    keep: Annotated[Count, Field(ge=2)] = 2
    average: Count = 3
    average_of: Literal["last", "best"] = "last"


class LogConfig(Section):
    every_steps: Count = 50
    tensorboard: bool = False


class ComputeConfig(Section):
    tf32: bool = True
    compile: bool = False
    checkpoint_activations: bool = False


class GuardConfig(Section):
    enabled: bool = True
    max_rewinds: Amount = 8
    watch_every_steps: Count = 50


class SearchConfig(Section):
    beam: Annotated[Count, Field(le=limits.BEAM)] = 5
    length_penalty: Annotated[Number, Field(ge=-10, le=10)] = 1.0
    max_length: Annotated[Count, Field(le=limits.OUTPUT_TOKENS)] | None = None
    min_length: Annotated[Amount, Field(le=limits.OUTPUT_TOKENS)] = 0
    max_length_ratio: Annotated[Positive, Field(le=limits.OUTPUT_TOKENS)] = 2.0
    min_length_ratio: Annotated[Number, Field(ge=0, le=limits.OUTPUT_TOKENS)] = 0.0
    no_repeat_ngram: Annotated[Amount, Field(le=100)] = 0
    ctc_weight: Share = 0.4
    lm_weight: Weight = 0.1
    temperature: Annotated[Number, Field(ge=1e-3, le=1e3)] = 1.0

    def length_limit(self, size: int, slack: int) -> int:
        return min(limits.OUTPUT_TOKENS, self.max_length or int(self.max_length_ratio * size) + slack)


class Recipe(Section):
    preset: Preset | None = None
    seed: Annotated[Integer, Field(ge=0, lt=2**63)] = 1
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    init: File | None = None
    prime: bool = False
    freeze: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()
    data: DataConfig = DataConfig()
    tokenizer: TokenizerConfig = TokenizerConfig()
    features: FeaturesConfig = FeaturesConfig()
    augment: AugmentConfig = AugmentConfig()
    model: ModelConfig = ModelConfig()
    streaming: StreamingConfig = StreamingConfig()
    loss: LossConfig = LossConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    schedule: ScheduleConfig = ScheduleConfig()
    batch: BatchConfig = BatchConfig()
    budget: BudgetConfig = BudgetConfig()
    validation: ValidationConfig = ValidationConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    log: LogConfig = LogConfig()
    compute: ComputeConfig = ComputeConfig()
    guard: GuardConfig = GuardConfig()
    search: SearchConfig = SearchConfig()
