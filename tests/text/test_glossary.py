import pytest
import regex

from dragoman.text.glossary import Glossary, term_pattern

GLOSSARY = Glossary(
    [
        *[("bank", "Bank"), ("bank account", "Konto"), ("US", "USA"), ("us", "uns"), ("C++", None)],
        *[
            ("IT", "EDV"),
            ("Hi {name}", "Hallo {name}"),
            ("Straße", "street"),
            ("银行", "bank"),
            ("은행", "bank"),
            ("user's guide", "Handbuch"),
        ],
    ]
)


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("A BANK  Account at the bank.", [("BANK  Account", "Konto"), ("bank", "Bank")]),
        ("Two banks, no banker, no embankment.", [("banks", "Bank")]),
        ("Tell us of the US.", [("us", "uns"), ("US", "USA")]),
        ("bank.pdf is the bank's", [("bank", "Bank")]),
        ("it is IT", [("IT", "EDV")]),
        ("I write c++ daily", [("c++", "c++")]),
        ("IN DER STRASSE", [("STRASSE", "street")]),
        ("我去银行了, 은행에", [("银行", "bank"), ("은행", "bank")]),
        ("The user’s guide", [("user’s guide", "Handbuch")]),
    ],
)
def test_the_longest_terms_are_found_in_any_case(text, terms):
    assert [(text[start:stop], targets[0]) for start, stop, targets in GLOSSARY.terms_in(text)] == terms


def test_a_whole_text():
    assert [GLOSSARY.whole(each) for each in ("hi {name}", "Hi {Name}")] == ["Hallo {name}", None]
    assert [GLOSSARY.whole(each) for each in ("Bank account", "bank account.", "")] == ["Konto", None, None]


def test_a_stream_knows_when_a_term_may_go_on():
    assert [GLOSSARY.may_go_on(each) for each in ("the bank", "the bank account", "银")] == [
        True,
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("term", "forms", "others"),
    [
        ("Vertrag", ["des Vertrages", "Vertragspartner"], ["vertragen", "Verlag"]),
        ("rotes Trikot", ["Rotes Trikot", "im roten Trikot"], ["rotes Hemd"]),
        ("книга", ["эту книгу", "Книги"], ["книжный"]),
        ("银行", ["去银行了"], ["银色"]),
        ("मान", ["यह मान है", "मानों"], ["यह सामान है"]),
    ],
)
def test_a_term_may_be_inflected(term, forms, others):
    assert [each for each in forms + others if regex.search(term_pattern(term), each)] == forms
