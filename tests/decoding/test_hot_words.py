import pytest
import torch

from dragoman.decoding.hot_words import HotWords, HotWordScorer
from dragoman.tokenizers import SentencePieceTokenizer

TEXT = ["the art of New York, Newark and articles", "THE NEW ART", "我住在北京", "Yorkshire times"]
TERMS = ["art", "New York", "New York Times", "北京", "ZOË", "the art of Newark", "of New art"]


@pytest.fixture(scope="module", params=["characters", "bpe"])
def tokenizer(request):
    return SentencePieceTokenizer.train(TEXT * 5, 360, request.param)


@pytest.mark.parametrize(
    ("text", "letters"),
    [
        ("the art", 3),
        ("Art, art and articles", 6),
        ("art art art art", 6),
        ("the cart", 0),
        ("New Yorkshire", 0),
        ("New art", 3),
        ("the art of New York", 10),
        ("the art of New art", 11),
        ("New York Tim", 7),
        ("New York Times", 12),
        ("我住在北京", 6),
    ],
)
def test_only_whole_terms_keep_their_bonus(tokenizer, monkeypatch, text, letters):
    monkeypatch.setattr("dragoman.decoding.hot_words._MOST_LETTERS", 99)
    if "北" in text and len(tokenizer.encode([text])[0]) < 5:
        text = "北京"
    scorer = HotWordScorer(HotWords(TERMS, tokenizer), 1.0)
    tokens = torch.tensor([tokenizer.bos_id, *tokenizer.encode([text])[0], tokenizer.eos_id])
    state = scorer.start(1)
    steps = [
        scorer.score(state, tokens[index, None])[0, token].item() for index, token in enumerate(tokens[1:])
    ]
    assert sum(steps) == letters
    forced = scorer.start(1)
    assert scorer.force(forced, tokens[:-1]) + scorer.score(forced, tokens[-2:-1])[0, tokens[-1]] == letters


def test_a_long_token_earns_no_more_than_a_short_one():
    tokenizer = SentencePieceTokenizer.train(["pronunciation"] * 20, 300, "bpe")
    ((token,),) = tokenizer.encode(["pronunciation"])
    scorer = HotWordScorer(HotWords(["pronunciation"], tokenizer), 1.0)
    assert scorer.force(scorer.start(1), torch.tensor([tokenizer.bos_id, token])) == 4


def test_terms_take_the_case_of_a_model_that_has_only_one():
    tokenizer = SentencePieceTokenizer.train(["THE NEW ART"], 300, "characters")
    scorer = HotWordScorer(HotWords(["New"], tokenizer), 1.0)
    tokens = torch.tensor([tokenizer.bos_id, *tokenizer.encode(["THE NEW"])[0], tokenizer.eos_id])
    assert scorer.force(scorer.start(1), tokens) == 3
