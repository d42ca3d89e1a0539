import bz2
import codecs
import gzip
import io
import lzma
import os
import tarfile
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dragoman import limits
from dragoman.errors import InputError
from dragoman.text.lines import clean, expand, read_lines

LINES = ["Ein Mädchen läuft.", "", "  你好 😀 ", "B"]
TEXT = "\n".join(LINES) + "\n"


class Trickle:
    """A pipe that delivers a few bytes at a time."""

    def __init__(self, data, step=1):
        self.stream, self.step = io.BytesIO(data), step

    def read(self, size):
        return self.stream.read(min(size, self.step))


def read(data, encoding=None):
    return list(read_lines(io.BytesIO(data), encoding, "a.txt"))


SAVED_AS = {
    "plain": TEXT.encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "no final newline": TEXT[:-1].encode(),
    "joined boms": b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES) + codecs.BOM_UTF8,
    "gzip": gzip.compress(TEXT.encode()),
    "joined gzip": gzip.compress(TEXT[:5].encode()) + gzip.compress(TEXT[5:].encode()),
    "gzip of utf-16": gzip.compress(TEXT.encode("utf-16")),
    "bzip2": bz2.compress(TEXT.encode()),
    "xz": lzma.compress(TEXT.encode()),
    **{name: f"\ufeff{TEXT}".encode(name) for name in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")},
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_saved_form_reads_as_the_clean_file(form, tmp_path):
    (tmp_path / "a").write_bytes(SAVED_AS[form])
    assert list(read_lines(tmp_path / "a")) == LINES
    assert list(read_lines(Trickle(SAVED_AS[form]))) == LINES


@pytest.mark.parametrize("inside", ["\r", "\u2028", "\u2029", "\x85", "\f", "\v", "\x1c", "\0"])
def test_only_a_line_feed_ends_a_line(inside):
    assert read(f"one{inside}two\nthree\n".encode()) == [f"one{inside}two", "three"]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n\r\ufeff"))),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from([bytes, gzip.compress]),
    st.integers(1, 40),
)
def test_round_trip(lines, ending, encoding, pack, step):
    lines = ["first", *lines]
    data = pack("".join(line + ending for line in lines).encode(encoding))
    assert list(read_lines(Trickle(data, step))) == lines


@pytest.mark.parametrize("first", ["", "B", "P", "Hello"])
def test_a_line_is_yielded_while_the_pipe_is_still_open(first):
    reader, writer = os.pipe()
    os.set_blocking(reader, False)  # Waiting for more would end the input, and fail the test, not hang it.
    with os.fdopen(reader, "rb") as pipe, os.fdopen(writer, "wb", buffering=0) as feed:
        lines = read_lines(pipe)
        for line in (first, "second", "third"):
            feed.write(f"{line}\n".encode())
            assert next(lines) == line


@pytest.mark.parametrize("ending", [b"\n", b"\r"])
def test_bad_bytes_name_the_file_the_line_and_the_option(ending):
    data = ("läuft".encode() + ending) * 30_000 + b"l\xe4uft" + ending
    with pytest.raises(InputError, match=r"a\.txt:30001: .*--encoding"):
        read(data)


def test_a_file_cut_inside_a_character_is_refused():
    with pytest.raises(InputError, match=r"a\.txt:2"):
        read("a\nä".encode()[:-1])


def test_the_given_encoding_counts_unless_there_is_a_mark():
    assert read("läuft €".encode("cp1252"), "cp1252") == ["läuft €"]
    assert read("läuft".encode("utf-16"), "cp1252") == read("läuft".encode("utf-8-sig"), "latin-1")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("text", ["A dog.\nA cat.\n", "Собака бежит\n", "你好\n再见\n", "Hi"])
def test_wide_text_without_a_mark_is_never_misread(text, encoding):
    for wrong in (None, "latin-1"):
        with pytest.raises(InputError, match="--encoding"):
            read(text.encode(encoding), wrong)
    assert read(text.encode(encoding), encoding) == text.splitlines()


@pytest.mark.parametrize("actual", ["utf-8", "cp1252"])
@pytest.mark.parametrize("lines", [["für"], ["café"], ["plain"] * 200_000 + ["für"]])
def test_utf8_is_recognised_although_a_legacy_encoding_is_given(lines, actual):
    data = "\n".join(lines).encode(actual)
    assert read(data, "cp1252") == lines
    assert list(read_lines(Trickle(lines[-1].encode(actual)), "cp1252")) == lines[-1:]


def test_legacy_text_that_opens_like_utf8_is_never_garbled(tmp_path):
    lines = ["Spaß“", *["plain"] * 20_000, "für"]
    data = "\n".join(lines).encode("cp1252")
    (tmp_path / "a").write_bytes(data)
    assert list(read_lines(tmp_path / "a", "cp1252")) == lines
    with pytest.raises(InputError, match=r":20002: .*one encoding"):
        list(read_lines(Trickle(data, 6), "cp1252"))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32-be"])
