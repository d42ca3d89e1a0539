from pathlib import Path
from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dragoman import limits
from dragoman.corpora.text.pairs import ParallelText
from dragoman.corpora.text.tmx import Tmx
from dragoman.errors import InputError

SAMPLES = Path(__file__).resolve().parents[4] / "shared/data/formats/tmx"
DOCTYPE = '<!DOCTYPE tmx SYSTEM "tmx14.dtd">'


def unit(**segments):
    return "".join(f'<tuv xml:lang="{tag}"><seg>{text}</seg></tuv>' for tag, text in segments.items())


def memory(*units, prolog=DOCTYPE, source="*all*"):
    body = "".join(f"<tu>{content}</tu>\n" for content in units)
    return f'{prolog}\n<tmx><header srclang="{source}"/><body>\n{body}</body></tmx>\n'


def rows(text):
    return list(Tmx(iter([text.encode()]), "a.tmx"))


@pytest.fixture
def read(tmp_path):
    def read(text, saved_as="utf-8", **options):
        (tmp_path / "a.tmx").write_text(text, saved_as)
        return [pair[:2] for pair in ParallelText(pairs=[str(tmp_path / "a.tmx")], **options)]

    return read


def test_native_code_and_notes_are_dropped_and_highlights_kept():
    text = "A <bpt>&lt;b></bpt>big<ept>&lt;/b></ept> <hi>dog<ph>{<sub>x</sub>}</ph></hi><it>i</it><ut>u</ut>."
    [row] = rows(memory("<note>n</note>" + unit(EN_us=text)))
    assert (row.line, row.cells) == (3, {"en-US": "A big dog."})


@pytest.mark.parametrize(
    ("segment", "text"),
    [
        ('line<ph type="lb">&lt;br/&gt;</ph>second', "line second"),
        ('line <ph type="x-tab"/> second', "line second"),
        ("line<ut>\\par </ut>second", "line second"),
        ("line<ept>&lt;/p></ept><bpt>&lt;p></bpt>second", "line second"),
        ('line.<ph x="1"/>Second', "line. Second"),
        ('犬<ph x="1"/>です', "犬です"),
        ("un<bpt>&lt;b></bpt>tie<ept>&lt;/b></ept>d<ph>&lt;img/></ph>.", "untied."),
        ("tie<ph>&lt;wbr></ph>break", "tiebreak"),
        ("Hallo, <ph>{name}</ph>!", "Hallo, {name}!"),
        ('<ph x="1">%1$d</ph> of <ph>${total}</ph>', "%1$d of ${total}"),
        ("R<ph>&amp;amp;</ph>D &#228;&#x1F600;<!-- no --><![CDATA[ &nbsp;]]>", "R&D ä😀 &nbsp;"),
    ],
)
def test_breaks_are_spaces_and_placeholders_stay(read, segment, text):
    assert read(memory(unit(en=segment, de="x"))) == [(text, "x")]


@pytest.mark.parametrize("illegal", ["&#x1E;", "&#31;", "&#0;", "\x0b", "&#xD83D;", "&#xFFFF;", "&nbsp;"])
@pytest.mark.parametrize("step", [3, 1000])
def test_what_xml_forbids_costs_only_its_unit(illegal, step):
    good = f"<note>{illegal}</note>" + unit(en="dog")
    text = memory(good, unit(en=f"Non{illegal}stop"), good, prolog="").encode()
    units = list(Tmx((text[start : start + step] for start in range(0, len(text), step)), "a.tmx"))
    assert [(row.line, row.cells) for row in units] == [(3, {"en": "dog"}), (4, {}), (5, {"en": "dog"})]
    assert units[1].text == "Non\ufffdstop"


