"""Mixes bad pairs into a corpus, and prints how many of each kind `dragoman check` rejects.

    python benchmarks/cleaning.py train.en train.de other.es [--pairs 500] [-- --model runs/en-de]

The third file is text in a third language. Flags after `--` go to `check`.
"""

import argparse
import csv
import random
import tempfile
from collections import Counter
from pathlib import Path

from running import parse_arguments, timed

from dragoman.text.lines import read_lines

KINDS = ("misaligned", "swapped", "wrong-language")


def spoiled(pairs, others, share):
    """Each pair's kind, source and target."""
    draw = random.Random(1)
    for source, target in pairs:
        kind = draw.choices([*KINDS, "clean"], [share] * 3 + [1 - 3 * share])[0]
        if kind == "misaligned":
            target = draw.choice(pairs)[1]
        elif kind == "swapped":
            source, target = target, source
        elif kind == "wrong-language":
            source, target = draw.choice([(source, other := draw.choice(others)), (other, target)])
        yield kind, source, target


def measure(rows, suffixes, flags):
    kinds, *sides = zip(*rows, strict=True)
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"train{suffix}") for suffix in suffixes]
        for file, lines in zip(files, sides, strict=True):
            file.write_text("\n".join(lines) + "\n", "utf-8")
        cost = timed("check", "--source", files[0], "--target", files[1], "--out", folder, *flags)
        with Path(folder, "rejected.tsv").open(encoding="utf-8", newline="") as file:
            table = csv.DictReader(file, delimiter="\t")
            found = [(kinds[int(row["place"].rpartition(":")[2]) - 1], row["reason"]) for row in table]
    totals, rejected = Counter(kinds), Counter(kind for kind, _ in found)
    shares = [f"{kind} {rejected[kind] / totals[kind]:.1%}" for kind in (*KINDS, "clean") if totals[kind]]
    if bad := rejected.total() - rejected["clean"]:
        shares.append(f"right reason {sum(kind == reason for kind, reason in found) / bad:.1%}")
    return f"{', '.join(shares)}; {cost.seconds:.0f} s, {cost.gigabytes:.2f} GB"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", type=Path, nargs=3, metavar="FILE")
    parser.add_argument("--pairs", type=int, help="use a random sample of this size")
    parser.add_argument("--shares", type=float, nargs="+", default=[0, 0.05], help="of each kind")
    arguments, flags = parse_arguments(parser)
    sources, targets, others = ([line.strip() for line in read_lines(file, None)] for file in arguments.files)
    pairs = list(filter(all, zip(sources, targets, strict=True)))
    pairs = random.Random(0).sample(pairs, arguments.pairs) if arguments.pairs else pairs
    suffixes = [Path(file.name.removesuffix(".gz")).suffix for file in arguments.files[:2]]
    for share in arguments.shares:
        result = measure(spoiled(pairs, list(filter(None, others)), share), suffixes, flags)
        print(f"{len(pairs):,} pairs, {share:.0%} of each kind. Rejected: {result}", flush=True)


if __name__ == "__main__":
    main()
