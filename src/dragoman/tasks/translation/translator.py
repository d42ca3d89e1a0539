"""Raw text in, raw text out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from dragoman import limits
from dragoman.config.schema import SearchConfig
from dragoman.config.settings import to_recipe
from dragoman.data.languages import written_without_spaces
from dragoman.data.lines import clean
from dragoman.data.sentences import split_to_fit
from dragoman.decoding.beam import Hypothesis
from dragoman.errors import InputError
from dragoman.tasks.translation.model import TranslationModel
from dragoman.tasks.translation.search import one_line, search

# No token is this long in practice, so longer text is known not to fit without tokenising it.
_MOST_CHARACTERS_A_TOKEN = 64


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

        A text longer than any seen in training is translated sentence by sentence.
        """
        config = self._search_config(
            beam=beam, length_penalty=length_penalty, max_length=max_length, temperature=temperature
        )
        if n_best is not None and not 1 <= n_best <= limits.BEAM:
            raise InputError(f"n-best must be between 1 and {limits.BEAM:,}, not {n_best}")
        if batch_size is not None and batch_size < 1:
            raise InputError(f"the batch size must be at least 1, not {batch_size}")
        models = [self._model, *map(self._member, ensemble)]
        longest = min(model.config.max_source_tokens for model in models)
        lines = [
            self._sources(text, longest) for text in _checked([texts] if isinstance(texts, str) else texts)
        ]
        found = iter(
            search(models, [source for line in lines for source in line], config, n_best or 1, batch_size)
        )
        return [self._joined(list(islice(found, len(line))), n_best) for line in lines]

    def _search_config(self, **options: float | None) -> SearchConfig:
        settings = self._model.config.search.model_dump() | {
            key: value for key, value in options.items() if value is not None
        }
        return to_recipe({f"search.{key}": value for key, value in settings.items()}).search

    def _member(self, other: Translator) -> TranslationModel:
        ours, theirs = self._model.tokenizers, other._model.tokenizers
        if (ours.source.fingerprint, ours.target.fingerprint) != (
            theirs.source.fingerprint,
            theirs.target.fingerprint,
        ):
            raise InputError(
                "an ensemble needs the same tokenizer throughout; train with --set tokenizer.from=MODEL"
            )
        if other._model.network.device != self._model.network.device:
            raise InputError("the models of an ensemble must be on the same device")
        return other._model

    def _sources(self, text: str, longest: int) -> list[list[int]]:
        """The tokens of each piece of a text; none for an empty one."""
        tokenizers = self._model.tokenizers

        def encode(piece: str) -> list[int]:
            return tokenizers.source.encode([tokenizers.preprocess(piece)])[0]

        def fits(piece: str) -> bool:
            return len(piece) <= longest * _MOST_CHARACTERS_A_TOKEN and len(encode(piece)) < longest

        return [encode(piece) for piece in split_to_fit(text, fits)] if text else []

    def _joined(self, pieces: list[list[Hypothesis]], n_best: int | None) -> Translation:
        """The best ways to join one hypothesis of each piece. Their scores are averaged."""
        tokenizers = self._model.tokenizers
        space = "" if written_without_spaces(self.target_lang) else " "
        best = [Translation("", 0.0, False)]
        for hypotheses in pieces:
            texts = [
                one_line(tokenizers.postprocess(tokenizers.target.decode(each.tokens))) for each in hypotheses
            ]
            pairings = [
                (start, text, each) for start in best for text, each in zip(texts, hypotheses, strict=True)
            ]
            pairings.sort(key=lambda pairing: -(pairing[0].score + pairing[2].score / len(pieces)))
            joined: dict[str, Translation] = {}
            for start, text, each in pairings:
                whole = space.join(filter(None, [start.text, text]))
                joined.setdefault(
                    whole,
                    Translation(
                        whole, start.score + each.score / len(pieces), start.truncated or each.truncated
                    ),
                )
                if len(joined) == (n_best or 1):
                    break
            # A model that gives no token a finite score has no hypothesis.
            best = list(joined.values()) or [Translation(start.text, start.score, True) for start in best]
        return Translation(best[0].text, best[0].score, best[0].truncated, tuple(best) if n_best else ())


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
