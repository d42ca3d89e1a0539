from dragoman.decoding.policies import agreed_units, attended_units
from dragoman.tokenizers import Vocabulary, unit_table


def test_alignatt_stops_before_the_word_that_looks_at_the_newest_audio():
    table, tokens = unit_table(Vocabulary(["a", "b@@", "c", "d"])), [0, 1, 2, 3]
    assert attended_units(tokens, [1, 5, 9, 3], 0, 8, table) == 1
    assert attended_units(tokens, [1, 5, 7, 9], 0, 8, table) == 3
    assert attended_units(tokens, [9, 5, 7, 9], 1, 8, table) == 3
    assert attended_units(tokens, [1, 2, 3, 4], 0, 8, table) == 3
    assert attended_units(tokens, [9, 9, 9, 9], 0, 8, table) == attended_units([], [], 0, 8, table) == 0


def test_local_agreement_is_on_whole_words_that_both_go_beyond():
    table = unit_table(Vocabulary(["a", "b@@", "c", "d"]))
    assert agreed_units([0, 1, 2, 0], [0, 1, 3, 0], table) == 1
    assert agreed_units([0, 1, 2, 0], [0, 1, 2, 3], table) == 3
    assert agreed_units([0], [0, 1], table) == agreed_units([], [0, 1], table) == 0
