"""Raw text in, raw text out, whichever back end does the search. It needs no torch."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice, product
from typing import TYPE_CHECKING, Literal, TypeVar, Unpack

from dragoman import limits
from dragoman.config.options import SearchOptions, keywords
from dragoman.decoding.hypotheses import Hypothesis, best_joins
from dragoman.folder.config import Described, TranslationConfig
from dragoman.inference.backend import Backend, LoadedModel, check_count, checked_texts
from dragoman.inference.results import Translation
from dragoman.iteration import blocks
from dragoman.text.sentences import split_sentences, split_to_fit

if TYPE_CHECKING:
    from dragoman.inference.translation.stream import TextStream

Member = TypeVar("Member", bound=Described[TranslationConfig], covariant=True)

# No token is this long in practice, so longer text is known not to fit without tokenising it.
_MOST_CHARACTERS_A_TOKEN = 64
# Lines are sorted by length within blocks of this many, so memory does not grow with the input.
_BLOCK_LINES = 2000

log = logging.getLogger(__name__)


class TranslationBackend(Backend[Member], ABC):
    @property
    @abstractmethod
    def sentence_tokens(self) -> int:
        """A sentence of so many tokens, or more, is cut up."""

    @abstractmethod
    def search(self, sources: Sequence[Sequence[int]]) -> list[list[Hypothesis]]: ...

    @abstractmethod
    def translate_waiting(self, texts: Iterable[str], k: int) -> list[Translation]:
        """What a stream would give."""

    @abstractmethod
    def stream(self, k: int, tentative: bool) -> TextStream: ...

    def translate(self, texts: Iterable[str]) -> list[Translation]:
        lines = list(map(self.sources_of, texts))
        found = iter(self.search([source for line in lines for source in line]))
        return [self.joined(list(islice(found, len(line)))) for line in lines]

    def sources_of(self, text: str) -> list[list[int]]:
        """The tokens of each piece of a text; none for an empty one."""
        tokenizers, sentence = self.model.tokenizers, self.sentence_tokens
        passage = min(sentence, *(model.config.max_passage_tokens for model in self.models))

        @cache
        def encode(piece: str) -> list[int]:
            return tokenizers.encode_sources([tokenizers.preprocess(piece)])[0]

        def fits(limit: int, piece: str) -> bool:
            return len(piece) <= limit * _MOST_CHARACTERS_A_TOKEN and len(encode(piece)) < limit

        parts = (
            [text] if text and fits(passage, text) else split_sentences(text, self.model.config.source_lang)
        )
        return [encode(piece) for part in parts for piece in split_to_fit(part, partial(fits, sentence))]

    def joined(self, pieces: Sequence[Sequence[Hypothesis]]) -> Translation:
        best = best_joins(pieces, self.model.text_of, self.model.config.space, self.n_best)
        return Translation(*best[0], tuple(Translation(*each) for each in best) if self.alternatives else ())


class Translator(LoadedModel[Described[TranslationConfig]]):
    """A loaded translation model, from `dragoman.load`. It keeps no state between calls."""

    task: Literal["translation"] = "translation"

    def __init__(self, backend: TranslationBackend[Described[TranslationConfig]]):
        super().__init__(backend.model)
        self._backend = backend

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

    @keywords(SearchOptions, "speech")
    def translate(
        self, texts: str | Iterable[str], *, wait_k: int | None = None, **options: Unpack[SearchOptions]
    ) -> list[Translation]:
        """One translation for each text, in order. Settings left out are the model's own.

        A text of several sentences is translated one at a time, unless training had texts like it.
        A model with several `directions` needs the languages.
        With `wait_k`, the result is what `stream` would give.
        """
        check_count("wait-k", wait_k, limits.WAIT_K)
        backend, texts = self._backend.with_options(options), checked_texts(texts)
        return backend.translate_waiting(texts, wait_k) if wait_k else backend.translate(texts)

    @keywords(SearchOptions, "speech", "offline")
    def stream(
        self, wait_k: int | None = None, *, tentative: bool = True, **options: Unpack[SearchOptions]
    ) -> TextStream:
        """Translate text as it arrives, `wait_k` words behind it. The beam is for the end of each sentence.

        `tentative=False` saves the work of guessing the rest of the sentence at every push.
        """
        check_count("wait-k", wait_k, limits.WAIT_K)
        return self._backend.with_options(options).stream(wait_k or self._model.config.usual_k, tentative)


def translate_lines(
    translator: Translator,
    lines: Iterable[str],
    options: SearchOptions,
    wait_k: int | None,
    *,
    line_by_line: bool = False,
) -> Iterator[Translation]:
    """Any number of lines, with a warning of what was lost or cut."""
    translate = partial(translator.translate, wait_k=wait_k, **options)
    # Bad settings should not wait for the first line.
    translate([])
    tokenizer, count, cut = translator._model.tokenizers.source, 0, []
    # Our own subwords can spell anything.
    may_lose = bool(translator._model.config.pretrained)
    for block in blocks(lines, 1 if line_by_line else _BLOCK_LINES):
        encoded = enumerate(tokenizer.encode(block) if may_lose else [], count + 1)
        if first := next((number for number, tokens in encoded if tokenizer.unk_id in tokens), None):
            log.warning("The model does not know some characters, first on line %d; they are lost.", first)
            may_lose = False
        for translation in translate(block):
            count += 1
            if translation.truncated:
                cut.append(count)
            yield translation
    if cut:
        log.warning(
            f"The length limit cut {len(cut)} of {count} translations, "
            f"first on line {cut[0]}; see --max-length."
        )
