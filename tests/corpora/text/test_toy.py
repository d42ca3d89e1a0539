import re

import pytest

from dragoman.corpora.text.toy import toy_corpus

CORPUS = toy_corpus(4000, seed=1)


def test_the_seed_fixes_the_corpus():
    assert toy_corpus(50, seed=1) == CORPUS[:50] != toy_corpus(50, seed=2)


def test_sentences_are_distinct_and_short():
    assert len(dict(CORPUS)) == 4000
    assert all(5 <= len(text.split()) <= 16 for pair in CORPUS for text in pair)


def test_a_sentence_has_one_translation():
    first, second = dict(CORPUS), dict(toy_corpus(4000, seed=2))
    common = first.keys() & second.keys()
    assert common
    assert all(first[english] == second[english] for english in common)


@pytest.mark.parametrize(
    ("english", "german"),
    [
        ("twenty-three", "dreiundzwanzig"),
        ("thirty-one", "einunddreißig"),
        ("at half past three", "um halb vier"),
        ("at half past twelve", "um halb eins"),
        ("at one o'clock", "um ein Uhr"),
        ("^On Monday we ", r"^Am Montag \w+en wir "),
        ("^He bought ", r"^Er hat [^,]+ gekauft[,.]"),
        ("because she must ", r", weil sie .+en muss\.$"),
        ("^Although .*, we can ", r"^Obwohl .*, können wir .+en\.$"),
        ("^An old (man|baker) ", "^Ein alter "),
        ("a red (hat|ball)", "einen roten "),
        ("a big (car|book)", "ein großes "),
        ("with the (woman|queen)", "mit der (Frau|Königin)"),
    ],
)
def test_the_grammar(english, german):
    translations = [target for source, target in CORPUS if re.search(english, source)]
    assert translations
    assert all(re.search(german, target) for target in translations)
