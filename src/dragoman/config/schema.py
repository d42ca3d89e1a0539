"""Every recipe key, with its type, its bounds and its traits. `docs/recipes.md` explains them.

A default here is the fallback. `tasks/defaults.py` may choose a better one for the run.
"""

from __future__ import annotations

import enum
import os
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    model_validator,
)
from pydantic.fields import FieldInfo

from dragoman import limits

TaskName = Literal["translation", "speech", "language"]
TASK_TITLES: dict[TaskName, str] = {
    "translation": "translation",
    "speech": "speech recognition",
    "language": "a language model",
}
COLUMN_ROLES = ("source", "target", "audio", "text", "translation", "start", "end", "speaker", "id")


class Trait(enum.Flag):
    """On a key, or on a whole section. A key that names no task is for all of them."""

    TRANSLATION = enum.auto()
    SPEECH = enum.auto()
    LANGUAGE = enum.auto()
    # It gives the weights, the optimiser's state or the position in the data their meaning, so it cannot
    # change once a run has started.
    FIXED = enum.auto()
    FREE = enum.auto()  # though its section is fixed
    PATH = enum.auto()
    MODEL = enum.auto()  # a path that may also be a Hugging Face id


TRANSLATION, SPEECH, LANGUAGE, FIXED, FREE, PATH, MODEL = Trait


def _as_number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("a number is needed, not true or false")
    # A whole number may be written as 1e5.
    return float(value) if isinstance(value, str) and re.fullmatch(r"[\d.]+[eE]\+?\d+", value) else value


def _as_path(value: object) -> str:
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or not path or "\0" in path:
        raise ValueError("the name of a file is needed")
    if re.search("[\ud800-\udfff]", path):
        raise ValueError("this name is not UTF-8; rename the file")
    return path


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) else value or []


def _as_numbers(value: object) -> object:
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
Files = Annotated[tuple[File, ...], BeforeValidator(_as_list), PATH]
Item = TypeVar("Item")
Choices = Annotated[tuple[Item, ...], BeforeValidator(_as_numbers), Field(min_length=1)]
PositionScheme = Literal["rotary", "sinusoidal", "learned", "t5", "tupe", "tupe-r", "xl", "none"]
Preset = Literal["tiny", "small", "base", "big"]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, serialize_by_alias=True)


class DataConfig(Section):
    source: Annotated[Files, TRANSLATION] = ()
    target: Annotated[Files, TRANSLATION] = ()
    pairs: Annotated[Files, TRANSLATION] = ()
    audio: Annotated[Files, SPEECH] = ()
    text: Annotated[Files, LANGUAGE] = ()
    dev_source: Annotated[Files, TRANSLATION] = ()
    dev_target: Annotated[Files, TRANSLATION] = ()
    dev_pairs: Annotated[Files, TRANSLATION] = ()
    dev_audio: Annotated[Files, SPEECH] = ()
    dev_text: Annotated[Files, LANGUAGE] = ()
    weights: Annotated[tuple[Positive, ...], BeforeValidator(_as_numbers), FIXED] = ()
    both_directions: Annotated[bool, FIXED | TRANSLATION] = False
    temperature: Annotated[Number, Field(ge=1), FIXED | TRANSLATION] = 2.0
    source_lang: str | None = None
    target_lang: str | None = None
    encoding: str | None = None
    column: Annotated[tuple[str, ...], BeforeValidator(_as_columns)] = ()
    max_length: Annotated[Count, Field(le=limits.OUTPUT_TOKENS), FIXED | TRANSLATION | LANGUAGE] = 256
    max_seconds: Annotated[Positive, Field(le=600), FIXED | SPEECH] = 40.0
    workers: Annotated[Amount, Field(le=256), SPEECH] = 0

    @property
    def columns(self) -> dict[str, str]:
        """The name that the user has given for each role."""
        return dict(item.split("=", 1) for item in self.column)


