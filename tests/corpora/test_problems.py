from pathlib import Path

from dragoman.corpora.problems import Problems


def test_every_problem_is_counted_and_the_first_places_are_named():
    problems = Problems(places_kept=2)
    for line in range(1, 1201):
        problems.add("empty source or target", "a.tsv", line)
    problems.add("also in training", Path("dev.en"), None, dropped=False)
    assert problems.dropped == 1200
    assert problems.messages() == [
        "Dropped 1,200 examples: empty source or target\n  a.tsv:1\n  a.tsv:2\n  and 1,198 more",
        "Found 1 doubtful example, still used: also in training (dev.en).",
    ]


def test_a_list_shows_the_text_safely_and_names_a_folder_once():
    problems = Problems()
    folder = Path("corpora", "museum")
    problems.add("odd", folder / "a.tsv", 1, dropped=False, text="red \x1b[31m\nline")
    problems.add("odd", folder / "b.tsv", 2, dropped=False, text="word " * 1000)
    problems.add("odd", Path("other", "b.tsv"), 3, dropped=False)
    [message] = problems.messages()
    assert message.splitlines() == [
        "Found 3 doubtful examples, still used: odd",
        f"  {folder / 'a.tsv'}:1  'red \\x1b[31m\\nline'",
        f"  b.tsv:2  '{'word ' * 13}word…'",
        f"  {Path('other', 'b.tsv')}:3",
    ]


def test_no_problems():
    problems = Problems()
    assert (problems.dropped, problems.messages()) == (0, [])
