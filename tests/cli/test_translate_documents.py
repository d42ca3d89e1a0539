import pytest
from document_helpers import body_of, docx

import dragoman

SRT = "1\n00:00:01,000 --> 00:00:02,000\n{}\n\n2\n00:00:02,000 --> 00:00:03,000\n<i>{}</i>\n"


@pytest.fixture(scope="module")
def model(trained):
    return dragoman.load(trained)


@pytest.fixture(scope="module")
def pair(model, toy):
    return toy[2000][0], model.translate(toy[2000][0])[0].text


def test_the_suffix_or_the_flag_chooses_the_format(cli, trained, pair, tmp_path):
    source, expected = (SRT.format(each, each) for each in pair)
    (file := tmp_path / "film.srt").write_text(source)
    assert cli("translate", trained.path, "--input-format", "srt", stdin=source).out == expected
    as_lines = cli("translate", trained.path, file, "--input-format", "text", "--format", "jsonl")
    assert len(as_lines.out.splitlines()) == source.count("\n")
    assert cli("translate", trained.path, file, "-o", file).status == 0
    assert file.read_text() == expected


def test_a_sentence_over_two_cues_is_translated_whole(model, pair):
    words = pair[0].split()
    [result] = model.translate(SRT.format(" ".join(words[:3]), " ".join(words[3:])), input_format="srt")
    lines = result.text.splitlines()
    assert result.text == SRT.format(lines[2], lines[6][3:-4])
    assert f"{lines[2]} {lines[6][3:-4]}" == pair[1]


def test_python_takes_strings_and_bytes(model, pair):
    source, expected = pair
    pages = model.translate([f"<p>{source}", "<hr>", f"<li>{source}".encode("utf-16")], input_format="html")
    assert [each.text for each in pages] == [f"<p>{expected}", "<hr>", f"<li>{expected}"]
    body = "<w:p><w:r><w:t>{}</w:t></w:r></w:p>"
    [result] = model.translate(docx(body.format(source)), input_format="docx")
    assert (body_of(result.content), result.text.splitlines()[0]) == (body.format(expected), expected)
    for options, message in [
        ({"input_format": "md"}, "one of"),
        ({"input_format": "po", "n_best": 2}, "n-best"),
    ]:
        with pytest.raises(dragoman.InputError, match=message):
            model.translate("", **options)


def test_what_befell_the_segments_is_reported(cli, trained, model, pair):
    page = f"<p>{pair[0]}<p>{pair[0]}"
    assert model.translate(page, input_format="html", max_length=2)[0].truncated
    done = cli("translate", trained.path, "--input-format", "html", "--max-length", "2", stdin=page)
    assert "cut 2 of 2 translations, first on segment 1" in done.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "film.srt:1: 'Prose.' is in no cue"),
        (["--stream"], "--input-format text"),
        (["--n-best", "2"], "--input-format text"),
        (["--format", "jsonl"], "--input-format text"),
        (["--input-format", "pdf"], "one of text, html"),
        (["--input-format", "html"], "does not write .srt files"),
    ],
)
def test_a_refusal_writes_nothing(cli, trained, tmp_path, arguments, message):
    (file := tmp_path / "film.srt").write_text("Prose.\n")
    done = cli("translate", trained.path, file, "-o", tmp_path / "out.srt", *arguments)
    assert (done.status, message in done.err) == (2, True)
    assert not (tmp_path / "out.srt").exists()
