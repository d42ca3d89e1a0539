"""What a model folder's `config.json` says, for each kind of model. Reading it needs no torch."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import Field, ValidationError, model_validator

from dragoman import limits
from dragoman.config.schema import (
    TASK_TITLES,
    Amount,
    Channels,
    Count,
    FeaturesConfig,
    ModelConfig,
    Number,
    Positive,
    Recipe,
    SearchConfig,
    Section,
    Share,
    StreamingConfig,
    TaskName,
)
from dragoman.config.settings import pruned
from dragoman.errors import InputError
from dragoman.folder.files import CONFIG, read_config
from dragoman.storage import json_bytes
from dragoman.text.languages import Languages, broader, described, differ, nearest, same_language
from dragoman.text.lines import single_line
from dragoman.text.scripts import written_without_spaces
from dragoman.text.units import UnitTable
from dragoman.tokenizers import TokenizerPair, unit_table
from dragoman.tokenizers.lexicon import Lexicon
from dragoman.tokenizers.prompts import Prompts, Side

# The tokens that come first in the source, and in the target.
PromptTokens = tuple[tuple[int, ...], tuple[int, ...]]

Kernel = Annotated[Count, Field(le=1024)]

# Tokens that a translation may have beyond its ratio to the source's length.
LENGTH_SLACK = 10
# A piece of a long recording leaves this much of Whisper's window for its margins.
WINDOW_MARGIN_SECONDS = 0.5
_USUAL_K = 3
_WHISPER_SECONDS = 30
# A model that has heard recordings from everywhere needs help only with the faintest.
PRETRAINED_LEVELS = (-40.0, 0.0)


class Pretrained(Section):
    """Of an imported model, and of all that are fine-tuned from it."""

    family: str
    rate: Positive  # AdamW's learning rate, for fine-tuning


class Export(Section):
    format: Literal["ctranslate2", "onnx"]
    int8: bool
    # The most positions of the encoder and the decoder, where they have a table.
    positions: tuple[Count | None, Count | None] = (None, None)


class Description(Section):
    """Each kind of model adds to it."""

    task: TaskName
    source_lang: str | None
    target_lang: str | None
    model: ModelConfig
    tokenizer: dict[str, Any]
    pretrained: Pretrained | None = None
    prompts: Prompts | None = None
    export: Export | None = None

    @classmethod
    def of(cls, recipe: Recipe, **facts: object) -> Self:
        """The recipe's part of the description, with what was found in the data."""
        kept = ("model", "features", "streaming", "search")
        sections = {key: getattr(recipe, key) for key in kept if key in cls.model_fields}
        languages = {"source_lang": recipe.data.source_lang, "target_lang": recipe.data.target_lang}
        if isinstance(directions := facts.get("directions"), Sequence):
            shared = (side[0] if len(set(side)) == 1 else None for side in zip(*directions, strict=True))
            languages = dict(zip(languages, shared, strict=True))
        return cls.model_validate({**facts, **sections, **languages})

    @classmethod
    def read(cls, folder: Path) -> Self:
        values = read_config(folder)
        if "export" in values:
            # The file also holds the keys of the format's own runtime.
            values = {key: value for key, value in values.items() if key in cls.model_fields}
        return cls.checked(values, folder / CONFIG)

    @classmethod
    def checked(cls, values: Mapping[str, object], file: Path) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}", file) from None

    def to_bytes(self, **more: object) -> bytes:
        values = self.model_dump(mode="json")
        optional = {name for name, each in type(self).model_fields.items() if each.default is None}
        values = {key: value for key, value in values.items() if value is not None or key not in optional}
        values = pruned(values, self.task) | {"tokenizer": self.tokenizer} | more
        return json_bytes({"format_version": self.format_version, **values})

    @property
    def format_version(self) -> int:
        """The oldest that can hold this model."""
        return 1

    @property
    def trained_directions(self) -> Sequence[Languages]:
        return [(self.source_lang, self.target_lang)]

    @property
    def suppressed_ids(self) -> tuple[int, ...]:
        """Ordinary tokens that the model is not to write."""
        return ()

    def languages(self, side: Side) -> list[str | None]:
        """Those that a request may name."""
        fixed = self.source_lang if side == "source" else self.target_lang
        listed = self.prompts.languages(side) if self.prompts and not fixed else {}
        return [*listed] or [fixed]

    def with_languages(
        self, source_lang: str | None, target_lang: str | None, tokenizers: TokenizerPair
    ) -> tuple[Self, PromptTokens]:
        """Those left out are the model's own."""
        self.check_direction(source_lang, target_lang)
        if not (prompts := self.prompts):
            return self, ((), ())
        source, target = self.source_lang or source_lang, self.target_lang or target_lang
        if prompts.open_ended and not prompts.source_languages:
            if bool(source) != bool(target):
                raise InputError("give this model both --source-lang and --target-lang, or neither")
            if not source:
                return self, ((), ())
            prompts = prompts.add_languages(source, target)
        source = prompts.choose("source", source) if prompts.source_languages else source
        target = prompts.choose("target", target) if prompts.target_languages else target
        return self.model_copy(update={"source_lang": source, "target_lang": target}), (
            prompts.tokens("source", source, target, tokenizers.source),
            prompts.tokens("target", source, target, tokenizers.target),
        )

    def check_direction(self, source_lang: str | None, target_lang: str | None) -> None:
        ours = (self.source_lang, self.target_lang)
        for side, asked, known in zip(("source", "target"), (source_lang, target_lang), ours, strict=True):
            if not isinstance(asked, str | None):
                raise InputError(f"the {side} language is a code such as en, not {asked!r}")
            if asked and known and not same_language(asked, known):
                direction = f"{ours[0] or 'its source'} to {ours[1] or 'its target'}"
                verb = "translates" if self.task == "translation" else "goes from"
                raise InputError(f"the model {verb} {direction}, so the {side} language cannot be {asked}")

    def tidied(self, text: str) -> str:
        """Output as the user gets it."""
        return single_line(text)


