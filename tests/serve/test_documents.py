import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dragoman.serve.documents import Html, PlainText


def shouted(document):
    return document.translated({text: text.upper() for text in document.texts})


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("<p class='a>b'>one\n  two </p>", "<p class='a>b'>ONE TWO </p>"),
        ("<!doctype html><!-- <b>note</b> -->a<br>b", "<!doctype html><!-- <b>note</b> -->A<br>B"),
        ("<STYLE>p>b{}</style>a<script>'<p>b'", "<STYLE>p>b{}</style>A<script>'<p>b'"),
        ("run <code>ls <b>now</b></code> twice", "RUN <code>ls <b>now</b></code> TWICE"),
        ('<div translate="no"><div>a</div>b</div>c', '<div translate="no"><div>a</div>b</div>C'),
        ('<i class="x notranslate">a</i> b', '<i class="x notranslate">a</i> B'),
        ('<img translate="no">a', '<img translate="no">A'),
        ("caf&eacute; &lt;script&gt; &amp; 1 < 2", "CAFÉ &lt;SCRIPT&gt; &amp; 1 &lt; 2"),
        pytest.param(f"a&#{'9' * 5000};", "A\ufffd", id="no such character"),
        ("<td>12&nbsp;&euro;</td>", "<td>12&nbsp;&euro;</td>"),
        ("a <b>b <i>c</i></b></u> d<a href='", "A <b>B <i>C</i></b></u> D<a href='"),
    ],
)
def test_only_words_are_translated(source, expected):
    assert shouted(Html(source)) == expected


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("Ich habe den roten Hut gekauft.", "Ich habe den <a href=x><b>roten</b></a> Hut <i>gekauft</i>."),
        ("Gekauft habe ich <den> roten.", "<i>Gekauft</i> habe ich &lt;den&gt; <a href=x><b>roten</b></a>."),
        (
            "Ich aß Brot, den roten Hut gekauft.",
            "Ich aß Brot, den <a href=x><b>roten</b></a> Hut <i>gekauft</i>.",
        ),
        # With no match the place decides, and with no word left the tag still stays.
        ("Ich erwarb den purpurnen Hut.", "Ich <i>erwarb</i> den <a href=x><b>purpurnen</b></a> Hut."),
        ("Gekauft.", "<i>Gekauft</i>. <a href=x><b>Rot.</b></a>"),
    ],
)
def test_tags_follow_their_words(sentence, expected):
    translations = {"bought": "gekauft", "red": "Rot.", "I bought the red hat.": sentence}
    document = Html("<span>I <i>bought</i> the <a href=x><b>red</b></a> hat.</span>")
    assert sorted(document.texts) == sorted(translations)
    assert document.translated(translations) == f"<span>{expected}</span>"


def test_tags_in_a_script_without_spaces():
    translations = {"hat": "帽子", "I bought a hat today.": "我今天买了一顶帽子。"}
    assert Html("I bought a <b>hat</b> today.").translated(translations) == "我今天买了一顶<b>帽子</b>。"


def test_a_menu_is_not_a_sentence_and_deep_nesting_is_harmless():
    assert Html("<a>Home</a> | <a>About us</a>").texts == ["Home", "About us"]
    assert shouted(Html("<b>" * 5000 + "a" + "</b>" * 5000)) == "<b>" * 5000 + "A" + "</b>" * 5000


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(["<b>", "</b>", "<i>", "</i>", "<p>", "<br>", " cat ", " dog ", " ", "\n", "1"]))
)
def test_no_tag_or_word_is_lost(parts):
    source = "".join(parts)
    result = shouted(Html(source))
    assert sorted(re.findall("<.*?>", result)) == sorted(re.findall("<.*?>", source))
    assert re.sub("<.*?>", "", result).split() == re.sub("<.*?>", "", source).upper().split()
    assert shouted(PlainText(source)) == source.upper()
