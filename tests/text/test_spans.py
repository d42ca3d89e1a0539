import re

import pytest

from dragoman.text.spans import (
    LEAD,
    ascii_digits,
    codes_and_numbers,
    exact_spans,
    localised,
    number_pattern,
    repetition,
)

EXACT = [
    *("{name}", "{{ title }}", "${amount}", "{0:>5.2f}", "{}", "{n, plural, one {a {x}} other {b}}", "#{id}"),
    *(
        "%s",
        "%1$d",
        "%(user)s",
        "%.2f",
        "%lld",
        "%'d",
        "%o",
        "%(first name)s",
        "%<n>d",
        "<%= a %>",
        "[NAME]",
        "[[order id]]",
        r"C:\Program Files\My App\a",
        r"docs\new\test",
        "%@",
        "%1",
        "%PATH%",
        "$HOME",
        "$(CC)",
        ":user",
        "&amp;",
    ),
    *("https://example.org/a_(b)?c=1~d", "www.example.de", "ftp://host/x", "a.b+c@example.co.uk"),
    *(r"C:\Users\me", "/usr/bin/env", "~/notes.txt", "`ls -l`", "<code>a b</code>", '<x id="1"/>'),
    *('<span translate="no">the end</span>', "@someone", "#tag", "🎵🙂", "👨‍👩‍👧", "🇩🇪", "❤️"),
]


@pytest.mark.parametrize("span", EXACT)
@pytest.mark.parametrize("sentence", ["See {} now.", "It is at {}.", "(see {}), then go", "请看 {}。"])
def test_an_exact_span_is_found_whole_and_without_its_punctuation(span, sentence):
    assert [each[0] for each in exact_spans(sentence.format(span))] == [span]


@pytest.mark.parametrize(
    "text",
    [
        "75% of us",
        "50%off",
        "a < b > c",
        "$19.99",
        "and/or",
        "at 10:45",
        "No. #1",
        "<your name>",
        "it&apos;s",
    ],
)
def test_prose_has_no_exact_span(text):
    assert not list(exact_spans(text))


@pytest.mark.parametrize(
    ("text", "codes", "numbers"),
    [
        ("The XR-2000 has USB-C, like an iPhone.", ["XR-2000", "USB-C", "iPhone"], []),
        ("Open photo_01.jpg with --force in 2.4.1.", ["photo_01.jpg", "--force", "2.4.1"], []),
        ("A 19-year-old in a T-shirt came 3rd in the 1990s.", [], ["19", "3rd", "1990s"]),
        ("COVID-19-related, e.g. in the U.S. or UN", ["COVID-19"], []),
        ("1.000.000 or 3,400.50 at 10:45", [], ["1.000.000", "3,400.50", "10:45"]),
        ("192.168.100.200 or 5km", ["192.168.100.200"], ["5km"]),
        ("他有X5和3个", ["X5"], ["3"]),
    ],
)
def test_codes_and_numbers(text, codes, numbers):
    found = [(text[start:stop], is_code) for start, stop, is_code in codes_and_numbers(text)]
    assert [each for each, is_code in found if is_code] == codes
    assert [each for each, is_code in found if not is_code] == numbers


@pytest.mark.parametrize(
    ("number", "same", "other"),
    [
        ("3,400", ["3.400", "3 400", "3400", "٣٤٠٠"], ["344444", "3,40", "13.400"]),
        ("19.99", ["19,99 €"], ["1999", "19"]),
        ("100", ["100."], ["100.000", "1000"]),
        ("25000", ["25.000"], ["2500"]),
        ("7pm", ["19 Uhr", "7"], ["17"]),
        ("10:45", ["10.45 Uhr", "10h45", "22:45"], ["10:54"]),
    ],
)
def test_a_number_is_known_by_its_value(number, same, other):
    found = [each for each in same + other if re.search(number_pattern(number), ascii_digits(each))]
    assert found == same


@pytest.mark.parametrize(
    ("number", "languages", "written"),
    [
        ("3,400", ("en", "de"), "3.400"),
        ("1.250,50", ("pt-BR", "en"), "1,250.50"),
        ("2.5", ("en", "de"), "2.5"),
        ("1.100", ("en", "de"), "1.100"),
        ("Kim $3,500", ("en", "de"), "Kim $3.500"),
        ("3,400", ("en", "zh"), "3,400"),
        ("3,400", ("en", None), "3,400"),
    ],
)
def test_separators_change_only_where_a_copy_would_be_misread(number, languages, written):
    assert localised(number, *languages) == written


@pytest.mark.parametrize("lead", ["", "\t", "  - ", "1. ", "2.3. ", "(a) ", "iv) ", "> - [x] ", "## ", "• "])
def test_list_marks(lead):
    assert LEAD.match(f"{lead}3 men ride.")[0] == lead


def test_repetition():
    assert repetition("ein Mann mit Hut mit Hut mit Hut mit Hut.")
    assert not repetition("Ein sehr, sehr alter Mann zählt bis 1000000000......")
