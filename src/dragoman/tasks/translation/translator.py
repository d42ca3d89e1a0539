"""Raw text in, raw text out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice, product

from dragoman import limits
from dragoman.data.sentences import split_sentences, split_to_fit
from dragoman.decoding.beam import Hypothesis
from dragoman.tasks.arguments import check_count, checked_texts
from dragoman.tasks.language.model import LanguageModel
from dragoman.tasks.searching import Search, best_joins
from dragoman.tasks.translation.model import TranslationModel
from dragoman.tasks.translation.search import translate_tokens
from dragoman.tasks.translation.stream import TextStream, delays_of, sentences_of
from dragoman.tasks.translation.waiting import translate_waiting

# No token is this long in practice, so longer text is known not to fit without tokenising it.
_MOST_CHARACTERS_A_TOKEN = 64


@dataclass(frozen=True)
class Translation:
    """`score` is the log-probability over length ** length_penalty; `truncated` means a limit cut it.

    With `n_best`, `alternatives` holds that many distinct translations, best first, this one included.
    With `wait_k`, `delays` holds for each word of the text how many source words had been read by then.
    """

    text: str
    score: float
    truncated: bool
    alternatives: tuple[Translation, ...] = ()
    delays: tuple[int, ...] = ()


class Translator:
    """A loaded translation model, from `dragoman.load`. It keeps no state between calls."""

    task = "translation"

    def __init__(self, model: TranslationModel):
        self._model = model

    @property
    def directions(self) -> tuple[tuple[str | None, str | None], ...]:
        """The pairs of source and target language that it translates. None is a language with no name."""
        pairs = tuple(product(*map(self._model.config.languages, ("source", "target"))))
        return tuple(pair for pair in pairs if pair[0] != pair[1]) or pairs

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
        source_lang: str | None = None,
        target_lang: str | None = None,
        beam: int | None = None,
        n_best: int | None = None,
        length_penalty: float | None = None,
        max_length: int | None = None,
        temperature: float | None = None,
        ensemble: Sequence[Translator] = (),
        lm: LanguageModel | None = None,
        lm_weight: float | None = None,
        batch_size: int | None = None,
        wait_k: int | None = None,
    ) -> list[Translation]:
        """One translation for each text, in order. Settings left out are the model's own.

        A text of several sentences is translated one at a time, unless training had texts like it.
        A model with several `directions` needs the languages.
        With `wait_k`, the result is what `stream` would give.
        """
        search = Search.checked(
            self._model, ensemble, lm, n_best, batch_size, source_lang, target_lang, beam=beam,
            length_penalty=length_penalty, max_length=max_length, temperature=temperature,
            lm_weight=lm_weight,
        )  # fmt: skip
        if wait_k is not None:
            check_count("wait-k", wait_k, limits.WAIT_K)
            return self._translate_waiting(checked_texts(texts), search, wait_k, n_best)
        lines = [self._sources(text, search.models) for text in checked_texts(texts)]
        found = iter(translate_tokens(search, [source for line in lines for source in line]))
        return [_joined(search, list(islice(found, len(line))), n_best) for line in lines]

    def stream(
        self,
        wait_k: int | None = None,
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        tentative: bool = True,
        beam: int | None = None,
        length_penalty: float | None = None,
        max_length: int | None = None,
        temperature: float | None = None,
        ensemble: Sequence[Translator] = (),
        lm: LanguageModel | None = None,
        lm_weight: float | None = None,
    ) -> TextStream:
        """Translate text as it arrives, `wait_k` words behind it. The beam is for the end of each sentence.

        `tentative=False` saves the work of guessing the rest of the sentence at every push.
        """
        check_count("wait-k", wait_k, limits.WAIT_K)
        search = Search.checked(
            self._model, ensemble, lm, None, None, source_lang, target_lang, beam=beam,
            length_penalty=length_penalty, max_length=max_length, temperature=temperature,
            lm_weight=lm_weight,
        )  # fmt: skip
        return TextStream(search, wait_k or self._model.usual_k, tentative)

    def _translate_waiting(
        self, texts: Iterable[str], search: Search[TranslationModel], k: int, n_best: int | None
    ) -> list[Translation]:
        lines = [sentences_of(text, search.models) for text in texts]
        found = iter(translate_waiting(search, [sentence for line in lines for sentence, _ in line], k))
        translations = []
        for line in lines:
            pieces, delays = [], []
            for (_, read), (hypotheses, commits) in zip(line, found, strict=False):
                pieces.append(hypotheses)
                delays += delays_of(self._model, hypotheses[0], commits, read) if hypotheses else []
            translations.append(replace(_joined(search, pieces, n_best), delays=tuple(delays)))
        return translations

    def _sources(self, text: str, models: Sequence[TranslationModel]) -> list[list[int]]:
        """The tokens of each piece of a text; none for an empty one."""
        tokenizers = self._model.tokenizers

        @cache
        def encode(piece: str) -> list[int]:
            return tokenizers.encode_sources([tokenizers.preprocess(piece)])[0]

        def fits(limit: int, piece: str) -> bool:
            return len(piece) <= limit * _MOST_CHARACTERS_A_TOKEN and len(encode(piece)) < limit

        sentence = min(model.sentence_tokens for model in models)
        passage = min(sentence, *(model.config.max_passage_tokens for model in models))
        parts = [text] if text and fits(passage, text) else split_sentences(text)
        return [encode(piece) for part in parts for piece in split_to_fit(part, partial(fits, sentence))]


def _joined(
    search: Search[TranslationModel], pieces: list[list[Hypothesis]], n_best: int | None
) -> Translation:
    best = best_joins(pieces, search.models[0].text_of, search.models[0].space, n_best or 1)
    return Translation(*best[0], tuple(Translation(*each) for each in best) if n_best else ())
