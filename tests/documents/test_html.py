import re

import pytest
from document_helpers import read, saying, segments, translated
from hypothesis import given, settings
from hypothesis import strategies as st

from dragoman import InputError
from dragoman.documents.html import read_fragment
from dragoman.documents.segments import Segments, render


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("<p class='a>b'>one\n  two </p>", "<p class='a>b'>ONE TWO </p>"),
        ("<!doctype html><!-- <b>note</b> -->a<br>b", "<!doctype html><!-- <b>note</b> -->A<br>B"),
        ("<STYLE>p>b{}</style>a<script>'<p>b'</script>", "<STYLE>p>b{}</style>A<script>'<p>b'</script>"),
        ("run <code>ls <b>now</b></code> twice", "RUN <code>ls <b>now</b></code> TWICE"),
        ('<div translate="no"><div>a</div>b</div>c', '<div translate="no"><div>a</div>b</div>C'),
        ('<li translate="no">a<li>b', '<li translate="no">a<li>B'),
        ('<i class="x notranslate">a</i> b', '<i class="x notranslate">a</i> B'),
        ("caf&eacute; &lt;script&gt; &amp; 1 < 2", "CAFÉ &lt;SCRIPT&gt; &amp; 1 &lt; 2"),
        pytest.param(f"a&#{'9' * 5000};", "A\ufffd", id="no such character"),
        ("<td>12&nbsp;&euro;</td>a&nbsp;b", "<td>12&nbsp;&euro;</td>A\xa0B"),
        ("a <b>b <i>c</i></b></u> d", "A <b>B <i>C</i></b></u> D"),
        ("<html lang=en><img src=a alt=b title='c'>", "<html lang=de><img src=a alt=\"B\" title='C'>"),
        ('<meta name="description" content="a">', '<meta name="description" content="A">'),
        ("hi {{ user }}{% if a %}", "HI {{ user }}{% if a %}"),
        pytest.param("<b>" * 5000 + "a" + "</b>" * 5000, "<b>" * 5000 + "A" + "</b>" * 5000, id="deep"),
    ],
)
def test_only_words_are_translated(source, expected):
    assert translated(source, "html") == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('She talks to <span translate="no">%s</span> here.', ["She talks to ● here."]),
        ("<span>I <i>bought </i>the <a href=x><b>red</b></a> hat.</span>", ["I ⟦bought⟧ the ⟦⟦red⟧⟧ hat."]),
        ("Click <uicontrol>Save</uicontrol> now.", ["Click ⟦Save⟧ now."]),
        ("<img src=a> <a>Home</a><img src=b>", ["Home"]),
        ("See <a><code>a</code></a> or <b><code>b</code></b>", ["See ⟦●⟧ or ●"]),
        ("<a>Home</a> | <a>About us</a>", ["Home", "About us"]),
        ("A man<br>who runs<br>Berlin<p>Next", ["A man¦ who runs", "Berlin", "Next"]),
    ],
)
def test_a_sentence_is_a_segment(source, expected):
    assert segments(source, "html") == expected


def test_tags_go_where_their_marks_are_and_text_stays_text():
    translate = saying("{2}Rot{3} <{0}kaufte{1}>")
    assert (
        translated("I <i>got</i> <a href=x>red</a>", "html", translate)
        == "<a href=x>Rot</a> &lt;<i>kaufte</i>&gt;"
    )
    assert translated('<img alt="a">', "html", saying('" on="')) == '<img alt="&quot; on=&quot;">'


@pytest.mark.parametrize("rest", ["<!-- a", "<a href='b>c</a>", "<script>a"])
def test_what_is_never_closed_is_refused(rest):
    with pytest.raises(InputError, match=r"file:2: .* never closed"):
        read(f"<p>one</p>\n{rest}\n<p>two</p>", "html")


def test_a_fragment_keeps_its_attributes_and_is_never_refused():
    found = Segments("q", "en", "de")
    part = read_fragment("<p lang=en title=a>b<a href='", found)
    assert render(part, [text.upper() for text in found.texts]) == "<p lang=en title=a>B<a href='"


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(["<b>", "</b>", "<i>", "</i>", "<p>", "<br>", " cat ", " dog ", " ", "\n", "1"]))
)
def test_no_tag_or_word_is_lost(parts):
    source = "".join(parts)
    result = translated(source, "html")
    assert re.findall("<.*?>", result) == re.findall("<.*?>", source)
    assert re.sub("<.*?>", "", result).split() == re.sub("<.*?>", "", source).upper().split()