class TokenizerConfig(Section):
    # `words` takes text that is already tokenised or split with @@; the others are SentencePiece models.
    type: Literal["bpe", "unigram", "characters", "words"] = "bpe"
    size: Annotated[Count, Field(le=limits.VOCABULARY)] | None = None
    shared: Annotated[bool, TRANSLATION] = True
    from_: Annotated[File | None, MODEL] = Field(default=None, alias="from")
    target_from: Annotated[File | None, MODEL | TRANSLATION] = None
    # With `words`: how raw text becomes like the training text, and back.
    bpe_codes: Annotated[File | None, PATH | TRANSLATION] = None
    moses: Annotated[bool, TRANSLATION] = False
    lowercase: Annotated[bool, TRANSLATION] = False
    truecase_model: Annotated[File | None, PATH | TRANSLATION] = None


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
    speeds: Choices[Annotated[Number, Field(ge=0.5, le=2)]] = (0.9, 1.0, 1.1)
    gain_db: Annotated[Number, Field(ge=0, le=60)] = 6.0
    concatenation: Annotated[Number, Field(ge=0, le=1)] = 0.0
    time_warp: Amount = 5
    frequency_masks: Annotated[Amount, Field(le=100)] = 2
    frequency_mask_bins: Count = 15
    time_masks: Annotated[Amount, Field(le=100)] = 2
    time_mask_frames: Count = 12
    warmup_steps: Amount = 0


class ModelConfig(Section):
    dim: Annotated[Count, Field(le=16_384)] = 512
    heads: Count = 8
    head_dim: Annotated[Count, Field(le=2048)] | None = None
    ffn_dim: Annotated[Count, Field(le=131_072)] = 2048
    encoder_layers: Annotated[Count, Field(le=256), TRANSLATION | SPEECH] = 6
    decoder_layers: Annotated[Amount, Field(le=256)] = 6
    positions: PositionScheme = "rotary"
    decoder_positions: PositionScheme | None = None
    cross_positions: Annotated[bool, TRANSLATION | SPEECH] = False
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
    attention: Annotated[Literal["fused", "plain"], FREE] = "fused"
    activation: Literal["relu", "gelu", "gelu-tanh", "swish"] = "relu"
    gated_ffn: bool = False
    bias: bool = False
    output_bias: bool = False
    tie_embeddings: Literal["all", "output", "none"] = "all"
    dropout: Annotated[Share, FREE] = 0.1
    attention_dropout: Annotated[Share, FREE] = 0.0
    activation_dropout: Annotated[Share, FREE] = 0.0
    token_dropout: Annotated[Decay, FREE] = 0.0
    conv_kernel: Annotated[Count, Field(le=255), AfterValidator(_odd), SPEECH] = 31
    front_channels: Annotated[tuple[Channels, Channels], SPEECH] = (64, 32)

    @property
    def head_width(self) -> int:
        return self.head_dim or self.dim // self.heads


class StreamingConfig(Section):
    enabled: Annotated[bool, FIXED] = False
    # Each example draws one of these or, with `whole_share`, sees all of its source.
    wait_k: Annotated[Choices[WaitK], TRANSLATION] = (1, 1, 2, 3, 5, 7, 9)
    chunk_ms: Annotated[Choices[ChunkMs], SPEECH] = (80, 160, 240, 320, 480, 640, 960)
    whole_share: Share = 0.25
    warmup_share: Share = 0.0
    context_ms: Annotated[ChunkMs, FIXED | SPEECH] = 2560


class LossConfig(Section):
    label_smoothing: Decay = 0.1
    sampled_tokens: Annotated[Amount, TRANSLATION | LANGUAGE] = 0
    ctc_weight: Annotated[Number, Field(gt=0, lt=1), SPEECH] = 0.3
    prior_steps: Annotated[Amount, SPEECH] = 0


class OptimizerConfig(Section):
    name: Annotated[Literal["muon", "adamw"], FIXED] = "muon"
    lr: Annotated[Positive, Field(le=1e30)] = 0.01
    betas: tuple[Decay, Decay] = (0.9, 0.98)
    eps: Positive = 1e-9
    momentum: Decay = 0.95
    quick_muon: bool = False
    embedding_lr_share: Annotated[Positive, Field(le=1000)] = 1.0
    weight_decay: Annotated[Number, Field(ge=0)] = 0.0
    clip_norm: Annotated[Number, Field(ge=0)] = 1.0


