"""From texts to tokens and back to translations. Exported models share it, so it needs no torch."""

from __future__ import annotations

from functools import cache, partial
from itertools import product

from dragoman.decoding.hypotheses import Hypothesis, best_joins
from dragoman.folder.config import Described, TranslationConfig
from dragoman.inference.results import Translation
from dragoman.text.sentences import split_sentences, split_to_fit
from dragoman.tokenizers import TokenizerPair

# Tokens that a translation may have beyond its ratio to the source's length.
LENGTH_SLACK = 10
# No token is this long in practice, so longer text is known not to fit without tokenising it.
_MOST_CHARACTERS_A_TOKEN = 64


class LoadedTranslator:
    task = "translation"

    def __init__(self, model: Described[TranslationConfig]):
        self._model = model

    @property
    def directions(self) -> tuple[tuple[str | None, str | None], ...]:
        """The pairs of source and target language that it translates. None is a language with no name."""
        config = self._model.config
        pairs = tuple(product(config.languages("source"), config.languages("target")))
        return tuple(pair for pair in pairs if pair[0] != pair[1]) or pairs

    @property
    def source_lang(self) -> str | None:
        return self._model.config.source_lang

    @property
    def target_lang(self) -> str | None:
        return self._model.config.target_lang


def sources_of(text: str, tokenizers: TokenizerPair, sentence: int, passage: int) -> list[list[int]]:
    """The tokens of each piece of a text; none for an empty one. The limits are in tokens."""

    @cache
    def encode(piece: str) -> list[int]:
        return tokenizers.encode_sources([tokenizers.preprocess(piece)])[0]

    def fits(limit: int, piece: str) -> bool:
        return len(piece) <= limit * _MOST_CHARACTERS_A_TOKEN and len(encode(piece)) < limit

    parts = [text] if text and fits(min(passage, sentence), text) else split_sentences(text)
    return [encode(piece) for part in parts for piece in split_to_fit(part, partial(fits, sentence))]


def joined(
    model: Described[TranslationConfig], pieces: list[list[Hypothesis]], n_best: int | None
) -> Translation:
    best = best_joins(pieces, model.text_of, model.config.space, n_best or 1)
    return Translation(*best[0], tuple(Translation(*each) for each in best) if n_best else ())