class LanguageConfig(Description):
    task: TaskName = "language"
    # As in SpeechBrain's: a projection between two norms comes before the output layer.
    output_transform: Literal[True] | None = None

    @property
    def format_version(self) -> int:
        return 2 if self.output_transform else 1


class TranslationConfig(Description):
    task: TaskName = "translation"
    streaming: StreamingConfig = StreamingConfig()
    search: SearchConfig
    # A longer sentence, or line of several, is translated in pieces: the model has seen none like it.
    max_sentence_tokens: Count
    max_passage_tokens: Count
    # Of a model that was trained on several. Its source or target language is one that all of them share.
    directions: Annotated[tuple[tuple[str, str], ...], Field(min_length=1)] | None = None
    # For each of those, the settings in which its search differs from `search`.
    searches: tuple[dict[str, bool | int | float], ...] | None = None

    @model_validator(mode="after")
    def _searches_fit(self) -> Self:
        if self.searches is not None and len(self.searches) != len(self.directions or ()):
            raise ValueError("there must be one of `searches` for each of `directions`")
        for settings in self.searches or ():
            self.search.changed(settings)
        return self

    @property
    def format_version(self) -> int:
        return 2

    def with_searches(self, searches: Sequence[dict[str, float]]) -> Self:
        """With these settings for each trained direction."""
        if self.directions:
            return self.model_copy(update={"searches": tuple(searches) if any(searches) else None})
        return self.model_copy(update={"search": self.search.changed(*searches)})

    def with_languages(
        self, source_lang: str | None, target_lang: str | None, tokenizers: TokenizerPair
    ) -> tuple[Self, PromptTokens]:
        if not self.directions:
            return super().with_languages(source_lang, target_lang, tokenizers)
        self.check_direction(source_lang, target_lang)
        fitting, asked = self.directions, (self.source_lang or source_lang, self.target_lang or target_lang)
        for side, language in enumerate(asked):
            found = language and nearest(language, [each[side] for each in fitting])
            fitting = tuple(each for each in fitting if not language or each[side] == found)
        if not fitting:
            wanted = " ".join(
                f"{word} {each}" for word, each in zip(("from", "to"), asked, strict=True) if each
            )
            raise InputError(f"this model does not translate {wanted}; it has {described(*self.directions)}")
        if len(fitting) > 1:
            flag = "target" if len({target for _, target in fitting}) > 1 else "source"
            raise InputError(f"give --{flag}-lang; this model has {described(*self.directions)}")
        ((source, target),) = fitting
        own = self.searches[self.directions.index((source, target))] if self.searches else {}
        update = {"source_lang": source, "target_lang": target, "search": self.search.changed(own)}
        chosen = self.model_copy(update=update)
        return chosen, Description.with_languages(chosen, None, None, tokenizers)[1]

    @property
    def trained_directions(self) -> Sequence[Languages]:
        return self.directions or super().trained_directions

    @property
    def space(self) -> str:
        """Between translated sentences."""
        return "" if written_without_spaces(self.target_lang) else " "

    @property
    def usual_k(self) -> int:
        """Of those that the model was trained with, the nearest to a good balance of quality and delay."""
        return min(self.streaming.wait_k, key=lambda k: abs(k - _USUAL_K))


