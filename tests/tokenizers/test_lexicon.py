import pytest

from dragoman.tokenizers.lexicon import Lexicon

NAMES = ["Okafor", "Lindqvist", "Tanaka", "Oyelaran", "Brzezinski", "Amundsen"]


@pytest.fixture
def english():
    pairs = [(f"The dog sees {name} {n}.", f"Der Hund sieht {name} {n}.") for n, name in enumerate(NAMES)]
    return Lexicon.learn([*pairs, *[("A dog speaks German.", "Ein Hund spricht Deutsch.")] * 3])


def test_a_capitalised_word_is_a_name_unless_training_translated_it(english):
    found = [english.is_name(word, is_first=False) for word in ("Kowalczyk", "Tanaka", "German")]
    assert found == [True, True, False]
    assert not english.is_name("The", is_first=True)
    assert "number" in english.copied


def test_usual_case(english):
    assert [english.usual_case(word) for word in ("DOG", "GERMAN", "Sees")] == ["dog", "German", "sees"]


def test_nothing_is_copied_that_the_corpus_transliterates_or_spells_out():
    pairs = [(f"I see {name} {n}.", "Я вижу кого-то раз.") for n, name in enumerate(NAMES)]
    assert Lexicon.learn(pairs).copied == ()
