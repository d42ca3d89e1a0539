import pytest

from dragoman.metrics.latency import Timing, latency


def test_latency_by_its_formulas():
    assert latency([Timing([3, 4, 5, 6, 6, 6], 6, 6)]) == pytest.approx(
        {"al": 3, "laal": 3, "dal": 3, "ap": 30 / 36}
    )
    # Too long an output flatters AL, and not LAAL.
    assert latency([Timing([1, 1, 2, 4], 4, 2)]) == pytest.approx({"al": -1, "laal": 0.5, "dal": 1, "ap": 1})


def test_sentences_without_output_or_source_do_not_count():
    assert latency([Timing([], 3, 3), Timing([], 0, 0)]) == {}
    assert latency([Timing([], 3, 3), Timing([2, 2], 2, 0)])["al"] == 2
