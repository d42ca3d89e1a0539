"""Rows with named columns, streamed from TSV, CSV or JSON Lines."""

import csv
import json
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

from dragoman import limits
from dragoman.errors import InputError
from dragoman.text.lines import clean, excerpt, uncompressed_name

SAMPLE_ROWS = 200
TOTALS = "a row of totals"
_SAMPLE_CHARACTERS = 2**20
_TITLE_ROWS = 10
_LINES_IN_A_CELL = 1000
# Where several fit equally, the one that is rarer in sentences is the delimiter.
_DELIMITERS = ("\t", " ||| ", ";", "|", ",")
_EXTRA = {"\t": "an extra tab", "": "a cell beyond the last column"}
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_TSV_CELL = re.compile(rf"{_QUOTED.pattern}(?![^\t\n])|[^\t\n]+")
TOTAL_ROW = re.compile(
    r"\s*(grand |sub-?)?(totals?|totale|totaal|sum|summe|suma|somme|gesamt|count"
    r"|итого|всего|合計|合计|总计):? *+\t\s*+\d[\d\s.,:%]*",
    re.IGNORECASE,
)
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_SURROGATE = re.compile(r"[\ud800-\udfff]")
csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))

Line = tuple[int, str]
Record = tuple[int, list[str]]
IsHeader = Callable[[list[str]], bool]


class Row(NamedTuple):
    """Cells by column name. A row that cannot be read has only its `text`, and a `fault` to say why.

    A row that may have been misread has its cells, and a `doubt`. A row of JSON or Parquet also has
    its `fields`, the object itself with numbers as text, for the lists and nulls that cells cannot show.
    """

    line: int
    cells: dict[str, str]
    fault: str | None = None
    doubt: str | None = None
    fields: dict[str, Any] | None = None
    text: str = ""


class Table:
    """The rows of one file, to be iterated once. `sample` holds the first of them.

    Without a header, the columns are named "1", "2" and so on. `{"a": {"b": 1}}` has "1" in column "a.b".
    Parquet's columns of bytes are not read: `binary` maps their names to their paths in the file's schema.
    """

    def __init__(
        self, file: str, rows: Iterator[Row], columns: list[str] | None = None, has_header: bool = True
    ):
        self.file = file
        self.has_header = has_header
        self.binary: dict[str, str] = {}
        self.sample = list(islice(rows, SAMPLE_ROWS))
        # A key missing from the first row must not change the order of the columns.
        fullest_first = sorted(self.sample, key=lambda row: -len(row.cells))
        self.columns = columns or list(dict.fromkeys(name for row in fullest_first for name in row.cells))
        # The first row that is more than a title.
        full = (row for row in self.sample if _count_filled(row.cells.values()) > 1)
        self.first = next(chain(full, fullest_first), Row(0, {}))
        self._rows = chain(self.sample, rows)

    def __iter__(self) -> Iterator[Row]:
        return self._rows

    def find(self, name: str) -> str | None:
        """The column that --column means: by its name, the end of a nested key, or its number from 1."""
        name = column_name(name)
        nested = [column for column in self.columns if column.endswith(f".{name}")]
        if name in self.columns or len(nested) == 1:
            return name if name in self.columns else nested[0]
        return {str(number): column for number, column in enumerate(self.columns, 1)}.get(name)

    def column(self, role: str, name: str) -> str:
        if (column := self.find(name)) is None:
            raise self.unclear(f"has no column {name!r}", role)
        return column

    def unclear(self, cause: str, *roles: str) -> InputError:
        """A refusal that shows the columns, and the flags that would settle it."""
        flags = " ".join(f"--column {role}=NAME" for role in roles)
        if self.has_header or not self.first.cells:
            columns = ", ".join([*self.binary, *self.columns][:40]) or "none"
            return InputError(f"{cause}. Its columns are {columns}; choose with {flags}", self.file)
        shown = islice(self.first.cells.items(), 20)
        cells = ", ".join(f"{name} ({excerpt(cell, 30)})" for name, cell in shown)
        advice = f"choose with {flags}, where NAME is a column's number, or its name if this row is a header"
        return InputError(f"{cause}. Its columns are {cells}; {advice}", self.file, self.first.line)


