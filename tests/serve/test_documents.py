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
        # The words are missing, are there twice, or are part of another word.
        ("Ich erwarb den roten Hut.", None),
        ("Ich habe den roten, roten Hut gekauft.", None),
        ("Ich habe Brot gekauft.", None),
    ],
)
def test_tags_follow_their_words_or_else_stay_in_order(sentence, expected):
    translations = {"I": "Ich", "bought": "gekauft", "the": "der", "red": "Rot.", "hat.": "Hut."}
    translations["I bought the red hat."] = sentence
    document = Html("I <i>bought</i> the <a href=x><b>red</b></a> hat.")
    assert sorted(document.texts) == sorted(translations)
    in_order = "Ich <i>gekauft</i> der <a href=x><b>Rot.</b></a> Hut."
    assert document.translated(translations) == (expected or in_order)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["<b>", "</b>", "<i>", "</i>", "<p>", "<br>", "cat", "dog", " ", "\n", "1"])))
def test_no_tag_or_word_is_lost(parts):
    source = "".join(parts)
    result = shouted(Html(source))
    assert re.findall("<.*?>", result) == re.findall("<.*?>", source)
    assert re.sub("<.*?>", "", result).split() == re.sub("<.*?>", "", source).upper().split()
    assert shouted(PlainText(source)) == source.upper()
