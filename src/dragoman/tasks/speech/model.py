"""A recogniser's folder."""

from __future__ import annotations

from collections.abc import Sequence

from dragoman.config.schema import FeaturesConfig, Positive, SearchConfig, StreamingConfig
from dragoman.config.tasks import TaskName
from dragoman.data.tokenizers import TokenizerPair
from dragoman.models.recognition import RecognitionNetwork
from dragoman.tasks.stored import Description, StoredModel


class SpeechConfig(Description):
    task: TaskName = "speech"
    features: FeaturesConfig
    streaming: StreamingConfig = StreamingConfig()
    search: SearchConfig
    # A recording longer than any in training is cut into pieces of a length that was common there.
    whole_seconds: Positive
    piece_seconds: Positive
    spaces_between_words: bool


class SpeechModel(StoredModel[SpeechConfig, RecognitionNetwork]):
    task = "speech"
    config_type = SpeechConfig

    def text_of(self, tokens: Sequence[int]) -> str:
        """With single spaces, as in training."""
        return " ".join(super().text_of(tokens).split())

    @staticmethod
    def build(config: SpeechConfig, tokenizers: TokenizerPair) -> RecognitionNetwork:
        context_ms = config.streaming.context_ms if config.streaming.enabled else None
        return RecognitionNetwork(config.model, config.features, tokenizers.target.size, context_ms)
