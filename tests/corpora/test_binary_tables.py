import datetime
import logging
import sys
import zipfile

import pytest

from dragoman import limits
from dragoman.corpora.binary_tables import binary_table
from dragoman.errors import InputError

openpyxl = pytest.importorskip("openpyxl")
arrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")


def table(path):
    return binary_table(str(path), lambda names: {"audio", "text"} <= set(names))


@pytest.fixture
def shard(tmp_path):
    def write(rows, **options):
        parquet.write_table(arrow.Table.from_pylist(rows), tmp_path / "a.parquet", **options)
        return tmp_path / "a.parquet"

    return write


@pytest.fixture
def book(tmp_path):
    def write(hidden=(), **sheets):
        workbook = openpyxl.Workbook()
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            sheet.sheet_state = "hidden" if title in hidden else "visible"
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return write


def test_parquet_structs_are_columns_and_bytes_are_not_loaded(shard):
    first = {"Audio": {"bytes": b"RIFF", "path": "a.wav"}, "text": "Hi", "start": 0.5, "tags": ["x"]}
    rows = table(shard([first, {}]))
    assert (rows.columns, rows.binary) == (["audio.path", "text", "start"], {"audio.bytes": "Audio.bytes"})
    full, empty = rows
    assert (full.line, full.cells) == (1, {"audio.path": "a.wav", "text": "Hi", "start": "0.5"})
    assert full.fields == {"Audio": {"path": "a.wav"}, "text": "Hi", "start": "0.5"}
    assert (empty.line, empty.cells["audio.path"], empty.fields["text"]) == (2, "", None)


def test_parquet_is_streamed_even_from_one_row_group(shard):
    def most_memory(count):
        rows = [{"text": f"{number:099}"} for number in range(count)]
        path = shard(rows, compression="none", use_dictionary=False)
        return max(arrow.total_allocated_bytes() for row in table(path) if row.line % 1000 == 0)

    assert most_memory(150_000) < 1.5 * most_memory(30_000)


def test_a_sheet_has_titles_short_rows_and_typed_cells(book):
    rows = [["My clips"], [], [None, "Audio", "Text", "Start"], [None, "a.wav", 42, datetime.time(0, 1, 2)]]
    typed, short = table(book(Clips=[*rows, [None, "b.wav", "one_x000D_\ntwo"]]))
    assert (typed.line, typed.cells) == (4, {"1": "", "audio": "a.wav", "text": "42", "start": "00:01:02"})
    assert (short.cells["text"], short.cells["start"], short.doubt) == ("one\r\ntwo", "", None)


def test_of_several_sheets_only_one_may_have_a_header(book, caplog):
    clips = [["audio", "text"], ["a.wav", "Hi"]]
    with caplog.at_level(logging.WARNING, "dragoman"):
        [row] = table(book(Notes=[["Read", "me"]], Clips=clips, Old=clips, hidden=["Old"]))
    assert row.cells["text"] == "Hi"
    assert "no header is found in Notes" in caplog.text
    with pytest.raises(InputError, match="has the sheets Train, Test"):
        table(book(Train=clips, Test=clips))


def test_damaged_files_are_refused(shard, book):
    for path in (shard([{"text": "a"}]), book(Clips=[["a"]])):
        path.write_bytes(path.read_bytes()[:-30])
        with pytest.raises(InputError, match=f"{path.name}: cannot be read as"):
            table(path)


def test_the_limits_hold(shard, book, monkeypatch):
    monkeypatch.setattr(limits, "COMPRESSION_ALLOWANCE_BYTES", 100_000)
    with pytest.raises(InputError, match="times its size"):
        list(table(shard([{"text": "a" * 1000}] * 10_000)))
    with zipfile.ZipFile(path := book(Clips=[["a"]]), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(10_000_000))
    with pytest.raises(InputError, match="times its size"):
        table(path)
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 10)
    for path in (shard([{"text": "a"}, {"text": "a" * 11}]), book(Clips=[["a"], ["a" * 11]])):
        with pytest.raises(InputError, match=":2: the row is longer"):
            table(path)


@pytest.mark.parametrize(("module", "extra"), [("pyarrow.parquet", "parquet"), ("openpyxl", "xlsx")])
def test_a_missing_library_names_its_extra(module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"the {extra} extra"):
        table(f"a.{extra}")