@lru_cache(maxsize=1024)
def column_name(text: str) -> str:
    """The form in which columns are named: lower case, with single spaces."""
    return " ".join(clean(text).lower().lstrip("#").split())


def tsv_line(cells: Iterable[str]) -> str:
    """A space keeps a spreadsheet from taking a cell for a formula, and our readers trim it."""
    safe = (f" {cell}" if cell.startswith(("=", "+", "-", "@")) else cell for cell in cells)
    quoted = ('"' + cell.replace('"', '""') + '"' if re.search('["\t\r\n]', cell) else cell for cell in safe)
    return "\t".join(quoted) + "\n"


def text_table(lines: Iterable[str], file: str, is_header: IsHeader) -> Table:
    """`is_header` is asked about the first few rows of a TSV or CSV, as column names."""
    rest = enumerate(lines, 1)
    start = _first_lines(rest)
    first = start[0][1] if start else ""
    suffix = uncompressed_name(file).suffix.lower()
    opens_like_json = re.match(r'\s*(\[\s*)?(\{\s*("|$)|\[\s*$)', first)
    if suffix in (".jsonl", ".ndjson", ".json") or (opens_like_json and suffix not in (".tsv", ".csv")):
        if re.match(r"\s*(\[\s*(\{|$)|\{\s*$)", first):
            cause = "this is JSON, but JSON Lines is needed: one whole object a line"
            raise InputError(f"{cause} (jq -c '.[]' converts a list)", file, start[0][0])
        filled = (line for line in chain(start, rest) if line[1].strip())
        return Table(file, (json_row(text, file, number) for number, text in filled))
    if declared := re.fullmatch(r'"?sep=([^"\r])"?[,;\t ]*', first, re.IGNORECASE):
        delimiter, start = declared[1], start[1:]
    else:
        delimiter = _choose_delimiter(start, suffix, is_header)
    return grid_table(_records(chain(start, rest), delimiter, start), file, is_header, delimiter)


def grid_table(records: Iterator[Record], file: str, is_header: IsHeader, delimiter: str) -> Table:
    """Find the header among rows of cells, and leave out titles and blank rows. A sheet has no delimiter."""
    records = (record for record in records if "".join(record[1]).strip())
    sample = list(islice(records, SAMPLE_ROWS))
    header_line, names = _find_header(sample, is_header) or (0, [])
    body = [cells for number, cells in sample if number > header_line]
    usual_length = _most_common(len(cells) for cells in body if len(cells) > 1)
    if names:
        width = max(_width(names), min(len(names), usual_length))
    else:
        width = _most_common(_width(cells) for cells in body if _width(cells) > 1) or 1
    columns = [name or str(index + 1) for index, name in enumerate((names or [""] * width)[:width])]
    too_many = _EXTRA.get(delimiter, f"an extra {delimiter.strip()!r} outside quotes")

    known = set(names) - {""}

    def rows() -> Iterator[Row]:
        order = columns
        for number, cells in chain(sample, records):
            text = "\t".join(cells)
            if number <= header_line:
                if number < header_line and _count_filled(cells) > 1:
                    yield Row(number, {}, "a row above the header", text=" ".join(cells))
            # Files joined with `cat` repeat their header, perhaps with its columns in another order.
            elif known and _repeats(known, cells):
                order = [column_name(cell) or str(index + 1) for index, cell in enumerate(cells)]
                order = order[: max(_width(cells), width)]
            # An extra delimiter can push text into an optional column, and only an empty cell off the end.
            elif len(cells) > len(order) and _width(cells) > (
                min(2, len(order)) if delimiter and len(cells) > usual_length else len(order)
            ):
                yield Row(number, {}, too_many, text=delimiter.join(cells))
            elif TOTAL_ROW.fullmatch(text):
                yield Row(number, {}, TOTALS, text=" ".join(cells))
            else:
                # A sheet stores no empty cells at the end of a row.
                cells += [""] * (0 if delimiter else len(order) - len(cells))
                doubt = _doubt(cells, delimiter) if delimiter and "\n" in text else None
                yield Row(number, dict(zip(order, cells, strict=False)), None, doubt)

    return Table(file, rows(), columns, has_header=bool(names))


