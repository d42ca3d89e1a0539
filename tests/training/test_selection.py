import math

import pytest

from dragoman.training.selection import is_better


@pytest.mark.parametrize(
    ("chrf", "other_chrf", "wins"),
    [(0.19, 0.27, True), (2, 4.9, True), (4, 9, False), (18, 18.1, False), (math.nan, 1, False)],
)
def test_a_lower_loss_wins_only_against_a_chrf_that_chance_could_give(chrf, other_chrf, wins):
    one, other = {"chrf": chrf, "loss": 4.3}, {"chrf": other_chrf, "loss": 4.7}
    assert is_better(one, other, "chrf", math.inf) is wins
    assert is_better(other, one, "chrf", math.inf) is not wins
