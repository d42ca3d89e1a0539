import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dragoman.text.sentences import ends_sentence, split_sentences, split_to_fit


def at_most(characters):
    return lambda text: len(text) <= characters


def test_a_text_that_fits_is_left_alone():
    assert split_to_fit("One. Two.", at_most(9)) == ["One. Two."]


@pytest.mark.parametrize(
    "marked",
    [
        "One is here. |Is two? |Yes! |Well… |Fine.",
        'He said "Go." |She left (fast.) |"Why?" he asked.',
        "Er rief: „Halt!“ |Am 3. Mai kam z.B. Dr. Roth. |Er ist 23. |Gut.",
        "J. R. Smith paid 3.50 in the U.S. Army. |Pens, etc. are on example.com. |It isn't. |Good.",
        "one is here. |two is there. |mr. smith is not.",
        "One is here . |two is there ! |mr@@ . smith is not .",
        "he said &quot; go . |now . &quot; |she left . |&quot; why ? &quot; |( so . ) |fine .",
        "你好。|“真的吗？”|是的!|好。",
        "「行く。」と言った。|はい。",
        "यह घर है। |वह कौन है?",
        "كيف حالك؟ |أنا بخير.",
        "안녕 네. |좋아요.",
    ],
)
def test_one_piece_a_sentence(marked):
    text = marked.replace("|", "")
    assert split_to_fit(text, lambda piece: piece != text) == [part.strip() for part in marked.split("|")]


ABBREVIATED = [
    (None, "The match is on Sept. 14 at noon. |Take bus No. 12. |See Fig. 3. |Sgt. Okafor is on Mt. Fuji."),
    (None, "1. A man rides. |2. Two dogs play. |2.1. One is black. |IV. Results"),
    (None, "Bis 12. Juli ist zu. |Im 19. Jahrhundert war es offen."),
    ("de-AT", "Es gibt ggf. Kosten. |Er hat einen Bart. |Das ist für mich. |Gut. |5 Leute kamen."),
    (
        "en",
        "Help me. |I am ill. |Tom said no. |No. |Tom is 23. |It is in May. |We left in 1999. |April stayed.",
    ),
    ("spa", "Estoy bien. |Veo el mar. |La Dra. Ruiz leyó la pág. 12 ayer."),
    ("en", "the match is on sept. 14. |help me. |sgt. okafor is here."),
    ("shp", 'He said "Go. |Now." |Open notes.Txt (or not.) |Fine.'),
]


@pytest.mark.parametrize(("language", "marked"), ABBREVIATED)
def test_abbreviations_ordinals_and_list_marks_end_no_sentence(language, marked):
    assert split_sentences(marked.replace("|", ""), language) == [part.strip() for part in marked.split("|")]


@pytest.mark.parametrize(("language", "marked"), ABBREVIATED)
def test_text_that_grows_word_by_word_has_the_same_sentences(language, marked):
    sentences = [""]
    for word in marked.replace("|", "").split():
        if sentences[-1] and ends_sentence(sentences[-1], word, language):
            sentences.append("")
        sentences[-1] = f"{sentences[-1]} {word}".strip()
    assert sentences == [part.strip() for part in marked.split("|")]


@pytest.mark.parametrize(
    ("characters", "marked"),
    [
        (20, "one, two, |three four five; |six seven"),
        (12, "one, |two three |four five"),
        (4, "一二，|三四五，|六"),
        (12, "one |tw@@ o@@ s |and x"),
        (10, "a@@ b@@ |c@@ d"),
        (4, "a |bcde|fg"),
        (3, "ab|e\u0301c"),
        (4, "ab|👩\u200d🔬"),
        (0, "a|b"),
    ],
)
def test_a_long_sentence_is_cut_at_the_best_places(characters, marked):
    expected = [part.strip() for part in marked.split("|")]
    assert split_to_fit(marked.replace("|", ""), at_most(characters)) == expected


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.text(' aB3.,!"@。，\u0301\u200d\u2028)').map(str.strip).filter(bool), st.integers(1, 12))
def test_everything_is_kept_and_fits(text, characters):
    pieces = split_to_fit(text, at_most(characters))
    assert "".join("".join(pieces).split()) == "".join(text.split())
    assert all(0 < len(piece) <= characters for piece in pieces)


@pytest.mark.parametrize("unit", ["A dog runs. ", "word ", "a", ".", ". ", "A. ", "a@@ ", "a, ", "字", '."'])
def test_the_work_is_nearly_linear(unit):
    text = (unit * 50_000)[:50_000]
    examined = []
    split_to_fit(text, lambda piece: examined.append(len(piece)) or len(piece) <= 500)
    assert sum(examined) < 20 * len(text)
