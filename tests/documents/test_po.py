import polib
import pytest
from document_helpers import read, saying, segments, translated

from dragoman import InputError

RUSSIAN = "nplurals=3; plural=n%10==1 && n%100!=11 ? 0 : n%10>=2 && n%10<=4 ? 1 : 2;"
CATALOG = """# A comment
msgid "done"
msgstr   "fertig"

#, fuzzy
msgid "unsure"
msgstr "unklar"

#, fuzzy
#~ msgid "old"
#~ msgstr ""

#: a.c:1
{}msgctxt "menu"
msgid ""
"a \\"dog\\"\\n"
msgstr "{}"

#,{} c-format
#| msgid "before"
msgid "  a\\tcat"
msgstr "{}"
"""


def test_new_translations_are_fuzzy_and_the_rest_stays():
    expected = CATALOG.format("#, fuzzy\n", 'A \\"DOG\\"\\n', " fuzzy,", "  A\\tCAT")
    assert translated(CATALOG.format("", "", "", ""), "po") == expected
    assert translated(expected, "po", str.lower) == expected


def test_a_sentence_over_two_lines_is_whole_and_escapes_stay():
    source = 'msgid "a dog\\nruns\\n\\n\\033caf\\303\\251 b"\nmsgstr ""'
    assert segments(source, "po") == ["a dog¦ runs", "●café b"]
    assert polib.pofile(translated(source, "po"))[0].msgstr == "A DOG\nRUNS\n\n\033CAFÉ B"


def test_a_long_translation_is_read_back_as_it_was():
    text = 'a "long" \\ msgstr-like ' * 20 + "end"
    assert polib.pofile(translated('msgid "a"\nmsgstr ""', "po", saying(text)))[0].msgstr == text


@pytest.mark.parametrize(
    ("rule", "singular", "expected"),
    [
        ("nplurals=INTEGER; plural=EXPRESSION;", "one file", ["ONE FILE", "kept"]),
        (RUSSIAN, "%d file", ["%D FILE", "kept", "%D FILES"]),
        (RUSSIAN, "one file", ["%D FILES", "kept", "%D FILES"]),
    ],
)
def test_each_plural_form_is_filled(rule, singular, expected):
    source = (
        f'msgid ""\nmsgstr "Plural-Forms: {rule}\\n"\n\n'
        f'msgid "{singular}"\nmsgid_plural "%d files"\nmsgstr[0] ""\nmsgstr[1] "kept"\n'
    )
    assert list(polib.pofile(translated(source, "po"))[0].msgstr_plural.values()) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('msgid "a"\nmsgstr "b\n', "file:2: .* wrong keyword, quote or escape"),
        ('msgid "a"\nmsgstr ""\n\nmsgid "b"\n\nmsgid "c"\nmsgstr ""', "file:4: .* lacks its msgid or msgstr"),
        ('msgid "a"\nmsgstr ""\nprose', "file:3: .*'prose'"),
        ('msgid ""\nmsgstr ""\n"Language: fr\\n"', "file:3: the file is for translations into fr"),
        ('msgid ""\nmsgstr "Plural-Forms: nplurals=2; plural=exit();"', "file:2: Plural-Forms"),
    ],
)
def test_a_malformed_file_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        read(source, "po")
