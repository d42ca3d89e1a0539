"""Raw text in, raw text out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from dragoman import limits
from dragoman.folder.model import TranslationModel
from dragoman.inference.language_model import LanguageModel
from dragoman.inference.options import check_count, checked_texts
from dragoman.inference.results import Translation
from dragoman.inference.search import Search
from dragoman.inference.translation.search import translate_tokens
from dragoman.inference.translation.stream import TextStream, delays_of, sentences_of
from dragoman.inference.translation.texts import LoadedTranslator, joined, sources_of
from dragoman.inference.translation.wait_k import translate_waiting


class Translator(LoadedTranslator):
    """A loaded translation model, from `dragoman.load`. It keeps no state between calls."""

    _model: TranslationModel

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
        sentence = min(model.sentence_tokens for model in search.models)
        passage = min(model.config.max_passage_tokens for model in search.models)
        lines = [sources_of(text, self._model.tokenizers, sentence, passage) for text in checked_texts(texts)]
        found = iter(translate_tokens(search, [source for line in lines for source in line]))
        return [joined(search.models[0], list(islice(found, len(line))), n_best) for line in lines]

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
            translations.append(replace(joined(search.models[0], pieces, n_best), delays=tuple(delays)))
        return translations
