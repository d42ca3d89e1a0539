import shutil
import subprocess

import pytest
from document_helpers import docx, read, translated

from dragoman import InputError, limits
from dragoman.documents.document import format_by_suffix, whole

SAMPLES = {
    "html": "<!DOCTYPE html>\n<P class=a>a <b>red</b>\n  dog<br/>\n<pre>1</pre>\n",
    "markdown": "# a dog\n\n* a **red**\n  dog\n\n[1]: /2\n",
    "srt": "1\n00:00:01,000 --> 00:00:02,000\na <i>red</i>\ndog\n\n2\n00:00:02,000 --> 00:00:03,000\nruns.\n",
    "vtt": "WEBVTT\n\n00:01.000 --> 00:02.000 line:0\n<v Ann>a <i>red</i>\ndog\n",
    "po": 'msgid ""\nmsgstr "Content-Type: text/plain; charset=CHARSET\\n"\n\n'
    '#, c-format\nmsgid "a \\"red\\" dog\\n"\nmsgstr ""\n',
    "xliff": '<xliff version="1.2">\n<trans-unit id="1"><source>a <g id="1">red</g> dog</source></trans-unit>'
    "</xliff>",
    "docx": docx("<w:p><w:r><w:t>a red dog</w:t></w:r></w:p>"),
}
TEXTS = [format for format in SAMPLES if format != "docx"]


@pytest.mark.parametrize("format", SAMPLES)
def test_a_translator_that_changes_nothing_gives_the_file_back(format):
    assert read(SAMPLES[format], format).segments
    assert translated(SAMPLES[format], format, str) == SAMPLES[format]


@pytest.mark.parametrize("format", TEXTS)
def test_line_ends_and_a_byte_order_mark_stay(format):
    source, expected = SAMPLES[format], translated(SAMPLES[format], format)
    assert translated(source.replace("\n", "\r\n"), format) == expected.replace("\n", "\r\n")
    assert translated("\ufeff" + source, format) == "\ufeff" + expected
    assert translated(source.encode("utf-16"), format) == expected.encode()


@pytest.mark.parametrize(
    ("format", "source"),
    [
        ("html", '<meta http-equiv="Content-Type" content="text/html; charset=iso-8859-1"><p>“café”'),
        (
            "po",
            'msgid ""\nmsgstr ""\n"Content-Type: text/plain; charset=CP1252\\n"\n\nmsgid "“café”"\nmsgstr ""',
        ),
        (
            "xliff",
            "<?xml version='1.0' encoding='windows-1252'?><xliff><trans-unit><source>“café”</source>"
            "</trans-unit></xliff>",
        ),
    ],
)
def test_a_declared_encoding_is_read_and_becomes_utf8(format, source):
    written = translated(source.encode("cp1252"), format, lambda text: text + "Ж").decode()
    assert "“café”Ж" in written
    assert "UTF-8" in written


def test_an_encoding_that_is_not_declared_is_asked_for():
    content = SAMPLES["srt"].replace("runs", "café").encode("cp1252")
    with pytest.raises(InputError, match=r"file:8: .*--encoding"):
        read(content, "srt")
    assert read(content, "srt", "cp1252").segments[0].endswith("café.")


def test_limits(monkeypatch):
    monkeypatch.setattr(limits, "DOCUMENT_TEXT_BYTES", 20)
    for format, source in SAMPLES.items():
        with pytest.raises(InputError, match="limit of 20 bytes"):
            read(source, format)
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 10)
    with pytest.raises(InputError, match="limit of 10 bytes"):
        whole(iter(lambda: b"endless", None), "file")


def test_suffixes():
    names = ["a.SRT", "a.pot", "a.md.gz", "a.xlf", "a.htm", "a.en", "-"]
    assert list(map(format_by_suffix, names)) == ["srt", "po", "markdown", "xliff", "html", "text", "text"]


@pytest.mark.parametrize(
    ("format", "command"),
    [
        ("po", "msgfmt -c --use-fuzzy -o - {}"),
        ("srt", "ffmpeg -v error -i {} -f ass -"),
        ("vtt", "ffmpeg -v error -i {} -f ass -"),
        ("docx", "pandoc -t plain {}"),
    ],
)
def test_an_outside_tool_opens_the_translation(format, command, tmp_path):
    if not shutil.which(command.split()[0]):
        pytest.skip("the tool is not installed")
    file = tmp_path / f"out.{format}"
    document = read(SAMPLES[format], format)
    file.write_bytes(document.write([each.replace("dog", 'Hünd <&"\\') for each in document.segments]))
    arguments = [word.format(file) for word in command.split()]
    assert "Hünd".encode() in subprocess.run(arguments, capture_output=True, check=True).stdout
