"""What users hold: raw text in, raw text out. It needs no torch."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Literal, Unpack, cast

from dragoman import limits
from dragoman.config.options import SearchOptions, keywords
from dragoman.folder.config import Described, TranslationConfig
from dragoman.inference.backend import LoadedModel, check_count, checked_texts, model_of
from dragoman.inference.results import OutputWarning, Translation
from dragoman.inference.translation.backend import TranslationBackend
from dragoman.iteration import blocks
from dragoman.text.lines import excerpt

if TYPE_CHECKING:
    from dragoman.documents.document import InputFormat
    from dragoman.inference.translation.stream import TextStream

# Lines are sorted by length within blocks of this many, so memory does not grow with the input.
_BLOCK_LINES = 2000

log = logging.getLogger(__name__)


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
        return config.directions or tuple(pair for pair in pairs if pair[0] != pair[1]) or pairs

    @property
    def source_lang(self) -> str | None:
        return self._model.config.source_lang

    @property
    def target_lang(self) -> str | None:
        return self._model.config.target_lang

    @keywords(SearchOptions, "speech")
    def translate(
        self,
        texts: str | bytes | Iterable[str | bytes],
        *,
        wait_k: int | None = None,
        input_format: InputFormat | None = None,
        **options: Unpack[SearchOptions],
    ) -> list[Translation]:
        """One translation for each text, in order. Settings left out are the model's own.

        Placeholders, tags, numbers and names are kept, unless `protect=False`. `glossary` is a file,
        a mapping of terms to their translations, or a list of files, pairs, and terms to keep.
        A model with several `directions` needs the languages.
        With `wait_k`, the result is what `stream` would give.
        With `input_format`, such as `html` or `docx`, each text is a whole document, as a string or bytes.
        """
        check_count("wait-k", wait_k, limits.WAIT_K)
        backend = self._backend.with_options(options)
        texts = [texts] if isinstance(texts, str | bytes) else list(texts)
        if input_format and (input_format != "text" or not all(map(_is_a_line, texts))):
            from dragoman.inference.translation.documents import translate_documents

            return list(translate_documents(backend, texts, input_format, wait_k))
        lines = checked_texts(cast("list[str]", texts), indented=True)
        return backend.translate_waiting(lines, wait_k) if wait_k else backend.translate(lines)

    @keywords(SearchOptions, "speech", "offline")
    def stream(
        self, wait_k: int | None = None, *, tentative: bool = True, **options: Unpack[SearchOptions]
    ) -> TextStream:
        """Translate text as it arrives, `wait_k` words behind it. The beam is for the end of each sentence.

        `tentative=False` saves the work of guessing the rest of the sentence at every push.
        """
        check_count("wait-k", wait_k, limits.WAIT_K)
        return self._backend.with_options(options).stream(wait_k or self._model.config.usual_k, tentative)


def _is_a_line(text: object) -> bool:
    return isinstance(text, str) and "\n" not in text


def with_glossary(translator: Translator, options: SearchOptions, encoding: str | None) -> SearchOptions:
    """The options, with the glossary's files read: once, and before any text."""
    if not options.get("glossary"):
        return options
    from dragoman.corpora.text.terms import glossary_of

    config = (
        model_of(translator).with_languages(options.get("source_lang"), options.get("target_lang")).config
    )
    glossary = glossary_of(options["glossary"], config.source_lang, config.target_lang, encoding)
    return options | {"glossary": glossary}


def translate_lines(
    translator: Translator,
    lines: Iterable[str],
    options: SearchOptions,
    wait_k: int | None,
    *,
    line_by_line: bool = False,
    unit: str = "line",
) -> Iterator[Translation]:
    """Any number of lines, and at the end a count of what was cut or could not be guaranteed."""
    translate = partial(translator.translate, wait_k=wait_k, **options)
    # Bad settings should not wait for the first line.
    translate([])
    tally = Tally(unit)
    for block in blocks(lines, 1 if line_by_line else _BLOCK_LINES):
        for translation in translate(block):
            tally.add(translation.warnings, translation.truncated)
            yield translation
    tally.report()


class Tally:
    """Counts the warnings on a command's results, and remembers the first of each kind."""

    def __init__(self, unit: str):
        self._unit, self._results = unit, 0
        self._counts = Counter[str]()
        self._first: dict[str, str] = {}

    def add(self, warnings: Sequence[OutputWarning], truncated: bool) -> None:
        self._results += 1
        for kind, text in [*((each.kind, each.text) for each in warnings), *[("cut", "")] * truncated]:
            self._counts[kind] += 1
            self._first.setdefault(
                kind, f"first on {self._unit} {self._results}" + f": {excerpt(text, 50)}" * bool(text)
            )

    def report(self) -> None:
        if cut := self._counts.pop("cut", 0):
            first = self._first["cut"]
            log.warning(
                f"The length limit cut {cut} of {self._results} translations, {first}; see --max-length."
            )
        if total := self._counts.total():
            kinds = (f"{count:,} {kind}, {self._first[kind]}" for kind, count in self._counts.items())
            log.warning("\n  ".join([f"{total:,} warning{'s' * (total > 1)} to check:", *kinds]))
