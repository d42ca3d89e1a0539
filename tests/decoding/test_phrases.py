from itertools import product

import pytest
import torch

from dragoman.decoding.phrases import PhraseScorer

PHRASES = [((1, 2), (3,)), ((1, 1, 2),)]


def total(tokens):
    scorer = PhraseScorer(vocabulary=5, weight=1.0)
    state = scorer.start([PHRASES])
    steps = zip([0, *tokens], [*tokens, 0], strict=True)
    return sum(scorer.score(state, torch.tensor([last]))[0, token].item() for last, token in steps)


@pytest.mark.parametrize(
    ("tokens", "debt"),
    [([4], 2), ([1, 4, 2], 2), ([4, 1], 2), ([4, 1, 2], 1), ([3, 3], 1), ([1, 1, 2, 3], 0)],
)
def test_an_output_owes_one_for_each_phrase_that_it_lacks(tokens, debt):
    assert total(tokens) == pytest.approx(-debt, abs=1e-5)


def test_no_output_gains_on_the_models_own_score():
    assert max(map(total, product([1, 2, 3], repeat=4))) == pytest.approx(0, abs=1e-5)