class SpeechConfig(Description):
    has_ctc: ClassVar[bool] = True

    task: TaskName = "speech"
    features: FeaturesConfig
    streaming: StreamingConfig = StreamingConfig()
    search: SearchConfig
    # A recording longer than any in training is cut into pieces of a length that was common there.
    whole_seconds: Positive
    piece_seconds: Positive
    spaces_between_words: bool
    # The range in its training audio, in dBFS. False if the voice detector does not take that for speech.
    speech_levels: tuple[Number, Number] | Literal[False] | None = None
    # Only a speech translator has this. Its CTC layer writes with the source tokenizer.
    ctc_of: Literal["transcript", "translation"] | None = None

    @property
    def format_version(self) -> int:
        return 1 if self.speech_levels is None and not self.ctc_of else 2

    @property
    def translates(self) -> bool:
        return differ(self.source_lang, self.target_lang)

    @property
    def familiar_levels(self) -> tuple[float, float] | None:
        """None if it is not known to have learned speech. It then goes without the voice detector."""
        return self.speech_levels or None

    @property
    def subsampling(self) -> int:
        """How many frames of features make one of the encoder's."""
        return 4

    @property
    def space(self) -> str:
        return " " if self.spaces_between_words else ""

    @property
    def transcript_space(self) -> str:
        """In what the CTC layer writes."""
        if self.ctc_of != "transcript":
            return self.space
        return "" if written_without_spaces(self.source_lang) else " "

    @property
    def language_tags(self) -> dict[str, str]:
        return self.prompts.source_languages if self.prompts else {}

    def tidied(self, text: str) -> str:
        """With single spaces, as in training."""
        return " ".join(single_line(text).split())

    def for_tuning(self, tokens: Collection[int]) -> Self:
        """To be trained on transcripts with these tokens."""
        return self


class ParakeetSettings(Section):
    subsampling: Literal[2, 4, 8, 16]
    fft_size: Annotated[Count, Field(le=2**15)]
    preemphasis: Share


class ParakeetConfig(SpeechConfig):
    parakeet: ParakeetSettings

    @model_validator(mode="after")
    def _window_fits(self) -> Self:
        if self.features.window > self.parakeet.fft_size:
            raise ValueError("the window cannot be longer than fft_size")
        return self

    @property
    def format_version(self) -> int:
        return 2

    @property
    def subsampling(self) -> int:
        return self.parakeet.subsampling


class Wav2Vec2Settings(Section):
    # Channels, kernel and stride.
    convolutions: Annotated[tuple[tuple[Channels, Kernel, Kernel], ...], Field(min_length=1, max_length=16)]
    norms_layers: bool  # or else only the first, over time
    norms_samples: bool
    position_groups: Count
    position_kernel: Kernel
    adapter_dim: Channels | None


class Wav2Vec2Config(SpeechConfig):
    wav2vec2: Wav2Vec2Settings
    # It was published without a CTC layer, and has not been tuned.
    headless: Literal[True] | None = None

    @model_validator(mode="after")
    def _groups_fit(self) -> Self:
        if self.model.dim % self.wav2vec2.position_groups:
            raise ValueError("model.dim must be a multiple of position_groups")
        return self

    @property
    def format_version(self) -> int:
        return 2

    @property
    def subsampling(self) -> int:
        return 1

    def for_tuning(self, tokens: Collection[int]) -> Self:
        return self.model_copy(update={"headless": None})


class WhisperSettings(Section):
    window_frames: Annotated[Count, Field(le=2 * limits.OUTPUT_TOKENS)]  # of the encoder's output
    alignment_heads: Annotated[tuple[tuple[Amount, Amount], ...], Field(min_length=1)]  # layer and head
    # Token ids.
    no_speech_id: Amount
    suppressed: tuple[Amount, ...] = ()
    never_first: tuple[Amount, ...] = ()


