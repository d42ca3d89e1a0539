from itertools import pairwise

import numpy as np
import pytest
from audio_helpers import RATE, sentences, spoken

from dragoman.audio.pauses import Piece, cut_at_pauses, merged


@pytest.mark.parametrize("block", [1000, 10**9])
def test_pieces_join_up_and_are_cut_between_words_however_the_audio_arrives(block):
    samples, words = spoken(" ".join(sentences(60, seed=0)))
    blocks = (samples[start : start + block] for start in range(0, len(samples), block))
    pieces = [piece[:2] for piece in cut_at_pauses(blocks, RATE, 5, 3)]
    assert np.array_equal(np.concatenate([piece for _, piece in pieces]), samples)
    assert all(one + len(piece) == other for (one, piece), (other, _) in pairwise(pieces))
    assert max(len(piece) for _, piece in pieces) <= 3 * RATE
    assert not [cut for cut, _ in pieces if any(start < cut / RATE < end for start, end in words)]
    assert [cut for cut, _ in pieces] == [each.offset for each in cut_at_pauses([samples], RATE, 5, 3)]


def test_audio_of_a_familiar_length_stays_whole_and_audio_with_no_pause_is_still_cut():
    assert len(list(cut_at_pauses([np.ones(5 * RATE, np.float32)], RATE, 5, 1))) == 1
    assert (
        max(len(piece.samples) for piece in cut_at_pauses([np.ones(60 * RATE, np.float32)], RATE, 5, 2))
        <= 2 * RATE
    )


def test_very_short_and_very_long_limits_work():
    assert len(list(cut_at_pauses([np.ones(RATE // 2, np.float32)], RATE, 0.3, 0.2))) == 1
    assert (
        sum(len(each.samples) for each in cut_at_pauses([np.zeros(3_200_000)], 4000, 300, 200)) == 3_200_000
    )


def test_twenty_minutes_are_never_held_at_once():
    block, given = spoken("ab cad dc b")[0], 0

    def blocks():
        nonlocal given
        while given < 1200 * RATE:
            given += len(block)
            yield block

    assert max(given - piece.offset for piece in cut_at_pauses(blocks(), RATE, 20, 15)) < 65 * RATE


def test_windows_are_joined_across_a_short_pause_but_not_a_long_one():
    def piece(seconds, is_voiced):
        return Piece(0, np.zeros(int(seconds * RATE), np.float32), 0, np.full(int(seconds * 100), is_voiced))

    pieces = [
        piece(8, True),
        piece(0.5, False),
        piece(8, True),
        piece(2, False),
        piece(8, True),
        piece(23, True),
    ]
    assert [len(each.samples) / RATE for each in merged(pieces, 30 * RATE)] == [16.5, 2, 8, 23]
