from pathlib import Path

from dragoman.corpora.problems import Problems


def test_every_problem_is_counted_and_the_first_places_are_named():
    problems = Problems(places_kept=2)
    for line in range(1, 1201):
        problems.add("empty source or target", "a.tsv", line)
    problems.add("also in training", Path("dev.en"), None, dropped=False)
    assert problems.dropped == 1200
    assert problems.messages() == [
        "Dropped 1,200 examples: empty source or target (a.tsv:1, a.tsv:2 and 1,198 more).",
        "Kept 1 example: also in training (dev.en).",
    ]


def test_no_problems():
    problems = Problems()
    assert (problems.dropped, problems.messages()) == (0, [])