def test_entities_are_never_resolved(tmp_path):
    dtd = tmp_path / "own.dtd"
    dtd.write_text('<!ENTITY word "resolved">')
    for declaration in ('<!ENTITY word "text">', f'<!ENTITY word SYSTEM "{dtd}">'):
        with pytest.raises(InputError, match="entity declarations"):
            rows(memory(unit(en="&word;"), prolog=f"<!DOCTYPE tmx [{declaration}]>"))
    [row] = rows(memory(unit(en="&word;"), prolog=f'<!DOCTYPE tmx SYSTEM "{dtd}">'))
    assert "entity" in row.fault
    assert not row.cells


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (memory(unit(en="<hi>" * limits.XML_DEPTH)), ":3: XML nests deeper"),
        (memory(unit(en="a" * 201)), ":3: a (segment|unit).* is longer"),
        (memory(f"<!-- {'a' * 400} -->"), ":3: .*tag or comment is longer"),
        ("\n\n" + memory(unit(en="a & b")), ":5: not well-formed"),
        (memory(unit(en="a"))[:-10], "cut short"),
        ("<xliff/>", "not TMX"),
    ],
    ids=["deep", "long segment", "long comment", "ampersand", "truncated", "other XML"],
)
def test_refusals(text, cause, monkeypatch):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 200)
    with pytest.raises(InputError, match=cause):
        list(Tmx((text[start : start + 50].encode() for start in range(0, len(text), 50)), "a.tmx"))


def test_the_header_sets_the_direction_and_options_override_it(read):
    text = memory(unit(de_DE="Hund", en_US="dog"), source="en")
    assert read(text) == [("dog", "Hund")]
    assert read(text, source_lang="de") == read(text, source_lang="DE", target_lang="en") == [("Hund", "dog")]


def test_more_than_two_languages_need_a_choice(read):
    text = memory(unit(en="cat", fr="chat"), unit(en="dog", de="Hund"), unit(en="cow", fr="vache"))
    with pytest.raises(InputError, match="en, fr, de; choose with --source-lang"):
        read(text)
    assert read(text, source_lang="en", target_lang="de") == [("dog", "Hund")]
    with pytest.raises(InputError, match="no text in es; its languages are en, fr, de"):
        read(text, source_lang="en", target_lang="es")


def test_another_region_stands_in_unless_the_memory_tells_them_apart(read):
    other = unit(en="train", pt_PT="comboio")
    assert read(memory(other), source_lang="en", target_lang="pt-BR") == [("train", "comboio")]
    both = unit(en="bus", pt_PT="autocarro", pt_BR="ônibus")
    assert read(memory(both, other), source_lang="en", target_lang="pt-BR") == [("bus", "ônibus")]


def test_regions_are_one_language_unless_they_share_a_unit(read):
    assert len(read(memory(unit(en_US="color", de="Farbe"), unit(en_GB="grey", de="grau")))) == 2
    with pytest.raises(InputError, match="en could be en-US or en-GB"):
        read(memory(unit(en_US="color", en_GB="colour", de="Farbe")), source_lang="en", target_lang="de")


@pytest.mark.parametrize(("declared", "actual"), [("Shift_JIS", "sjis"), ("UTF-16", "utf-8")])
def test_declared_encodings(read, declared, actual):
    prolog = f'<?xml version="1.0" encoding="{declared}"?>'
    assert read(memory(unit(en="a\n   dog", ja="犬"), prolog=prolog), actual) == [("a dog", "犬")]


def test_a_memory_on_one_line_is_not_a_long_line(read, monkeypatch):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 100)
    assert len(read(memory(*[unit(en="dog", de="Hund")] * 20).replace("\n", ""))) == 20


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("aä <>&\"'\n😀]")), st.integers(1, 50))
def test_round_trip(segments, step):
    text = memory(*(unit(en=escape(segment)) for segment in segments))
    pieces = (text[start : start + step].encode() for start in range(0, len(text), step))
    assert [row.cells["en"] for row in Tmx(pieces, "a.tmx")] == segments


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the TMX samples are not in ../shared/data")
@pytest.mark.parametrize(
    ("name", "target", "first"),
    [
        ("1A", "fr", "Premier segment avec [\t\t   ]"),
        ("1B", "fr", "Texte du segment"),
        ("1C", "ja", "First entry in Japanese"),
        *((name, "en-gb", "à=agrave, é=eacute, æ=aelig") for name in ("1D", "1E", "1F")),
        ("2A", "fr", "Le gros chat noir dors."),
    ],
)
def test_real_samples(name, target, first):
    text = ParallelText(pairs=[f"{SAMPLES}/ImportTest{name}.tmx"], source_lang="en-us", target_lang=target)
    pairs = list(text)
    assert (pairs[0].target, text.problems.messages()) == (first, [])
