"""A recogniser's folder."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Self, cast

from pydantic import Field, model_validator

from dragoman import limits
from dragoman.config.schema import (
    Amount,
    Count,
    FeaturesConfig,
    Positive,
    SearchConfig,
    Section,
    StreamingConfig,
)
from dragoman.config.tasks import TaskName
from dragoman.data.languages import primary, written_without_spaces
from dragoman.data.tokenizers import TokenizerPair
from dragoman.errors import InputError
from dragoman.models.recognition import HearingNetwork, RecognitionNetwork
from dragoman.models.whisper import WhisperNetwork
from dragoman.tasks.description import Description
from dragoman.tasks.stored import StoredModel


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


class SpeechModel(StoredModel[SpeechConfig, HearingNetwork]):
    task = "speech"
    config_type = SpeechConfig

    @staticmethod
    def build(config: SpeechConfig, tokenizers: TokenizerPair) -> HearingNetwork:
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

    def directed(self, source_lang: str | None, target_lang: str | None) -> Self:
        """Whisper writes what is spoken, or translates it into English. With no language, it detects one."""
        config, prompts = self.config, self.config.prompts
        if not (prompts and self.language_tags):
            return super().directed(source_lang, target_lang)
        config.check_direction(source_lang, target_lang)
        spoken, written = config.source_lang or source_lang, config.target_lang or target_lang
        if written and primary(written) != "en":
            spoken = spoken or written
            if primary(spoken) != primary(written):
                raise InputError(f"Whisper translates only into English, so the target cannot be {written}")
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
