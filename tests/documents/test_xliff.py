import pytest
from document_helpers import read, saying, segments, translated

from dragoman import InputError

REVIEW = 'state="needs-review-translation" state-qualifier="mt-suggestion"'


def first(*units, language="de-DE"):
    body = "".join(f"\n <trans-unit id='{number}'>{each}</trans-unit>" for number, each in enumerate(units))
    return (
        '<?xml version="1.0"?>\n<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">'
        f'<file source-language="en" target-language="{language}"><body>{body}</body></file></xliff>'
    )


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        (
            "\n  <source>a</source><note>n</note>",
            f"\n  <source>a</source>\n  <target {REVIEW}>A</target><note>n</note>",
        ),
        ("<source>a</source><target/>", f"<source>a</source><target {REVIEW}>A</target>"),
        (
            "<source>a</source><target state='new'>a</target>",
            f"<source>a</source><target {REVIEW}>A</target>",
        ),
        (
            "<source><![CDATA[a<]]></source>",
            f"<source><![CDATA[a<]]></source><target {REVIEW}>A&lt;</target>",
        ),
    ],
)
def test_a_new_target_asks_for_review_and_the_rest_stays(unit, expected):
    done = "<source>b</source><target>c</target><alt-trans><source>d</source></alt-trans>"
    assert translated(first(unit, done), "xliff") == first(expected, done)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('a <g id="1">red</g> <x id="2"/>', ["a ⟦red⟧ ●"]),
        ('a <bpt id="1">&lt;b></bpt>red<ept id="1">&lt;/b></ept> <ph id="2">%s</ph>', ["a ⟦red⟧ ●"]),
        ('a <x id="START_LINK"/>red<x id="CLOSE_LINK"/> <mrk mtype="protected">b</mrk>', ["a ⟦red⟧ ●"]),
        ("a red\n    car", ["a red¦ car"]),
    ],
)
def test_inline_codes_are_marks(source, expected):
    assert segments(first(f"<source>{source}</source>"), "xliff") == expected


def test_a_message_with_cases_is_left_to_a_person(caplog):
    assert segments(first("<source>{n, plural, =1 {a dog} other {dogs}}</source>"), "xliff") == []
    assert "file:3: an ICU plural message is left untranslated" in caplog.text


def test_a_new_target_is_not_approved():
    source = first("<source>a</source>").replace("id='0'", "approved='yes'")
    assert '<trans-unit approved="no">' in translated(source, "xliff")


def test_version_2():
    source = (
        '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en"{}><file id="f">'
        '<unit id="1"><segment{}><source><ph id="1"/> a <pc id="2">b</pc></source>{}</segment></unit>'
        '<group id="g" translate="no"><unit id="2"><segment><source>c</source></segment></unit></group>'
        "</file></xliff>"
    )
    assert translated(source.format("", "", ""), "xliff", saying("{1}x{2} y {0}")) == source.format(
        ' trgLang="de"',
        ' state="translated" subState="dragoman:needs-review"',
        '<target><pc id="2">x</pc> y <ph id="1"/></target>',
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (first("<source>a</target>"), "file:3: not well-formed XML: mismatched tag"),
        (first("<source>a</source>")[:-9], "file:3: not well-formed XML"),
        (first("<target>a</target>"), "file:3: this <trans-unit> has no <source>"),
        (first("<source>a</source>", language="fr"), "file:2: the file is for translations into fr"),
        ('<!DOCTYPE xliff [<!ENTITY a "b">]><xliff/>', "file:1: XML entity declarations"),
        ("<tmx/>", "file:1: this XML is not XLIFF"),
        ("<xliff>" + "<g>" * 100, "file:1: XML nests deeper"),
    ],
)
def test_a_malformed_file_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        read(source, "xliff")
