from dragoman.decoding.policies import agreed_units
from dragoman.tokenizers import Vocabulary, unit_table


def test_local_agreement_is_on_whole_words_that_both_go_beyond():
    table = unit_table(Vocabulary(["a", "b@@", "c", "d"]))
    assert agreed_units([0, 1, 2, 0], [0, 1, 3, 0], table) == 1
    assert agreed_units([0, 1, 2, 0], [0, 1, 2, 3], table) == 3
    assert agreed_units([0], [0, 1], table) == agreed_units([], [0, 1], table) == 0