class WhisperConfig(SpeechConfig):
    has_ctc: ClassVar[bool] = False

    whisper: WhisperSettings
    # What a tuned model was published with. A request may name others.
    usual_languages: Languages | None = None

    @model_validator(mode="after")
    def _heads_exist(self) -> Self:
        for layer, head in self.whisper.alignment_heads:
            if layer >= self.model.decoder_layers or head >= self.model.heads:
                raise ValueError(f"the alignment head {head} of layer {layer} is not in the model")
        return self

    @property
    def format_version(self) -> int:
        return 2 if self.usual_languages else super().format_version

    @property
    def familiar_levels(self) -> tuple[float, float] | None:
        """Every Whisper with the published window has learned speech, whichever release imported it."""
        seconds = self.whisper.window_frames * self.subsampling * self.features.frame_seconds
        is_published = self.speech_levels is None and round(seconds) == _WHISPER_SECONDS
        return PRETRAINED_LEVELS if is_published else super().familiar_levels

    @property
    def subsampling(self) -> int:
        return 2

    @property
    def suppressed_ids(self) -> tuple[int, ...]:
        return self.whisper.suppressed

    def for_tuning(self, tokens: Collection[int]) -> Self:
        suppressed = tuple(token for token in self.whisper.suppressed if token not in tokens)
        whisper = self.whisper.model_copy(update={"suppressed": suppressed})
        return self.model_copy(update={"whisper": whisper, "usual_languages": None})

    def with_languages(
        self, source_lang: str | None, target_lang: str | None, tokenizers: TokenizerPair
    ) -> tuple[Self, PromptTokens]:
        """Whisper writes what is spoken, or translates it into English. With no language, it detects one."""
        if not (self.prompts and self.language_tags):
            return super().with_languages(source_lang, target_lang, tokenizers)
        self.check_direction(source_lang, target_lang)
        spoken, written = self.source_lang or source_lang, self.target_lang or target_lang
        if self.usual_languages:
            spoken, written = spoken or self.usual_languages[0], written or self.usual_languages[1]
        if written and broader(written) not in ("en", broader(spoken or "")):
            advice = "" if spoken else f"; if the speech is in {written}, give it as --source-lang"
            raise InputError(
                f"Whisper translates only into English, so the target cannot be {written}{advice}"
            )
        spoken = spoken and self.prompts.choose("source", spoken)
        task = "translate" if written and broader(written) != broader(spoken or "") else "transcribe"
        prompts = self.prompts.model_copy(update={"target": self.prompts.target.replace("{task}", task)})
        # Where the language is still to be detected, any tag holds its place.
        prompt = prompts.tokens("target", spoken or next(iter(self.language_tags)), None, tokenizers.target)
        spaced = self.spaces_between_words and not written_without_spaces(written or spoken)
        update = {"source_lang": spoken, "target_lang": written, "spaces_between_words": spaced}
        return self.model_copy(update=update), ((), prompt)


Config = TypeVar("Config", bound=Description, covariant=True)


@dataclass(frozen=True)
class Described(Generic[Config]):
    """A model, less its network."""

    config: Config
    tokenizers: TokenizerPair
    prompts: PromptTokens = field(default=((), ()), kw_only=True)

    @property
    def banned_ids(self) -> tuple[int, ...]:
        return self.tokenizers.target.banned_ids + self.config.suppressed_ids

    @property
    def lexicon(self) -> Lexicon | None:
        """Of the direction that it is set to."""
        lexicons = dict(zip(self.config.trained_directions, self.tokenizers.lexicons, strict=False))
        return lexicons.get((self.config.source_lang, self.config.target_lang), self.tokenizers.lexicon)

    @property
    def source_units(self) -> UnitTable:
        return unit_table(self.tokenizers.source)

    @property
    def target_units(self) -> UnitTable:
        return unit_table(self.tokenizers.target)

    def text_of(self, tokens: Sequence[int]) -> str:
        """Raw text on one line."""
        return self.config.tidied(self.tokenizers.postprocess(self.tokenizers.target.decode(tokens)))

    def with_languages(self, source_lang: str | None, target_lang: str | None) -> Self:
        """The same model, set to these languages. Those left out are its own."""
        config, prompts = self.config.with_languages(source_lang, target_lang, self.tokenizers)
        return replace(self, config=config, prompts=prompts)

    def in_each_direction(self) -> list[Self]:
        return [self.with_languages(*each) for each in self.config.trained_directions]

    def files(self) -> dict[str, bytes]:
        """The folder's files, but for the weights."""
        return {**self.tokenizers.files(), CONFIG: self.config.to_bytes()}


def task_of_model(folder: Path) -> TaskName:
    task = read_config(folder).get("task")
    if not isinstance(task, str) or task not in TASK_TITLES:
        raise InputError(f"the task {task!r} is unknown to this release; upgrade Dragoman", folder / CONFIG)
    return task
