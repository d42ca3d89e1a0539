"""What a model folder's `config.json` says, whatever its task. Reading it needs no torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, Self, TypeVar

from pydantic import ValidationError

from dragoman.config.schema import Count, ModelConfig, Positive, Recipe, Section
from dragoman.config.tasks import TITLES, TaskName, dumped
from dragoman.data.languages import primary
from dragoman.data.lines import single_line
from dragoman.data.prompts import Prompts, Side
from dragoman.data.tokenizers import TokenizerPair
from dragoman.errors import InputError
from dragoman.models.folder import CONFIG, config_bytes, read_config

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

    def directed(
        self, source_lang: str | None, target_lang: str | None, tokenizers: TokenizerPair
    ) -> tuple[Self, Tokens, Tokens]:
        """With the languages settled; and the source's and the target's prompt for them."""
        self.check_direction(source_lang, target_lang)
        if not (prompts := self.prompts):
            return self, (), ()
        source, target = self.source_lang or source_lang, self.target_lang or target_lang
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
