import zipfile

import pytest
from document_helpers import body_of, docx, read, saying, segments, translated

from dragoman import InputError, limits

BOLD = "<w:rPr><w:b/></w:rPr>"


def run(text, properties=""):
    return f"<w:r>{properties}<w:t>{text}</w:t></w:r>"


def paragraph(*content):
    return f'<w:p><w:pPr><w:jc w:val="center"/></w:pPr>{"".join(content)}</w:p>'


def field(code, result):
    begin, separate, end = (
        f'<w:r><w:fldChar w:fldCharType="{role}"/></w:r>' for role in ("begin", "separate", "end")
    )
    return f"{begin}<w:r><w:instrText>{code}</w:instrText></w:r>{separate}{run(result)}{end}"


def link(text):
    return f'<w:hyperlink w:anchor="a">{run(text)}</w:hyperlink>'


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ([run("A d"), "<w:proofErr/>", run("og", '<w:rPr><w:lang w:val="en"/></w:rPr>')], ["A dog"]),
        ([run("A big "), run("red", BOLD), run(" "), link("car")], ["A big ⟦red⟧ ⟦car⟧"]),
        (
            [run("Page "), field("PAGE", "ii"), run(" of "), field("HYPERLINK a", "this")],
            ["Page ● of ⟦this⟧"],
        ),
        ([run("Name"), "<w:r><w:tab/></w:r>", run("Date")], ["Name", "Date"]),
        ([run("A dog"), '<w:r><w:footnoteReference w:id="1"/></w:r>', run(" runs")], ["A dog¦ runs"]),
        (
            [
                run("a "),
                "<w:del><w:r><w:delText>cat</w:delText></w:r></w:del>",
                f"<w:ins>{run('dog')}</w:ins>",
            ],
            ["a¦ ⟦dog⟧"],
        ),
    ],
)
def test_a_sentence_is_a_segment_whatever_its_runs(content, expected):
    assert segments(docx(paragraph(*content)), "docx") == [*expected, "Draft"]


def test_formatting_follows_its_words():
    source = docx(paragraph(run("A big "), run("red", BOLD), run(" "), link("car")))
    written = translated(
        source, "docx", lambda text: text if text == "Draft" else saying("{2}Auto{3} & {0}rot{1}")(text)
    )
    assert body_of(written) == paragraph(link("Auto"), run(" &amp; "), run("rot", BOLD))


def test_tables_text_boxes_and_fields():
    def body(one, two, three):
        box = f"<w:r><w:pict><w:txbxContent>{paragraph(run(two))}</w:txbxContent></w:pict></w:r>"
        table = f"<w:tbl><w:tr><w:tc>{paragraph(run(one), box)}</w:tc></w:tr></w:tbl>"
        return table + paragraph(run(three), field("PAGE", "ii")) + paragraph(run("1"), run("2")) + "<w:p/>"

    assert body_of(translated(docx(body("a", "b", "c")), "docx")) == body("A", "B", "C")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"prose", "not a DOCX file"),
        (docx("")[:-30], "not a DOCX file"),
        (docx("", zipfile.ZIP_BZIP2), "not compressed as Word does it"),
        (docx("\n<w:p>"), "file, word/document.xml:2: not well-formed XML"),
    ],
    ids=["text", "cut", "bzip2", "xml"],
)
def test_a_malformed_file_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        read(content, "docx")


def test_the_unzipped_size_counts(monkeypatch):
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 10_000)
    with pytest.raises(InputError, match="limit of 10,000 bytes"):
        read(docx(" " * 20_000), "docx")
