"""Glossaries from pair files, in which a term may also stand alone, and from a program's own values."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from dragoman import limits
from dragoman.config.options import Terms
from dragoman.corpora.problems import Unusable
from dragoman.corpora.tables import Table, column_name
from dragoman.corpora.text.pairs import Pair, ParallelText
from dragoman.errors import InputError
from dragoman.text.glossary import Entry, Glossary
from dragoman.text.lines import excerpt, uncompressed_name

# In a list, a string with one of these is a file, and any other is a term.
_SUFFIXES = (".tsv", ".csv", ".txt", ".jsonl", ".tmx", ".xlsx", ".parquet", ".po", ".xlf", ".xliff")
_HEADINGS = ("term", "terms", "source", "glossary")

log = logging.getLogger(__name__)


class _TermFile(ParallelText):
    """Terms are bare words, so none is taken for a key or a header, as it would be above sentences."""

    def _table(self, table: Table) -> Iterator[Pair | Unusable]:
        source, target = table.columns[0] if table.columns else "1", "2"
        if len(table.columns) > (1 if table.has_header else 2):
            try:
                source, target = self._columns.choose(table, self.problems)
            except InputError:
                cause = f"cannot tell the terms and their translations among {len(table.columns)} columns"
                raise InputError(f"{cause}; head them `source` and `target`", table.file) from None
        for row in table:
            if (
                len(row.cells) == 1
                and row is table.sample[0]
                and column_name(*row.cells.values()) in _HEADINGS
            ):
                continue
            if not row.fault and not row.cells.get(source, "").strip():
                yield Unusable(
                    "a translation with no term", table.file, row.line, " ".join(row.cells.values())
                )
            else:
                cells = {target: "", **row.cells}
                yield self._from_row(row._replace(cells=cells), source, target, table.file, "")


def glossary_of(
    terms: Terms, source_lang: str | None, target_lang: str | None, encoding: str | None = None
) -> Glossary:
    if isinstance(terms, Glossary):
        return terms
    items = [Path(terms)] if isinstance(terms, str | os.PathLike) else terms
    if not isinstance(items, Iterable) or isinstance(items, bytes):
        raise InputError(f"a glossary is a file, a mapping or a list, not a {type(terms).__name__}")
    entries, files = [], []
    for item in items.items() if isinstance(items, Mapping) else items:
        if isinstance(item, os.PathLike) or (isinstance(item, str) and _is_a_file(item)):
            files.append((os.fspath(item), _version(Path(item))))
        else:
            entries.append(_entry(item))
    return _glossary(tuple(entries), tuple(files), source_lang, target_lang, encoding)


@lru_cache(maxsize=4)
def _glossary(
    entries: tuple[Entry, ...],
    files: tuple[tuple[str, object], ...],
    source_lang: str | None,
    target_lang: str | None,
    encoding: str | None,
) -> Glossary:
    found = list(entries)
    for file, _ in files:
        pairs = _TermFile(
            pairs=[file], source_lang=source_lang, target_lang=target_lang, encoding=encoding, keep_empty=True
        )
        for pair in pairs:
            found.append((pair.source, pair.target))
            if len(found) > limits.GLOSSARY_ENTRIES:
                raise InputError(f"over the limit of {limits.GLOSSARY_ENTRIES:,} entries", file, pair.line)
        pairs.problems.warn()
    glossary = Glossary(found)
    if several := glossary.ambiguous:
        log.warning(
            f"The glossary has several translations for {len(several):,} of its terms, such as "
            f"{excerpt(several[0], 40)}. Any of them will do, and the first is preferred."
        )
    return glossary


def _is_a_file(text: str) -> bool:
    return "." in text and uncompressed_name(text).suffix.lower() in _SUFFIXES


def _version(file: Path) -> object:
    """A file is read again only once it has changed."""
    with suppress(OSError):
        if file.is_file():
            return file.resolve(), file.stat().st_mtime_ns, file.stat().st_size
    return object()


def _entry(item: object) -> Entry:
    match item:
        case str():
            return item, None
        case (str(source), str() | None as target):
            return source, target
    raise InputError(f"a glossary's entry is a term, or a term and its translation, not {item!r:.60}")
