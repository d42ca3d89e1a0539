"""Raw text in, raw text out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from numbers import Integral

from dragoman import limits
from dragoman.config.schema import SearchConfig
from dragoman.config.settings import flatten, to_recipe
from dragoman.data.languages import written_without_spaces
from dragoman.data.lines import clean
from dragoman.data.sentences import split_sentences, split_to_fit
from dragoman.decoding.beam import Hypothesis
from dragoman.errors import InputError
from dragoman.tasks.translation.model import TranslationModel
from dragoman.tasks.translation.search import search

# No token is this long in practice, so longer text is known not to fit without tokenising it.
_MOST_CHARACTERS_A_TOKEN = 64
_MOST_SENTENCES = 10**9


@dataclass(frozen=True)
class Translation:
    """`score` is the log-probability over length ** length_penalty; `truncated` means a limit cut it.

    With `n_best`, `alternatives` holds that many distinct translations, best first, this one included.
    """

    text: str
    score: float
    truncated: bool
    alternatives: tuple[Translation, ...] = ()


class Translator:
    """A loaded translation model, from `dragoman.load`. It keeps no state between calls."""

    def __init__(self, model: TranslationModel):
        self._model = model

    @property
    def source_lang(self) -> str | None:
        return self._model.config.source_lang

    @property
    def target_lang(self) -> str | None:
        return self._model.config.target_lang

    def translate(
        self,
        texts: str | Iterable[str],
        *,
        beam: int | None = None,
        n_best: int | None = None,
        length_penalty: float | None = None,
        max_length: int | None = None,
        temperature: float | None = None,
        ensemble: Sequence[Translator] = (),
        batch_size: int | None = None,
    ) -> list[Translation]:
        """One translation for each text, in order. Settings left out are the model's own.

        A text of several sentences is translated one at a time, unless training had texts like it.
        """
        config = self._search_config(
            beam=beam, length_penalty=length_penalty, max_length=max_length, temperature=temperature
        )
        _check_count("n-best", n_best, limits.BEAM)
        _check_count("the batch size", batch_size, _MOST_SENTENCES)
        if not isinstance(ensemble, Sequence) or not all(isinstance(other, Translator) for other in ensemble):
            raise InputError("an ensemble is a list of models from dragoman.load")
        models = [self._model, *(self._member(other._model) for other in ensemble)]
        lines = [
            self._sources(text, models) for text in _checked([texts] if isinstance(texts, str) else texts)
        ]
        sources = [source for line in lines for source in line]
        found = iter(search(models, sources, config, n_best or 1, batch_size))
        return [self._joined(list(islice(found, len(line))), n_best) for line in lines]

    def _search_config(self, **options: float | None) -> SearchConfig:
        given = {key: value for key, value in options.items() if value is not None}
        return to_recipe(flatten({"search": self._model.config.search.model_dump() | given})).search

    def _member(self, other: TranslationModel) -> TranslationModel:
        ours, theirs = self._model.tokenizers, other.tokenizers
        if (
            ours.source.fingerprint != theirs.source.fingerprint
            or ours.target.fingerprint != theirs.target.fingerprint
        ):
            raise InputError(
                "an ensemble needs the same tokenizer throughout; train with --set tokenizer.from=MODEL"
            )
        other.check_direction(self.source_lang, self.target_lang)
        if other.network.device != self._model.network.device:
            raise InputError("the models of an ensemble must be on the same device")
        return other

    def _sources(self, text: str, models: list[TranslationModel]) -> list[list[int]]:
        """The tokens of each piece of a text; none for an empty one."""
        tokenizers = self._model.tokenizers

        @cache
        def encode(piece: str) -> list[int]:
            return tokenizers.source.encode([tokenizers.preprocess(piece)])[0]

        def fits(limit: int, piece: str) -> bool:
            return len(piece) <= limit * _MOST_CHARACTERS_A_TOKEN and len(encode(piece)) < limit

        passage = min(model.config.max_passage_tokens for model in models)
        sentence = min(model.config.max_sentence_tokens for model in models)
        parts = [text] if text and fits(passage, text) else split_sentences(text)
        return [encode(piece) for part in parts for piece in split_to_fit(part, partial(fits, sentence))]

    def _joined(self, pieces: list[list[Hypothesis]], n_best: int | None) -> Translation:
        """The best ways to join one hypothesis of each piece. Their scores are averaged."""
        space = "" if written_without_spaces(self.target_lang) else " "
        best = [Translation("", 0.0, False)]
        for hypotheses in pieces:
            # A model that gives no token a finite score has no hypothesis.
            endings = [
                (self._model.text_of(each.tokens), each) for each in hypotheses or [Hypothesis([], 0.0, True)]
            ]
            joined = [
                Translation(
                    space.join(filter(None, [start.text, text])),
                    start.score + each.score / len(pieces),
                    start.truncated or each.truncated,
                )
                for rank, start in enumerate(best)
                # A pairing has at least (rank + 1) * (its ending's rank + 1) - 1 better ones.
                for text, each in endings[: (n_best or 1) // (rank + 1)]
            ]
            distinct: dict[str, Translation] = {}
            for translation in sorted(joined, key=lambda translation: -translation.score):
                distinct.setdefault(translation.text, translation)
            best = list(distinct.values())[: n_best or 1]
        return Translation(best[0].text, best[0].score, best[0].truncated, tuple(best) if n_best else ())


def _check_count(name: str, value: int | None, most: int) -> None:
    if value is not None and not (isinstance(value, Integral) and 1 <= value <= most):
        raise InputError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}")


def _checked(texts: Iterable[str]) -> Iterable[str]:
    for number, text in enumerate(texts, start=1):
        if not isinstance(text, str):
            raise InputError(f"text {number} is a {type(text).__name__}, not a string")
        if len(text) > limits.LINE_CHARACTERS:
            raise InputError(
                f"text {number} is longer than the limit of {limits.LINE_CHARACTERS:,} characters"
            )
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError(
                f"text {number} holds half of a surrogate pair, so it is not valid Unicode"
            ) from None
        yield clean(text)
