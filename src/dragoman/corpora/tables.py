"""Rows with named columns, streamed from TSV, CSV or JSON Lines."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, chain, islice
from typing import Any, NamedTuple

from dragoman import limits
from dragoman.corpora.delimited import Line, Record, split_records
from dragoman.errors import InputError
from dragoman.text.lines import clean, uncompressed_name

_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 2**20
_TITLE_ROWS = 10
# Where several fit equally, the one that is rarer in sentences is the delimiter.
_DELIMITERS = ("\t", " ||| ", ";", "|", ",")
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class Row(NamedTuple):
    """Cells by column name, as written. A row that cannot be read has no cells, and a `fault` to say why.

    A row that may have been misread has its cells, and a `doubt`. A row of JSON also has its `fields`,
    the object itself with numbers as text, for the lists and nulls that cells cannot show.
    """

    line: int
    cells: dict[str, str]
    fault: str | None = None
    doubt: str | None = None
    fields: dict[str, Any] | None = None


class Table:
    """The rows of one file, to be iterated once. Blank rows and titles are left out.

    `is_header` is asked about the first few rows of a TSV or CSV, as column names. Without a header, the
    columns are named "1", "2" and so on. In JSON Lines, `{"a": {"b": 1}}` has the cell "1" in column "a.b".
    `sample` holds the first rows, for callers that choose columns by their content.
    """

    def __init__(self, lines: Iterable[str], file: str, is_header: Callable[[list[str]], bool]):
        self.file = file
        self.columns: list[str] = []
        self.has_header = True
        self._is_header = is_header
        numbered = enumerate(lines, 1)
        start = _take_sample(numbered)
        suffix = uncompressed_name(file).suffix.lower()
        if _is_json(start, suffix):
            rows = self._json_rows(chain(start, numbered))
            self.sample = list(islice(rows, sum(bool(text.strip()) for _, text in start)))
            # A key missing from the first row must not change the order of the columns.
            fullest_first = sorted(self.sample, key=lambda row: -len(row.cells))
            self.columns = list(dict.fromkeys(name for row in fullest_first for name in row.cells))
        else:
            rows = self._delimited_rows(start, numbered, suffix)
            self.sample = list(islice(rows, len(start)))
        self._rows = chain(self.sample, rows)

    def __iter__(self) -> Iterator[Row]:
        return self._rows

    def _json_rows(self, lines: Iterable[Line]) -> Iterator[Row]:
        for index, (number, text) in enumerate(line for line in lines if line[1].strip()):
            if index == 0 and re.match(r"\s*(\[\s*(\{|$)|\{\s*$)", text):
                raise InputError(
                    "this is JSON, but JSON Lines is needed: one whole object a line "
                    "(jq -c '.[]' converts a list)",
                    self.file,
                    number,
                )
            yield json_row(text, self.file, number)

    def _delimited_rows(self, start: list[Line], rest: Iterator[Line], suffix: str) -> Iterator[Row]:
        if start and (declared := re.fullmatch(r'"?sep=(.)"?[,;\t ]*', start[0][1], re.IGNORECASE)):
            delimiter, start = declared[1], start[1:]
        else:
            delimiter = self._choose_delimiter(start, suffix)
        sample = _records(start, delimiter)
        header = self._find_header(sample)
        header_line, names = header or (0, [])
        body = [cells for number, cells in sample if number > header_line]
        usual_length = _most_common(len(cells) for cells in body if len(cells) > 1)
        self.has_header = header is not None
        if header:
            width = max(_width(names), min(len(names), usual_length))
        else:
            width = _most_common(_width(cells) for cells in body if _width(cells) > 1) or 1
        self.columns = [name or str(index + 1) for index, name in enumerate((names or [""] * width)[:width])]
        too_many = "an extra tab" if delimiter == "\t" else f"an extra {delimiter.strip()!r} outside quotes"

        for number, cells in split_records(chain(start, rest), delimiter, start):
            filled = _width(cells)
            if not filled or number == header_line:
                continue
            if number < header_line:
                if _count_filled(cells) > 1:
                    yield Row(number, {}, "a row above the header")
            # An extra delimiter can push text into an optional column, and only an empty cell off the end.
            elif filled > width or (filled > 2 and len(cells) > max(width, usual_length)):
                yield Row(number, {}, too_many)
            # Files joined with `cat` repeat their header.
            elif not _repeats(cells, names):
                yield Row(
                    number, dict(zip(self.columns, cells, strict=False)), doubt=_doubt(cells, delimiter)
                )

    def _choose_delimiter(self, start: list[Line], suffix: str) -> str:
        samples = {delimiter: _records(start, delimiter) for delimiter in _DELIMITERS}
        shares = {delimiter: _share_of_even_rows(sample) for delimiter, sample in samples.items()}
        if suffix != ".csv" and shares["\t"] > 0.5:
            return "\t"
        for index, (delimiter, sample) in enumerate(samples.items()):
            if header := self._find_header(sample):
                # "Hi, Ben" names two languages, but not in a row that a rarer delimiter splits like the rest.
                text = dict(start)[header[0]]
                if not any(shares[rarer] >= 0.9 and rarer in text for rarer in _DELIMITERS[:index]):
                    return delimiter
        best = max(shares, key=shares.__getitem__)
        if suffix == ".csv":
            return best
        # Plain sentences have commas too, so without that suffix nearly every row has to agree.
        return "\t" if suffix == ".tsv" or shares["\t"] >= 0.5 or shares[best] < 0.9 else best

    def _find_header(self, sample: list[Record]) -> Record | None:
        for index, (number, cells) in enumerate(sample[:_TITLE_ROWS]):
            names = [column_name(cell) for cell in cells]
            if self._is_header(names):
                # Straight after rows like itself, "it, es" is two short words rather than two languages.
                follows_data = number == index + 1 > 1 and all(
                    _count_filled(above) >= _count_filled(names) for _, above in sample[:index]
                )
                if not (follows_data and max(map(len, names)) <= 3):
                    return number, names
        return None


@lru_cache(maxsize=1024)
def column_name(text: str) -> str:
    """The form in which columns are named: lower case, with single spaces."""
    return " ".join(clean(text).lower().lstrip("#").split())


def _take_sample(lines: Iterator[Line]) -> list[Line]:
    sample: list[Line] = []
    size = 0
    for line in lines:
        if sample or line[1].strip():
            sample.append(line)
            size += len(line[1])
        if len(sample) == _SAMPLE_LINES or size > _SAMPLE_CHARACTERS:
            break
    return sample


def _records(start: list[Line], delimiter: str) -> list[Record]:
    return [record for record in split_records(start, delimiter, start) if _width(record[1])]


def _width(cells: list[str]) -> int:
    """The number of cells, less the empty ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _count_filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _most_common(numbers: Iterable[int]) -> int:
    """The most frequent number, the smaller of a tie, or 0 of none."""
    counts = Counter(numbers)
    return max(sorted(counts), key=counts.__getitem__, default=0)