class ScheduleConfig(Section):
    name: Literal["linear", "noam"] = "linear"
    warmup_steps: Amount = 100
    decay_share: Share = 0.7


class BatchConfig(Section):
    tokens: Annotated[Count, FIXED | TRANSLATION | LANGUAGE] = 4096
    micro_tokens: Annotated[Count, TRANSLATION | LANGUAGE] = 8192
    seconds: Annotated[Positive, FIXED | SPEECH] = 200.0
    micro_seconds: Annotated[Positive, SPEECH] = 200.0
    micro_examples: Count | None = None
    sort: Annotated[Literal["global", "pool", "buckets", "longest", "none"], FIXED] = "pool"
    pool_size: Annotated[Count, FIXED] = 200_000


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
    metric: Literal["bleu", "chrf", "wer", "cer", "loss", "accuracy"] = "bleu"
    beam: Annotated[Annotated[Count, Field(le=limits.BEAM)] | None, SPEECH] = None
    beam_every: Annotated[Count, SPEECH] = 1
    patience: Amount = 10
    max_examples: Annotated[Count, FIXED] = 3000
    tuning_tokens: Annotated[Amount, TRANSLATION] = 0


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
    ctc_weight: Annotated[Share, SPEECH] = 0.4
    lm_weight: Weight = 0.1
    temperature: Annotated[Number, Field(ge=1e-3, le=1e3)] = 1.0
    protect: Annotated[bool, TRANSLATION] = True
    copy_unknown: Annotated[bool, TRANSLATION] = False

    def changed(self, settings: Mapping[str, object]) -> Self:
        return self.model_validate(self.model_dump() | dict(settings))

    def length_limit(self, size: int, slack: int) -> int:
        return min(limits.OUTPUT_TOKENS, self.max_length or int(self.max_length_ratio * size) + slack)


class Recipe(Section):
    preset: Annotated[Preset | None, FIXED] = None
    seed: Annotated[Integer, Field(ge=0, lt=2**63), FIXED] = 1
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    init: Annotated[File | None, FIXED | MODEL] = None
    prime: Annotated[bool, FIXED | TRANSLATION] = False
    freeze: Annotated[tuple[str, ...], BeforeValidator(_as_list), FIXED] = ()
    data: DataConfig = DataConfig()
    tokenizer: Annotated[TokenizerConfig, FIXED] = TokenizerConfig()
    features: Annotated[FeaturesConfig, FIXED | SPEECH] = FeaturesConfig()
    augment: Annotated[AugmentConfig, SPEECH] = AugmentConfig()
    model: Annotated[ModelConfig, FIXED] = ModelConfig()
    streaming: Annotated[StreamingConfig, TRANSLATION | SPEECH] = StreamingConfig()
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
    search: Annotated[SearchConfig, TRANSLATION | SPEECH] = SearchConfig()


class Key(NamedTuple):
    """What the schema says of a dotted key."""

    fixed: bool
    tasks: frozenset[TaskName]
    is_path: bool
    is_model: bool

    @classmethod
    def of(cls, *fields: FieldInfo) -> Key:
        """From the key's field, and its section's if it has one."""
        traits, tasks = Trait(0), frozenset(TASK_TITLES)
        for trait in (each for field in fields for each in field.metadata if isinstance(each, Trait)):
            traits |= trait
            tasks &= {task for task in TASK_TITLES if Trait[task.upper()] in trait} or tasks
        return cls(
            FIXED in traits and FREE not in traits, tasks, bool(traits & (PATH | MODEL)), MODEL in traits
        )


def _keys() -> Iterator[tuple[str, Key]]:
    for name, field in Recipe.model_fields.items():
        if isinstance(field.default, Section):
            for key, inner in type(field.default).model_fields.items():
                yield f"{name}.{inner.alias or key}", Key.of(field, inner)
        else:
            yield name, Key.of(field)


KEYS = dict(_keys())
