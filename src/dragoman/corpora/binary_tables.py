"""Tables from Parquet files and Excel workbooks, each through the library of an extra."""

import io
import logging
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from dragoman import limits
from dragoman.corpora.tables import IsHeader, Record, Row, Table, column_name, flatten, grid_table
from dragoman.errors import InputError
from dragoman.extras import import_extra
from dragoman.text.lines import check_size

_BATCH_ROWS = 256
_SHEET_ROWS = 2**20  # Excel's own limit.


def binary_table(file: str, is_header: IsHeader) -> Table | None:
    """None for a file whose suffix is not that of Parquet or Excel. A row's `line` is its number."""
    suffix = Path(file).suffix.lower()
    if suffix in (".parquet", ".parq", ".pq"):
        return _parquet_table(file)
    if suffix in (".xlsx", ".xlsm"):
        return _sheet_table(file, is_header)
    return None


@contextmanager
def reading(file: str, form: str) -> Iterator[None]:
    """Name the file in whatever a library raises about it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot be read as {form}: {error}", file) from None


def open_parquet(file: str) -> Any:
    """A `pyarrow.parquet.ParquetFile` that holds a page of each column at a time, not a whole row group."""
    parquet = import_extra("pyarrow.parquet", "Parquet")
    with reading(file, "Parquet"):
        # A relative name with a colon could be taken for a URL.
        return parquet.ParquetFile(Path(file).absolute(), buffer_size=2**20, pre_buffer=False)


def _parquet_table(file: str) -> Table:
    parquet = open_parquet(file)
    # The fields of a struct are columns of their own here. Lists have no one cell, and are left out.
    leaves = [leaf for leaf in parquet.schema if not leaf.max_repetition_level]
    binary = [
        leaf.path for leaf in leaves if "BYTE" in leaf.physical_type and leaf.logical_type.type == "NONE"
    ]
    paths = [leaf.path for leaf in leaves if leaf.path not in binary]
    table = Table(file, _parquet_rows(parquet, paths, file), [column_name(path) for path in paths])
    table.binary = {column_name(path): path for path in binary}
    return table


def _parquet_rows(parquet: Any, paths: list[str], file: str) -> Iterator[Row]:
    stored = Path(file).stat().st_size
    number = unpacked = 0
    with closing(parquet), reading(file, "Parquet"):
        for batch in parquet.iter_batches(_BATCH_ROWS, columns=paths, use_threads=False):
            for values in batch.to_pylist():
                number += 1
                fields = _as_text(values)
                cells = dict.fromkeys(map(column_name, paths), "") | dict(flatten(fields))
                unpacked += 1 + _checked_length(list(cells.values()), file, number)
                yield Row(number, cells, fields=fields)
            check_size(unpacked, stored, file)


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_text(inner) for key, inner in value.items()}
    return None if value is None else str(value)


def _checked_length(cells: list[str], file: str, number: int) -> int:
    if (length := sum(map(len, cells))) > limits.LINE_CHARACTERS:
        cause = f"the row is longer than the limit of {limits.LINE_CHARACTERS:,} characters"
        raise InputError(cause, file, number)
    return length


def _sheet_table(file: str, is_header: IsHeader) -> Table:
    """The one visible sheet that has rows, or else the one that has a header."""
    openpyxl = import_extra("openpyxl", "An .xlsx file")
    with reading(file, "a workbook"), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(file) as archive:
            check_size(sum(part.file_size for part in archive.infolist()), Path(file).stat().st_size, file)
        book = openpyxl.load_workbook(io.BytesIO(Path(file).read_bytes()), read_only=True, data_only=True)
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    tables = {sheet.title: grid_table(_sheet_records(sheet, file), file, is_header, "") for sheet in sheets}
    filled = [title for title, table in tables.items() if table.sample]
    chosen = [title for title in filled if tables[title].has_header] or filled
    if len(chosen) > 1:
        raise InputError(f"has the sheets {', '.join(chosen)}; save each as a file of its own", file)
    if others := [title for title in filled if title not in chosen]:
        logging.getLogger(__name__).warning(
            "%s: reading the sheet %s, since no header is found in %s.", file, chosen[0], ", ".join(others)
        )
    return tables[chosen[0]] if chosen else Table(file, iter(()))


def _sheet_records(sheet: Any, file: str) -> Iterator[Record]:
    unescape = import_extra("openpyxl.utils.escape", "An .xlsx file").unescape
    sheet.reset_dimensions()  # Some programs state too few rows.
    stored = Path(file).stat().st_size
    unpacked = 0
    with reading(file, "a workbook"):
        for number, values in enumerate(islice(sheet.values, _SHEET_ROWS), 1):
            cells = ["" if value is None else unescape(str(value)) for value in values]
            unpacked += len(cells) + _checked_length(cells, file, number)
            check_size(unpacked, stored, file)
            yield number, cells
