import numpy as np
import pytest

from dragoman.decoding.segmentation import MOST_COST, Script, place

LABELS = 25


def lines_of(count, seed):
    random = np.random.default_rng(seed)
    return [random.integers(1, LABELS, random.integers(12, 40)) for _ in range(count)]


def found_at(written, spoken, errors=0.1, before_unknown=()):
    """Each spoken token takes a frame and a blank, and a line is followed by a pause.

    Returns, for each written line, the spoken line in which most of it was placed, or None.
    """
    heard = [np.r_[np.stack([line, 0 * line], 1).ravel(), np.zeros(10, int)] for line in spoken]
    owners, heard = np.repeat(np.arange(len(heard)), list(map(len, heard))), np.concatenate(heard)
    random = np.random.default_rng(0)
    wrong = (random.random(len(heard)) < errors) & (heard > 0)
    heard[wrong] = random.integers(0, LABELS, wrong.sum())
    ends, reads = np.cumsum(list(map(len, written))), []

    def read(start, stop):
        reads.append(stop - start)
        return np.where(np.arange(LABELS) == heard[start:stop, None], 0, MOST_COST).astype(np.uint8)

    tokens = np.arange(ends[-1])
    script = Script(np.concatenate(written), np.isin(tokens, ends - 1), np.isin(tokens, before_unknown))
    frames = place(script, heard, read, MOST_COST).frames
    assert (np.diff(frames[frames >= 0]) > 0).all()
    assert max(reads) <= 1500 and sum(reads) <= 1.5 * len(heard)
    return [
        int(np.median(owners[own[own >= 0]])) if np.mean(own >= 0) >= 0.5 else None
        for own in np.split(frames, ends[:-1])
    ]


def test_lines_are_found_across_windows():
    lines = lines_of(100, 1)
    assert found_at(lines, lines) == [*range(100)]


@pytest.mark.parametrize("size", [1, 150])
def test_speech_and_text_that_the_other_lacks_are_passed_over(size):
    """The larger is many windows of speech, and more text than a window's band holds."""
    first, last, unwritten, unspoken = lines_of(30, 1), lines_of(30, 2), lines_of(size, 3), lines_of(size, 4)
    lost = [None] * size
    assert found_at(first + last, unwritten + first + unwritten + last + unwritten) == [
        *range(size, size + 30),
        *range(2 * size + 30, 2 * size + 60),
    ]
    assert found_at(unspoken + first + unspoken + last + unspoken, first + last) == [
        *lost, *range(30), *lost, *range(30, 60), *lost
    ]  # fmt: skip
    assert found_at(first + unspoken + last, first + unwritten + last) == [
        *range(30), *lost, *range(size + 30, size + 60)
    ]  # fmt: skip


def test_a_trailer_does_not_draw_the_transcript_ahead():
    lines = lines_of(100, 1)
    assert found_at(lines, lines[70:74] + lines_of(40, 2) + lines) == [*range(44, 144)]


def test_a_text_that_repeats_is_followed_in_order():
    lines = lines_of(7, 1) * 30
    assert found_at(lines, lines) == [*range(210)]


def test_anything_may_be_said_where_the_model_cannot_spell():
    before, number, after = (each[:size] for each, size in zip(lines_of(3, 1), (2, 12, 2), strict=True))
    written, spoken = [np.r_[before, after]], [np.r_[before, number, after]]
    assert found_at(written, spoken, errors=0, before_unknown=[1]) == [0]
