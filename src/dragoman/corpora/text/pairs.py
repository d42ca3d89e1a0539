"""Sentence pairs, streamed from aligned files, tables, translation memories and catalogs."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from dragoman.corpora.binary_tables import binary_table
from dragoman.corpora.problems import Problems, Unusable
from dragoman.corpora.tables import SAMPLE_ROWS, Row, Table, text_table
from dragoman.corpora.text.catalogs import Entry, is_xliff, read_entries
from dragoman.corpora.text.columns import Columns
from dragoman.corpora.text.directions import Direction, matching
from dragoman.corpora.text.tmx import Tmx, is_xml
from dragoman.documents.document import format_by_suffix, whole
from dragoman.errors import InputError
from dragoman.text import languages
from dragoman.text.lines import (
    clean,
    decode,
    expand,
    one_line,
    read_blocks,
    read_lines,
    split_lines,
    uncompressed_name,
)

_EMPTY = "empty source or target"
_UNTRANSLATED = "a unit without both languages"
_FUZZY = "a translation that is marked as needing review"
_ERROR = "a spreadsheet's error in place of text"
_UNKNOWN_SUFFIX = (
    "a whole file whose suffix is no known language, so it counts as the other files' language "
    "(if it is another, end its name in an ISO code, such as .hch or .mix_Latn)"
)
# Half-translated sheets and memories are normal, so these do not show that a file is being misread.
_GAPS = (_EMPTY, _UNTRANSLATED, _FUZZY, _ERROR)
# #N/A, #NAME? and their like in any language, LibreOffice's errors, and a formula that is not worked out yet.
_SHEET_ERROR = re.compile(
    r"#(N/[AD]|NV|Н/Д|¡?¿?[A-ZА-Я/0]{3,}[!?])|Err:\d{3}|=[A-Z]+\(.*\)|Loading(\.\.\.|…)"
)
_DOTS = ("..", "…")


class Pair(NamedTuple):
    source: str
    target: str
    file: str
    line: int
    direction: int = 0  # its place among those of a `Corpus`

    @property
    def text(self) -> str:
        """Both sides, as a message shows them."""
        return _shown(*filter(None, self[:2]))


class ParallelText:
    """Cleaned pairs from aligned files, then from pair files. Each pass reads them, and counts, anew.

    The languages are final once a pass has ended. A pair with an empty side is dropped, unless `keep_empty`.
    `columns` has the name or number of a table's column for the roles `source` and `target`.
    With `earlier` directions, even none, the parts may differ in their languages, which `named` lists.
    """

    def __init__(
        self,
        source: Sequence[str] = (),
        target: Sequence[str] = (),
        pairs: Sequence[str] = (),
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        encoding: str | None = None,
        columns: Mapping[str, str] | None = None,
        problems: Problems | None = None,
        keep_empty: bool = False,
        earlier: Sequence[languages.Languages] | None = None,
    ):
        sources, targets, self._pair_files = expand(source), expand(target), expand(pairs)
        if len(sources) != len(targets):
            raise InputError(
                f"each source file needs one target file, but the sources are {_listed(sources)} "
                f"and the targets are {_listed(targets)}"
            )
        self.problems = Problems() if problems is None else problems
        self._aligned_files = list(zip(sources, targets, strict=True))
        self._encoding = encoding
        self._keep_empty = keep_empty
        self._direction = Direction(source_lang or None, target_lang or None, earlier)
        self.named: list[tuple[str, languages.Languages]] = []
        self._columns = Columns(self._direction, columns or {})
        for source_file, target_file in self._aligned_files:
            self._learn_suffixes(source_file, target_file)
        sides = zip((sources, targets), self._direction.given, strict=True)
        self._maybe_other_languages = [
            file for files, is_given in sides if not is_given for file in _maybe_other_languages(files)
        ]

    @property
    def source_lang(self) -> str | None:
        return self._direction.source

    @property
    def target_lang(self) -> str | None:
        return self._direction.target

    def __iter__(self) -> Iterator[Pair]:
        return chain.from_iterable(self.parts())

    def parts(self) -> Iterator[Iterator[Pair]]:
        """The pairs of each file, or of each two that are aligned. Read each part before taking the next."""
        direction, self.named = self._direction, []
        for source, target in self._aligned_files:
            direction.next_file()
            direction.learn(languages.language_of_file(source), languages.language_of_file(target))
            expected = direction.asked if direction.is_open else (self.source_lang, self.target_lang)
            self._check_suffix(source, expected[0])
            self._check_suffix(target, expected[1])
            yield self._usable(self._aligned(str(source), str(target)), str(source))
            self.named.append((str(target if direction.named[0] else source), direction.named))
        for file in map(str, self._pair_files):
            direction.next_file()
            yield self._usable(self._pair_file(file), file)
            self.named.append((file, direction.named))

    def _learn_suffixes(self, source: Path, target: Path) -> None:
        found = languages.language_of_file(source), languages.language_of_file(target)
        self._direction.learn(*found)
        if self._direction.is_open and not any(self._direction.given):
            return
        tags = [languages.primary(tag) for tag in (*found, self.target_lang, self.source_lang) if tag]
        if len(tags) == 4 and tags[0] != tags[1] and tags[:2] == tags[2:]:
            raise InputError(
                f"the source {source} and the target {target} look swapped, "
                f"since the direction is {self.source_lang} to {self.target_lang}"
            )

    def _check_suffix(self, file: Path, wanted: str | None) -> None:
        if file in self._maybe_other_languages:
            self.problems.add(_UNKNOWN_SUFFIX, file, None, dropped=False)
        # Only a warning, since a suffix such as .mt need not mean a language.
        found = languages.language_of_file(file)
        if found and wanted and languages.primary(found) != languages.primary(wanted):
            kind = f"a whole file whose name says {found} where {wanted} is expected"
            self.problems.add(kind, file, None, dropped=False)

    def _usable(self, rows: Iterable[Pair | Unusable], file: str) -> Iterator[Pair]:
        return self.problems.screen(rows, InputError("has no sentence pairs", file), _GAPS)

    def _pair(self, source: str, target: str, file: str, line: int, target_file: str) -> Pair | Unusable:
        source, target = clean(source), clean(target)
        has_error = _SHEET_ERROR.fullmatch(source) or _SHEET_ERROR.fullmatch(target)
        # Where a program says "Loading...", the other side has dots too.
        if has_error and not (source.endswith(_DOTS) and target.endswith(_DOTS)):
            return Unusable(_ERROR, file, line, _shown(source, target))
        if not ((source and target) or self._keep_empty):
            return Unusable(_EMPTY, target_file if source else file, line, source or target)
        return Pair(source, target, file, line)

    def _aligned(self, source_file: str, target_file: str) -> Iterator[Pair | Unusable]:
        lines = zip_longest(read_lines(source_file, self._encoding), read_lines(target_file, self._encoding))
        sources = targets = 0
        unmatched = False
        for source, target in lines:
            sources += source is not None
            targets += target is not None
            if source is None or target is None:
                unmatched = unmatched or bool((source or target or "").strip())
            else:
                yield self._pair(source, target, source_file, sources, target_file)
        if unmatched:
            raise InputError(
                f"aligned files need the same number of lines, but {source_file} has {sources} "
                f"and {target_file} has {targets}"
            )

    def _pair_file(self, file: str) -> Iterator[Pair | Unusable]:
        if table := binary_table(file, self._columns.is_header):
            return self._table(table)
        blocks = read_blocks(file, file)
        start = list(islice(blocks, 1))
        format = "xliff" if any(map(is_xliff, start)) else format_by_suffix(file)
        if format in ("po", "xliff"):
            content = whole(chain(start, blocks), file)
            return self._catalog(read_entries(content, format, file, self._encoding), file)
        if any(map(is_xml, start)) or uncompressed_name(file).suffix.lower() == ".tmx":
            return self._memory(Tmx(chain(start, blocks), file, self._encoding))
        lines = split_lines(decode(chain(start, blocks), self._encoding, file), file)
        return self._table(text_table(lines, file, self._columns.is_header))

    def _from_row(self, row: Row, source: str, target: str, file: str, lack: str) -> Pair | Unusable:
        cells = row.cells
        if source not in cells or target not in cells:
            return Unusable(row.fault or lack, file, row.line, row.text or _shown(*cells.values()))
        return self._pair(one_line(cells[source]), one_line(cells[target]), file, row.line, file)

    def _table(self, table: Table) -> Iterator[Pair | Unusable]:
        source = target = ""  # With no readable row to choose by, the faults of the rows say what is wrong.
        if table.first.cells:
            source, target = self._columns.choose(table, self.problems)
        is_header = self._columns.later_headers(table)
        for row in table:
            if row.doubt:
                self.problems.add(row.doubt, table.file, row.line, dropped=False)
            pair = self._from_row(row, source, target, table.file, "a missing field")
            is_suspect = row.fields is None and isinstance(pair, Pair) and is_header(pair.source, pair.target)
            if is_suspect and (table.has_header or row is not table.first):
                raise InputError(
                    f"{_shown(*row.cells.values())!r} looks like another header; give each part as a file of "
                    "its own, or remove this line if it is a pair",
                    table.file,
                    row.line,
                )
            yield pair

    def _catalog(self, entries: Iterable[Entry], file: str) -> Iterator[Pair | Unusable]:
        @cache
        def is_reversed(*named: str) -> bool:
            source, target = (languages.standard(tag) if tag else None for tag in named)
            if source and target:
                return self._direction.choose([source, target], file)[0] != source
            return any(named) and self._direction.is_reversed(source, target, file)

        for line, source, target, is_fuzzy, named in entries:
            if is_fuzzy or not target.strip():
                yield Unusable(_FUZZY if target.strip() else _UNTRANSLATED, file, line, source)
            else:
                source, target = (target, source) if is_reversed(*named) else (source, target)
                yield self._pair(one_line(source), one_line(target), file, line, file)

    def _memory(self, memory: Tmx) -> Iterator[Pair | Unusable]:
        units = iter(memory)
        sample = list(islice(units, SAMPLE_ROWS))
        must_choose = not all(self._direction.given)
        if must_choose and any(unit.cells for unit in sample):
            self._direction.choose(_languages_of(sample, memory.source_lang), memory.file)
        seen: dict[str, None] = {}
        found = False
        # Where units hold both pt-BR and pt-PT, the one that was not asked for is no stand-in for the other.
        wanted = {languages.standard(tag) for tag in (self.source_lang, self.target_lang) if tag}
        rivals = {tag for unit in sample if wanted <= unit.cells.keys() for tag in unit.cells} - wanted

        @lru_cache(maxsize=256)
        def sides(tags: tuple[str, ...]) -> tuple[str, str]:
            seen.update(dict.fromkeys(tags[: max(0, 100 - len(seen))]))
            present = [tag for tag in tags if tag not in rivals]
            return self._direction.choose_if_present(present, memory.file) or ("", "")

        for unit in chain(sample, units):
            source, target = sides(tuple(unit.cells))
            found = found or bool(source)
            yield self._from_row(unit, source, target, memory.file, _UNTRANSLATED)
        if seen and not found:
            self._direction.choose(list(seen), memory.file)


def _shown(*cells: str) -> str:
    return " | ".join(cells)


def _languages_of(units: list[Row], source: str | None) -> list[str]:
    """The languages of a memory, its source first. Variants that never share a unit count as one."""
    tags = list(dict.fromkeys(tag for unit in units for tag in unit.cells))
    for language in dict.fromkeys(map(languages.primary, tags)):
        variants = [tag for tag in tags if languages.primary(tag) == language]
        if len(variants) > 1 and all(len(unit.cells.keys() & variants) < 2 for unit in units):
            tags = list(dict.fromkeys(language if tag in variants else tag for tag in tags))
    sources = matching(source, tags) if source else []
    return sorted(tags, key=lambda tag: tag not in sources)


def _listed(files: list[Path]) -> str:
    more = f" and {len(files) - 5} more" if len(files) > 5 else ""
    return ", ".join(map(str, files[:5])) + more or "missing"


def _maybe_other_languages(files: Sequence[Path]) -> list[Path]:
    """Of one side's files, those whose suffix is no known language, unless all the suffixes agree."""
    suffixes = {
        languages.language_of_file(file) or languages.unknown_language_of_file(file) for file in files
    }
    return [*filter(languages.unknown_language_of_file, files)] if len(suffixes - {None}) > 1 else []
