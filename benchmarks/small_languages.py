"""Trains on five languages of AmericasNLP 2021, and prints a row of chrF for each system.

    python benchmarks/small_languages.py americasnlp2021 --split dev --systems joint separate t5 last-stage

DATA is a checkout of github.com/AmericasNLP/americasnlp2021. With --keep, a finished run is only scored.
"""

import json
import statistics
import tempfile
from pathlib import Path

from running import output_of, parse_arguments, parser_for, timed

FOLDERS = {"bzd": "bribri", "cni": "ashaninka", "hch": "wixarika", "shp": "shipibo_konibo", "tar": "raramuri"}


def data_flags(data, languages, split, prefix="--"):
    flags = []
    for language in languages:
        folder = data / "test_data" if split == "test" else data / "data" / f"{FOLDERS[language]}-spanish"
        flags += [
            f"{prefix}source",
            folder / f"{split}.es",
            f"{prefix}target",
            folder / f"{split}.{language}",
        ]
    return flags


def plan(system, minutes, runs):
    """The runs of a system: each one's name, languages and flags."""
    share = ["--minutes", str(minutes / len(FOLDERS))]
    if system == "joint":
        return [("joint", [*FOLDERS], ["--minutes", str(minutes)])]
    if system == "separate":
        return [(f"separate-{each}", [each], share) for each in FOLDERS]
    if system == "t5":
        return [("t5-shp", ["shp"], [*share, "--init", "google-t5/t5-small"])]
    # A minute is too short to tune a search, so each language keeps the one that it had.
    searches = json.loads((runs / "joint/model/config.json").read_text())["searches"]
    kept = ([f"--set=search.{key}={json.dumps(each[key])}" for key in each] for each in searches)
    return [
        (f"last-stage-{language}", [language], ["--minutes", "1", "--init", runs / "joint", *search])
        for language, search in zip(FOLDERS, kept, strict=True)
    ]


def print_row(name, scores, key):
    values = [scores[each][key] for each in scores]
    cells = [f"{scores[each][key]:.1f}" if each in scores else "" for each in FOLDERS]
    mean = f"{statistics.mean(values):.1f}" if len(values) == len(FOLDERS) else ""
    print(f"| {name} | {' | '.join(cells)} | {mean} |", flush=True)


def main():
    parser = parser_for(__doc__)
    parser.add_argument(
        "--systems", nargs="+", default=["joint"], choices=["joint", "separate", "t5", "last-stage"]
    )
    parser.add_argument("--minutes", type=float, default=45, help="for all five languages together")
    arguments, flags = parse_arguments(parser)
    data = arguments.data

    print(f"| System | {' | '.join(FOLDERS)} | Mean |")
    with tempfile.TemporaryDirectory() as scratch:
        runs = arguments.keep or Path(scratch)
        for system in arguments.systems:
            scores = {}
            for name, languages, own in plan(system, arguments.minutes, runs):
                files = data_flags(data, languages, "train") + data_flags(data, languages, "dev", "--dev-")
                timed("train", *files, "--out", runs / name, *own, *flags)
                scored = data_flags(data, languages, arguments.split)
                rows = json.loads(output_of("evaluate", runs / name, *scored, "--json"))
                scores |= zip(languages, rows if len(languages) > 1 else [rows], strict=True)
            print_row(system, scores, "chrf")
            if system == "joint":
                print_row("the source, copied", scores, "copy_chrf")


if __name__ == "__main__":
    main()