def test_utf8_is_not_read_as_a_wide_encoding(encoding):
    assert read("für\n".encode(), encoding) == ["für"]
    with pytest.raises(InputError, match="--encoding"):
        read(b"A dog\n", encoding)


def test_a_wide_encoding_with_no_mark_needs_its_byte_order():
    with pytest.raises(InputError, match="--encoding utf-16-le or utf-16-be"):
        read("A dog\n".encode("utf-16-be"), "utf-16")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("shift", range(4))
def test_a_character_at_the_edge_of_a_block_is_whole(encoding, shift):
    lines = ["a" * shift, *["😀一ä" * 9] * 10_000]
    assert read("\n".join(lines).encode(encoding), "cp1252") == lines


@pytest.mark.parametrize("encoding", ["klingon", "hex", "rot13", "unicode_escape", "", "a\0"])
def test_names_that_are_not_text_encodings_are_refused(encoding):
    with pytest.raises(InputError, match="not a text encoding"):
        read(b"a\n", encoding)


def test_binary_files_are_refused():
    sheet, archive = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(sheet, "w") as file:
        file.writestr("sheet1.xml", "<a/>")
    with tarfile.open(fileobj=archive, mode="w:gz") as file:
        file.addfile(tarfile.TarInfo("train.en"))
    for data in (sheet.getvalue(), archive.getvalue(), bytes(500)):
        with pytest.raises(InputError, match="not a text file"):
            read(data)


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_damaged_compression_is_refused(pack):
    data = pack(TEXT.encode() * 50)
    with pytest.raises(InputError, match="cut short"):
        read(data[:-12])
    with pytest.raises(InputError, match=r"a\.txt"):
        read(data[:30] + bytes(20) + data[50:])


def test_missing_files_and_folders_are_refused(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        list(read_lines(tmp_path / "absent"))
    with pytest.raises(InputError, match="folder"):
        list(read_lines(tmp_path))


def test_a_long_line_is_refused_without_reading_all_of_it():
    longest = b"a" * limits.LINE_CHARACTERS
    assert len(read(longest + b"\r\n")) == 1
    for start, line in [(b"", 1), (b"ok\n", 2)]:
        stream = io.BytesIO(start + longest * 5)
        with pytest.raises(InputError, match=f":{line}: the line is longer"):
            list(read_lines(stream))
        assert stream.tell() < 2 * len(longest)


def test_a_large_file_with_only_carriage_returns_streams(monkeypatch):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 20)
    pipe = Trickle(b"A dog.\r" * 200_000, step=1000)
    lines = read_lines(pipe)
    assert next(lines) == "A dog."
    assert pipe.stream.tell() < 500_000
    assert list(lines) == ["A dog."] * 199_999


def test_a_bomb_is_refused_before_most_of_its_lines_are_read(monkeypatch):
    packed = gzip.compress(b"A dog.\n" * 1_000_000)
    assert len(read(packed)) == 1_000_000
    monkeypatch.setattr(limits, "COMPRESSION_ALLOWANCE_BYTES", 5_000_000)
    lines = []
    with pytest.raises(InputError, match="times its size"):
        lines.extend(read_lines(io.BytesIO(packed)))
    assert len(lines) < 200_000


def test_the_size_limit_holds_for_files_and_pipes(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "CORPUS_FILE_BYTES", 10)
    (tmp_path / "a").write_bytes(b"a\n" * 6)
    for source in (tmp_path / "a", io.BytesIO(b"a\n" * 6)):
        with pytest.raises(InputError, match="larger than"):
            next(read_lines(source))


def test_clean_only_trims_and_composes():
    assert clean(" \tMa\u0308dchen\u00a0") == "Mädchen"
    kept = "a\u200db，m²  😀 ᚠ ﬁ"
    assert clean(kept) == kept


def test_text_that_resembles_an_archive_is_text():
    line = "a" * 255 + " gustar mañana"
    assert line.index("ustar") == 257
    assert read(line.encode()) == [line]


def test_compression_goes_by_content(tmp_path):
    (tmp_path / "a.gz").write_text(TEXT, "utf-8")
    assert list(read_lines(tmp_path / "a.gz")) == LINES


def test_expand(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("b.en", "a.en", "[a].de", "a.de"):
        (tmp_path / name).touch()
    (tmp_path / "c.en").mkdir()
    assert [path.name for path in expand(["[a].de", "~/*.en"])] == ["[a].de", "a.en", "b.en"]
    for pattern, cause in [("*.fr", "no file matches"), ("a.fr", "no such file"), ("c.en", "folder")]:
        with pytest.raises(InputError, match=cause):
            expand([pattern])
