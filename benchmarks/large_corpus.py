"""Prepares generated corpora of several sizes, trains on each briefly, resumes, and prints time and memory.

    python benchmarks/large_corpus.py --pairs 500000 5000000

Memory is the peak of private pages, summed over the command and its workers. It needs Linux.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
from running import DRAGOMAN

WORDS, BLOCK = 100_000, 50_000
STEPS = 40
# The same model and vocabulary size for every corpus, so that the steps can be compared.
SETTINGS = {"preset": "tiny", "tokenizer.size": 8000, "batch.tokens": 1024, "batch.sort": "pool"}
SETTINGS |= {"log.every_steps": 1, "validation.max_examples": 50}


def write_corpus(folder, pairs):
    """Sentences of 5 to 35 words, drawn by Zipf's law, with a word-for-word translation."""
    random = np.random.default_rng(0)
    syllables = np.array([first + second for first in "bdfgklmnprstvz" for second in "aeiou"])
    shares = 1 / np.arange(1, WORDS + 1)
    lexicons = [
        np.array(
            ["".join(random.choice(syllables, 1 + len(str(rank)) * 2 // 3)) for rank in range(WORDS)], object
        )
        for _ in range(2)
    ]
    with (folder / "train.en").open("w") as source, (folder / "train.de").open("w") as target:
        for start in range(0, pairs, BLOCK):
            ends = np.cumsum([0, *random.integers(5, 36, min(BLOCK, pairs - start))]).tolist()
            ranks = random.choice(WORDS, ends[-1], p=shares / shares.sum())
            for file, lexicon in zip((source, target), lexicons, strict=True):
                words = lexicon[ranks].tolist()
                file.writelines(" ".join(words[first:last]) + ".\n" for first, last in pairwise(ends))


def private_bytes(pid):
    """Pages that forked processes share are counted once."""
    with suppress(OSError, TypeError):
        own = int(re.search(r"Pss_Anon:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1]) * 1024
        children = (
            child
            for each in Path(f"/proc/{pid}/task").glob("*/children")
            for child in each.read_text().split()
        )
        return own + sum(map(private_bytes, children))
    return 0


def train(folder, steps):
    """Returns the seconds until the first new update had been logged, and the peak of memory."""
    log = folder / "run/metrics.jsonl"
    command = [*DRAGOMAN, "train", "--source", folder / "train.en", "--target", folder / "train.de"]
    command += [
        "--out",
        folder / "run",
        f"--steps={steps}",
        *(f"--set={key}={value}" for key, value in SETTINGS.items()),
    ]
    start, logged, first, peak = time.monotonic(), log.stat().st_size if log.exists() else 0, None, 0
    with subprocess.Popen(command, stdout=sys.stderr) as process:
        while process.poll() is None:
            peak = max(peak, private_bytes(process.pid))
            if not first and log.exists() and log.stat().st_size > logged:
                first = time.monotonic() - start
            time.sleep(0.25)
    assert process.returncode == 0
    return first, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pairs", type=int, nargs="+", default=[500_000, 5_000_000])
    print("| Pairs | Text | To the first update | Memory | Median update | Resuming |\n" + "|--:" * 6 + "|")
    for pairs in parser.parse_args().pairs:
        with tempfile.TemporaryDirectory() as scratch:
            write_corpus(folder := Path(scratch), pairs)
            text = sum(file.stat().st_size for file in folder.iterdir())
            first, peak = train(folder, STEPS)
            times = [
                json.loads(line)["seconds"]
                for line in (folder / "run/metrics.jsonl").read_text().splitlines()
            ]
            resumed, _ = train(folder, STEPS + 5)
        print(
            f"| {pairs:,} | {text / 2**20:,.0f} MB | {first:.0f} s | {peak / 2**30:.2f} GB "
            f"| {statistics.median(np.diff(times)):.3f} s | {resumed:.1f} s |",
            flush=True,
        )


if __name__ == "__main__":
    main()
