"""A script plays the model, so that each way of losing a span can be staged."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import pytest
from lxml import etree

import dragoman
from dragoman.config.schema import ModelConfig, SearchConfig
from dragoman.decoding.hypotheses import Hypothesis
from dragoman.folder.config import Described, TranslationConfig
from dragoman.inference.translation.backend import TranslationBackend
from dragoman.text.marks import MARK, STAND_INS, Mark
from dragoman.tokenizers import TokenizerPair
from dragoman.tokenizers.lexicon import Lexicon
from dragoman.tokenizers.subwords import SentencePieceTokenizer

WORDS = {
    "the": "der",
    "man": "Mann",
    "sees": "sieht",
    "dog": "Hund",
    "red": "rote",
    "old": "alte",
    "and": "und",
}
TEXT = [
    " ".join([*WORDS, *WORDS.values(), "abcdefghijklmnopqrstuvwxyz ABCDEFGHIJKLMNOPQRSTUVWXYZ 0123456789"])
]
STAND_IN = f"[{STAND_INS}]|[A-Z][0-9]"


def word_for_word(source):
    text = re.sub(r"\b[A-Za-z]+\b", lambda word: WORDS.get(word[0].lower(), "was"), source)
    return text[:1].upper() + text[1:]


@dataclass(frozen=True)
class Scripted(TranslationBackend):
    script: Callable[[str], str] = word_for_word
    sentence_tokens = 200
    stream = translate_waiting = None

    def search(self, sources):
        tokenizer = self.model.tokenizers.source
        outputs = tokenizer.encode([self.script(tokenizer.decode(each)) for each in sources])
        return [[Hypothesis(each, -1.0, False)] for each in outputs]


@pytest.fixture(scope="module", params=["taught", "untaught"])
def translate(request):
    reserved = STAND_INS if request.param == "taught" else ""
    tokenizer = SentencePieceTokenizer.train([*TEXT, ".,!?:'\"-()€"] * 9, 500, reserved=reserved)
    lexicon = Lexicon(frozenset(WORDS), ("number", "novel")) if reserved else None
    config = TranslationConfig(
        source_lang="en",
        target_lang="de",
        model=ModelConfig(),
        tokenizer={},
        search=SearchConfig(),
        max_sentence_tokens=200,
        max_passage_tokens=100,
    )
    backend = Scripted.of(Described(config, TokenizerPair(tokenizer, tokenizer, lexicon=lexicon)))

    def run(text, script=word_for_word, **options):
        return dragoman.Translator(replace(backend, script=script)).translate(text, **options)[0]

    run.knows_names = bool(lexicon)
    return run


def warned(translation):
    return [(each.kind, each.text) for each in translation.warnings]


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("The man sees {name} and %(n)d.", "Der Mann sieht {name} und %(n)d."),
        ("The dog sees https://example.org/the?man=1.", "Der Hund sieht https://example.org/the?man=1."),
        ("The man sees 東京 and Nguyễn 🙂", "Der Mann sieht 東京 und Nguyễn 🙂"),
        ("The dog™ sees the XR-2000 and USB-C.", "Der Hund™ sieht der XR-2000 und USB-C."),
        ("The man sees 3,400 and 2.5.", "Der Mann sieht 3.400 und 2.5."),
        ("\t 1. The “dog” sees…", '\t 1. Der "Hund" sieht...'),
        ("THE MAN SEES {name}.", "DER MANN SIEHT {name}."),
        (
            "The <b>old man</b> sees the <a href='x'>dog</a>.",
            "Der <b>alte Mann</b> sieht der <a href='x'>Hund</a>.",
        ),
        (
            "<p>The man sees <code>the dog</code>.<br>The dog.</p>",
            "<p>Der Mann sieht <code>the dog</code>.<br>Der Hund.</p>",
        ),
        (
            "The man sees 10<sup>6</sup> and H<sub>2</sub>O.",
            "Der Mann sieht 10<sup>6</sup> und H<sub>2</sub>O.",
        ),
        (
            "The man<sup>2</sup> sees <s>$20</s><b>$15</b>.",
            "Der Mann<sup>2</sup> sieht <s>$20</s><b>$15</b>.",
        ),
        ("The man\tThe dog\t7", "Der Mann\tDer Hund\t7"),
        ("The dog sees the <p> and X1 and {a}.", "Der Hund sieht der <p> und X1 und {a}."),
        (r"The man.\nThe dog sees <name>.", r"Der Mann.\nDer Hund sieht <name>."),
        (" and ".join(f"{{{n}}}" for n in range(12)), " und ".join(f"{{{n}}}" for n in range(12))),
    ],
)
def test_spans_come_through_a_sentence_that_is_translated_whole(translate, source, target):
    assert (found := translate(source)).text == target
    assert not found.warnings or "{11}" in source


@pytest.mark.parametrize(
    "line", ["***", "  ---", "42", "3,400", "🙂", "\u200b", "{name}", "<hr/>", "- 12 %", ""]
)
def test_a_line_with_no_words_is_left_alone(translate, line):
    assert translate(line, lambda source: "Erfunden").text == line


def test_a_name_is_copied_and_title_case_is_not_taken_for_names(translate):
    found = translate("The Old Man Sees Kowalczyk").text
    assert found == f"Der alte Mann sieht {'Kowalczyk' if translate.knows_names else 'was'}"


def test_a_name_with_a_token_of_its_own_is_shown_as_it_is(translate):
    shown = []
    translate("The dog sees Hund.", lambda source: shown.append(source) or source)
    assert shown == ["The dog sees Hund."]


def test_capitals_do_not_make_a_sentence_too_long(translate):
    text = "the man sees the dog and " * 12 + "the man."
    assert translate(text.upper()).text == translate(text).text.upper()


def test_a_pair_does_not_take_in_an_element_from_outside(translate):
    def reordered(source):
        first, second, *rest = word_for_word(source).split()
        return " ".join([second, first, *rest])

    found = translate("<code>x</code> <b>sees the dog. The man sees.</b>", reordered).text
    assert found.index("</code>") < found.index("<b>")


def test_a_number_that_changes_gets_another_attempt(translate):
    found = translate("The man sees 4817.", lambda source: word_for_word(source).replace("4817", "4811"))
    assert (found.text, found.warnings) == ("Der Mann sieht 4817.", [])


@pytest.mark.parametrize("number", ["03/04/2025", "10-12", ".5", "75%", "-3", "€1"])
def test_a_small_model_gets_a_number_whole(translate, number):
    found = translate(
        f"The man sees {number}.", lambda source: re.sub(r"[-/%€]|\.\B", " ", word_for_word(source))
    )
    assert number in found.text


def test_a_span_that_never_comes_out_is_put_in_with_a_warning(translate):
    found = translate("The man sees {name} and the dog.", lambda source: "Der Mann sieht und der Hund.")
    assert found.text == "Der Mann sieht {name} und der Hund."
    assert warned(found) == [("missing_span", "{name}")]


def test_a_stand_in_that_is_written_twice_counts_once(translate):
    found = translate(
        "The man sees %s.", lambda source: re.sub(f"({STAND_IN})", r"\1 \1", word_for_word(source))
    )
    assert found.text == "Der Mann sieht %s."


def test_placeholders_that_are_filled_in_turn_keep_their_order(translate):
    def backwards(source):
        return " ".join(word_for_word(source).split()[::-1])

    assert translate("{a} sees {b}", backwards).text == "{b} sieht {a}"
    found = translate("%s sees %d", backwards)
    assert found.text == "%s sieht %d"
    assert {kind for kind, _ in warned(found)} == {"missing_span"}


def test_no_sentence_is_dropped(translate):
    found = translate("The man sees. The dog sees.", lambda source: word_for_word(source).split(".")[0] + ".")
    assert found.text == "Der Mann sieht. Der Hund sieht."


def test_warnings_of_a_loop_and_of_text_that_the_model_cannot_read(translate):
    assert warned(translate("The man.", lambda source: "Der Mann" + " und so" * 5))[0][0] == "repetition"
    assert warned(translate("Привет, мир")) == [("lost_characters", "Привет мир")]


@pytest.mark.parametrize(
    ("glossary", "target"),
    [
        ({"DOG": "Köter"}, "Der alte Mann sieht der Köter."),
        ({"old man": "Greis", "man": "Herr"}, "Der Greis sieht der Hund."),
        ({"the old man": "ein Greis"}, "Ein Greis sieht der Hund."),
        ({"old": "alt"}, "Der alte Mann sieht der Hund."),
        (["dog"], "Der alte Mann sieht der dog."),
        ({"the old man sees the dog.": "So steht es im Speicher"}, "So steht es im Speicher"),
    ],
)
def test_a_glossary(translate, glossary, target):
    found = translate("The old man sees the dog.", glossary=glossary)
    assert (found.text, found.warnings) == (target, [])


def test_a_term_that_never_comes_out_is_reported(translate):
    found = translate("The dog.", lambda source: "Der Hund.", glossary={"dog": "Köter"})
    assert (found.text, warned(found)) == ("Der Hund.", [("missing_term", "Köter")])


def test_without_protection_the_model_gets_the_text(translate):
    assert translate("1. THE {name}", lambda source: f"({source})", protect=False).text == "(1. THE {name})"


def random_marks(chance, numbers, depth=0):
    parts = []
    for _ in range(chance.randint(1, 5)):
        kind, number = chance.choice("wwwwppgkh"), next(numbers)
        if kind == "p" and depth < 3:
            inside = random_marks(chance, numbers, depth + 1)
            parts.append(Mark.OPEN.numbered(number) + inside + Mark.CLOSE.numbered(number))
        elif kind in "gk":
            parts.append((Mark.GAP if kind == "g" else Mark.WORD).numbered(number))
        else:
            parts.append(chance.choice([*WORDS, "dog.", "The", "東", "7"]))
    return chance.choice([" ", " ", ""]).join(parts)


def structure(text):
    """Each mark's parent, and the order of the gaps."""
    forms = {Mark.OPEN: "<p{}>", Mark.CLOSE: "</p{}>", Mark.WORD: "<w{}/>", Mark.GAP: "<g{}/>"}
    root = etree.fromstring(f"<r>{MARK.sub(lambda mark: forms[mark[1]].format(mark[2]), text)}</r>")
    marks = list(root.iterdescendants())
    parents = sorted((each.tag, each.getparent().tag * (each.tag[0] != "w")) for each in marks)
    return parents, [each.tag for each in marks if each.tag[0] == "g"]


@pytest.mark.parametrize("protect", [True, False])
@pytest.mark.parametrize(
    "script", [word_for_word, lambda source: source[::-1], lambda source: "Ja", lambda source: " "]
)
def test_a_documents_marks_survive_any_model(translate, script, protect):
    chance = random.Random(0)
    for _ in range(60):
        source = random_marks(chance, iter(range(1, 1000)))
        assert structure(translate(source, script, protect=protect).text) == structure(source), ascii(source)