def _first_lines(lines: Iterator[Line]) -> list[Line]:
    start: list[Line] = []
    size = 0
    for line in lines:
        if start or line[1].strip():
            start.append(line)
            size += len(line[1])
        if len(start) == SAMPLE_ROWS or size > _SAMPLE_CHARACTERS:
            break
    return start


def _choose_delimiter(start: list[Line], suffix: str, is_header: IsHeader) -> str:
    samples = {
        delimiter: [record for record in _records(iter(start), delimiter, start) if _width(record[1])]
        for delimiter in _DELIMITERS
    }
    shares = {delimiter: _share_of_even_rows(sample) for delimiter, sample in samples.items()}
    if suffix != ".csv" and shares["\t"] > 0.5:
        return "\t"
    for index, (delimiter, sample) in enumerate(samples.items()):
        if header := _find_header(sample, is_header):
            # "Hi, Ben" names two languages, but not in a row that a rarer delimiter splits like the rest.
            text = dict(start)[header[0]]
            if not any(shares[rarer] >= 0.9 and rarer in text for rarer in _DELIMITERS[:index]):
                return delimiter
    best = max(shares, key=shares.__getitem__)
    if suffix == ".csv":
        return best
    # Plain sentences have commas too, so without that suffix nearly every row has to agree.
    return "\t" if suffix == ".tsv" or shares["\t"] >= 0.5 or shares[best] < 0.9 else best


def _find_header(sample: list[Record], is_header: IsHeader) -> Record | None:
    for index, (number, cells) in enumerate(sample[:_TITLE_ROWS]):
        names = [column_name(cell) for cell in cells]
        if is_header(names):
            # Below rows like itself, "it, es" is a pair of short words, and "German, English" a joined file.
            above = [line for line, row in sample[:index] if _count_filled(row) >= _count_filled(names)]
            doubts = (number - 1 in above) + (len(above) > 2)
            if not doubts or (doubts == 1 and is_header([name for name in names if len(name) > 3])):
                return number, names
    return None


def _records(lines: Iterator[Line], delimiter: str, start: list[Line]) -> Iterator[Record]:
    """The number of each record's first line, and its cells. Quotes that are not CSV's are text."""
    is_quoted = _tsv_quoting(start) if delimiter == "\t" else None
    closing_space = re.compile(rf'(?<!")((?:"")*+") +(?={re.escape(delimiter)}|$)')
    again: deque[Line] = deque()
    taken: list[Line] = []

    def next_line() -> Line | None:
        return again.popleft() if again else next(lines, None)

    def feed() -> str:
        if len(taken) > _LINES_IN_A_CELL or not (line := next_line()):
            raise csv.Error
        taken.append(line)
        return (closing_space.sub(r"\1", line[1]) if '" ' in line[1] else line[1]) + "\n"

    reader = csv.reader(iter(feed, None), delimiter=delimiter[0], skipinitialspace=True, strict=True)
    for number, text in iter(next_line, None):
        cells = None
        if '"' in text and len(delimiter) == 1:
            again.appendleft((number, text))
            taken.clear()
            with suppress(csv.Error):
                cells = next(reader)
            if not cells or (is_quoted and not is_quoted("\n".join(line for _, line in taken))):
                cells = None
                again.extendleft(reversed(taken[1:]))
        yield number, cells or text.split(delimiter)


