"""A translation model's folder."""

from __future__ import annotations

from dragoman.config.schema import Count, SearchConfig
from dragoman.config.tasks import TaskName
from dragoman.data.tokenizers import TokenizerPair
from dragoman.errors import InputError
from dragoman.models.encoder_decoder import EncoderDecoder
from dragoman.tasks.stored import Description, StoredModel


class TranslationConfig(Description):
    task: TaskName = "translation"
    search: SearchConfig
    # A longer sentence, or line of several, is translated in pieces: the model has seen none like it.
    max_sentence_tokens: Count
    max_passage_tokens: Count


class TranslationModel(StoredModel[TranslationConfig, EncoderDecoder]):
    task = "translation"
    config_type = TranslationConfig

    @staticmethod
    def build(config: TranslationConfig, tokenizers: TokenizerPair) -> EncoderDecoder:
        if config.model.tie_embeddings == "all" and not tokenizers.shared:
            raise InputError("model.tie_embeddings=all needs one vocabulary for both sides; use `output`")
        return EncoderDecoder(config.model, tokenizers.source.size, tokenizers.target.size)