def _share_of_even_rows(sample: list[Record]) -> float:
    length = _most_common(len(cells) for _, cells in sample if len(cells) > 1)
    return sum(len(cells) == length for _, cells in sample) / max(1, len(sample))


def _repeats(cells: list[str], names: list[str]) -> bool:
    return len(cells) == len(names) and all(
        cell.strip().lower() == name for cell, name in zip(cells, names, strict=True)
    )


def _doubt(cells: list[str], delimiter: str) -> str | None:
    """Two stray quotes make one valid cell of the rows between them. Only the shape of its lines tells."""
    text = delimiter.join(cells)
    if "\n" not in text:
        return None
    lines = [line for line in text.split("\n") if line.strip()]
    whole = sum(line.count(delimiter) == len(cells) - 1 for line in lines)
    if whole > max(1, len(lines) / 2):
        return "a quoted cell whose lines look like whole rows; if they are, remove the stray quote"
    return None


def _is_json(start: list[Line], suffix: str) -> bool:
    if suffix in (".jsonl", ".ndjson", ".json", ".tsv", ".csv"):
        return "json" in suffix
    return bool(start and re.match(r'\s*(\[\s*)?(\{\s*("|$)|\[\s*$)', start[0][1]))


def _nests_too_deeply(text: str) -> bool:
    if text.count("{") + text.count("[") <= limits.JSON_DEPTH:
        return False
    brackets = re.findall(r"[][{}]", _JSON_STRING.sub("", text))
    return any(depth > limits.JSON_DEPTH for depth in accumulate(1 if b in "[{" else -1 for b in brackets))


def json_row(text: str, file: str, number: int) -> Row:
    if _nests_too_deeply(text):
        raise InputError(f"JSON nests deeper than {limits.JSON_DEPTH} levels", file, number)
    try:
        value = _JSON.decode(text.strip())
    except ValueError:
        return Row(number, {}, "invalid JSON")
    if not isinstance(value, dict):
        return Row(number, {}, "JSON that is not an object")
    cells = dict(_flatten(value))
    if "\\u" in text and any(_SURROGATE.search(name + cell) for name, cell in cells.items()):
        return Row(number, {}, "half of a surrogate pair in a \\u escape")
    return Row(number, cells, fields=value)


def _flatten(fields: dict[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is None or isinstance(value, str):
            yield column_name(prefix + key), value or ""