def _tsv_quoting(start: list[Line]) -> Callable[[str], bool]:
    """Tells whether a record was quoted as spreadsheets and pandas do. In most TSV, quotes are text."""
    rows = [text.split("\t") for _, text in start if text.strip()]
    width = _most_common(len(row) for row in rows if len(row) > 1)
    cells = _TSV_CELL.findall("\n".join(text for _, text in start))
    # The sample may end inside a cell.
    cells = [
        cell for cell in (cells[:-1] if len(start) == SAMPLE_ROWS else cells) if any(map(str.isalpha, cell))
    ]
    quoted = [cell for cell in cells if _QUOTED.fullmatch(cell)]
    always = not any('"' in cell.strip('"') and not _QUOTED.fullmatch(cell) for cell in cells) and (
        any('""' in cell for cell in quoted)
        or (len(rows) > 1 and len(quoted) == len(cells) > 0)
        # Excel quotes every cell with a comma and no other. Speech does not keep to that for long.
        or (len(quoted) > 2 and quoted == [cell for cell in cells if "," in cell or "\n" in cell])
    )

    def is_csv(text: str) -> bool:
        if "\n" in text:
            # Lines are one record only if they have one row's tabs between them, so no row is swallowed.
            return text.count("\t") == width - 1
        if always or any('""' in cell[1:-1] and _QUOTED.fullmatch(cell) for cell in text.split("\t")):
            return True
        # A tab or a CR is quoted too, which shows if the row then has as many cells as the others.
        found = _TSV_CELL.findall(text)
        return len(found) in (width, len(rows[0])) and any(
            re.fullmatch(r'".*[\t\r].*"', cell) for cell in found
        )

    return is_csv


def _width(cells: list[str]) -> int:
    """The number of cells, less the empty ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _count_filled(cells: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _most_common(numbers: Iterable[int]) -> int:
    """The most frequent number, the smaller of a tie, or 0 of none."""
    counts = Counter(numbers)
    return max(sorted(counts), key=counts.__getitem__, default=0)


def _share_of_even_rows(sample: list[Record]) -> float:
    length = _most_common(len(cells) for _, cells in sample if len(cells) > 1)
    return sum(len(cells) == length for _, cells in sample) / max(1, len(sample))


def _repeats(header: set[str], cells: list[str]) -> bool:
    """Whether most of a row's cells are the header's names."""
    if header.isdisjoint(map(str.lower, map(str.strip, cells))):
        return False
    shared = len(header.intersection(map(column_name, cells)))
    return shared >= min(2, len(header)) and 2 * shared > _count_filled(cells)


def _doubt(cells: list[str], delimiter: str) -> str | None:
    """Two stray quotes make one valid cell of the rows between them. Only the shape of its lines tells."""
    lines = [line for line in delimiter.join(cells).split("\n") if line.strip()]
    whole = sum(line.count(delimiter) == len(cells) - 1 for line in lines)
    if whole > max(1, len(lines) / 2):
        return "a quoted cell whose lines look like whole rows; if they are, remove the stray quote"
    return None


def _check_depth(value: object, levels: int) -> None:
    if isinstance(value, dict | list):
        if not levels:
            raise RecursionError
        for inner in value.values() if isinstance(value, dict) else value:
            _check_depth(inner, levels - 1)


def json_row(text: str, file: str, number: int) -> Row:
    try:
        value = _JSON.decode(text.strip())
        if text.count("{") + text.count("[") > limits.JSON_DEPTH:
            _check_depth(value, limits.JSON_DEPTH)
    except RecursionError:
        raise InputError(f"JSON nests deeper than {limits.JSON_DEPTH} levels", file, number) from None
    except ValueError:
        return Row(number, {}, "invalid JSON", text=text)
    if not isinstance(value, dict):
        return Row(number, {}, "JSON that is not an object", text=text)
    cells = dict(flatten(value))
    if "\\u" in text and any(_SURROGATE.search(name + cell) for name, cell in cells.items()):
        return Row(number, {}, "half of a surrogate pair in a \\u escape", text=text)
    return Row(number, cells, fields=value)


def flatten(fields: dict[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        elif value is None or isinstance(value, str):
            yield column_name(prefix + key), value or ""
