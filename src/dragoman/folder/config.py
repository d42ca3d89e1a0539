"""What a model folder's `config.json` says, whatever its task. Reading it needs no torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import Field, ValidationError, model_validator

from dragoman import limits
from dragoman.config.schema import (
    Amount,
    Count,
    FeaturesConfig,
    ModelConfig,
    Positive,
    Recipe,
    SearchConfig,
    Section,
    StreamingConfig,
)
from dragoman.config.tasks import TITLES, TaskName, dumped
from dragoman.errors import InputError
from dragoman.folder.files import CONFIG, config_bytes, read_config
from dragoman.text.languages import primary, written_without_spaces
from dragoman.text.lines import single_line
from dragoman.tokenizers import TokenizerPair
from dragoman.tokenizers.prompts import Prompts, Side

Tokens = tuple[int, ...]


class Pretrained(Section):
    """Of an imported model, and of all that are fine-tuned from it."""

    family: str
    rate: Positive  # AdamW's, for fine-tuning


class Export(Section):
    format: Literal["ctranslate2", "onnx"]
    int8: bool
    # The most positions of the encoder and the decoder, where they have a table.
    positions: tuple[Count | None, Count | None] = (None, None)


class Description(Section):
    """Each task adds to it."""

    task: TaskName
    source_lang: str | None
    target_lang: str | None
    model: ModelConfig
    tokenizer: dict[str, Any]
    pretrained: Pretrained | None = None
    prompts: Prompts | None = None
    export: Export | None = None

    @classmethod
    def of(cls, recipe: Recipe, **facts: Any) -> Self:
        """The recipe's part of the description, with what was found in the data."""
        kept = ("model", "features", "streaming", "search")
        sections = {key: getattr(recipe, key) for key in kept if key in cls.model_fields}
        languages = {"source_lang": recipe.data.source_lang, "target_lang": recipe.data.target_lang}
        return cls.model_validate({**facts, **sections, **languages})

    @classmethod
    def read(cls, folder: Path) -> Self:
        if (task := task_of_model(folder)) != (wanted := cls.model_fields["task"].default):
            raise InputError(f"this model is for {TITLES[task]}, not for {TITLES[wanted]}", folder)
        values = read_config(folder)
        if "export" in values:
            raise InputError("this model has been exported, which only decodes; give the original", folder)
        return cls.checked(values, folder / CONFIG)

    @classmethod
    def read_exported(cls, folder: Path) -> Self:
        """The file also holds the keys of the format's own runtime."""
        values = {key: value for key, value in read_config(folder).items() if key in cls.model_fields}
        return cls.checked(values, folder / CONFIG)

    @classmethod
    def checked(cls, values: dict[str, Any], file: Path) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}", file) from None

    def to_bytes(self, **more: Any) -> bytes:
        values = self.model_dump(mode="json")
        optional = {name for name, field in type(self).model_fields.items() if field.default is None}
        values = {key: value for key, value in values.items() if value is not None or key not in optional}
        return config_bytes(dumped(values, self.task) | {"tokenizer": self.tokenizer} | more)

    def languages(self, side: Side) -> list[str | None]:
        """Those that a request may name."""
        fixed = self.source_lang if side == "source" else self.target_lang
        listed = self.prompts.languages(side) if self.prompts and not fixed else {}
        return [*listed] or [fixed]

    def with_languages(
        self, source_lang: str | None, target_lang: str | None, tokenizers: TokenizerPair
    ) -> tuple[Self, Tokens, Tokens]:
        """With the languages settled; and the source's and the target's prompt for them."""
        self.check_direction(source_lang, target_lang)
        if not (prompts := self.prompts):
            return self, (), ()
        source, target = self.source_lang or source_lang, self.target_lang or target_lang
        if prompts.open_ended and not prompts.source_languages:
            if bool(source) != bool(target):
                raise InputError("give this model both --source-lang and --target-lang, or neither")
            if not source:
                return self, (), ()
            prompts = prompts.add_languages(source, target)
        source = prompts.choose("source", source) if prompts.source_languages else source
        target = prompts.choose("target", target) if prompts.target_languages else target
        return (
            self.model_copy(update={"source_lang": source, "target_lang": target}),
            prompts.tokens("source", source, target, tokenizers.source),
            prompts.tokens("target", source, target, tokenizers.target),
        )

    def check_direction(self, source_lang: str | None, target_lang: str | None) -> None:
        ours = (self.source_lang, self.target_lang)
        for side, asked, known in zip(("source", "target"), (source_lang, target_lang), ours, strict=True):
            if not isinstance(asked, str | None):
                raise InputError(f"the {side} language is a code such as en, not {asked!r}")
            if asked and known and primary(asked) != primary(known):
                direction = f"{ours[0] or 'its source'} to {ours[1] or 'its target'}"
                verb = "translates" if self.task == "translation" else "goes from"
                raise InputError(f"the model {verb} {direction}, so the {side} language cannot be {asked}")


Config = TypeVar("Config", bound=Description)


@dataclass(frozen=True)
class Described(Generic[Config]):
    """A model, less its network."""

    config: Config
    tokenizers: TokenizerPair

    def text_of(self, tokens: Sequence[int]) -> str:
        """Raw text on one line."""
        return single_line(self.tokenizers.postprocess(self.tokenizers.target.decode(tokens)))


def task_of_model(folder: Path) -> TaskName:
    task = read_config(folder).get("task")
    if not isinstance(task, str) or task not in TITLES:
        raise InputError(f"the task {task!r} is unknown to this release; upgrade Dragoman", folder / CONFIG)
    return task


class TranslationConfig(Description):
    task: TaskName = "translation"
    streaming: StreamingConfig = StreamingConfig()
    search: SearchConfig
    # A longer sentence, or line of several, is translated in pieces: the model has seen none like it.
    max_sentence_tokens: Count
    max_passage_tokens: Count

    @property
    def space(self) -> str:
        """Between translated sentences."""
        return "" if written_without_spaces(self.target_lang) else " "


class WhisperConfig(Section):
    window_frames: Annotated[Count, Field(le=2 * limits.OUTPUT_TOKENS)]  # of the encoder's output
    alignment_heads: Annotated[tuple[tuple[Amount, Amount], ...], Field(min_length=1)]  # layer and head
    # Token ids.
    no_speech_id: Amount
    suppressed: tuple[Amount, ...] = ()
    never_first: tuple[Amount, ...] = ()


class SpeechConfig(Description):
    task: TaskName = "speech"
    features: FeaturesConfig
    streaming: StreamingConfig = StreamingConfig()
    search: SearchConfig
    # A recording longer than any in training is cut into pieces of a length that was common there.
    whole_seconds: Positive
    piece_seconds: Positive
    spaces_between_words: bool
    whisper: WhisperConfig | None = None

    @model_validator(mode="after")
    def _heads_exist(self) -> Self:
        for layer, head in self.whisper.alignment_heads if self.whisper else ():
            if layer >= self.model.decoder_layers or head >= self.model.heads:
                raise ValueError(f"the alignment head {head} of layer {layer} is not in the model")
        return self


class LanguageConfig(Description):
    task: TaskName = "language"
