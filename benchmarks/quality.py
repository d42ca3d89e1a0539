"""Trains through the `dragoman` command, scores the result at beam 5, and prints a Markdown row for each run.

    python benchmarks/quality.py DATA en de -- --minutes 10
    python benchmarks/quality.py DATA en de --split dev --vary model.positions=rotary,tupe -- --epochs 2

DATA holds train, dev and test files for each language, such as `train.en` or `train.en.gz`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DRAGOMAN = [sys.executable, "-m", "dragoman"]


def data_flags(folder, languages, split, prefix="--"):
    source, target = (next(folder.glob(f"{split}.{language}*")) for language in languages)
    return [f"{prefix}source", source, f"{prefix}target", target]


def read_log(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def measure(folder, languages, split, flags, run):
    data = data_flags(folder, languages, "train") + data_flags(folder, languages, "dev", "--dev-")
    start = time.monotonic()
    with subprocess.Popen([*DRAGOMAN, "train", *data, "--out", run, *flags], stdout=sys.stderr) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - start
    if status:
        return [f"exit {os.waitstatus_to_exitcode(status)}"]
    evaluate = [*DRAGOMAN, "evaluate", run, *data_flags(folder, languages, split), "--beam", "5", "--json"]
    scores = json.loads(subprocess.run(evaluate, stdout=subprocess.PIPE, check=True).stdout)
    last = read_log(run / "metrics.jsonl")[-1]
    incidents = [incident["kind"] for incident in read_log(run / "incidents.jsonl")]
    return [
        f"{scores['bleu']:.2f}",
        f"{scores['chrf']:.2f}",
        f"{last['dev_loss']:.3f}",
        f"{last['epoch']:.1f}",
        f"{seconds:.0f} s",
        f"{usage.ru_maxrss / 2**20:.2f} GB",
        f"{incidents.count('spike')} of {last['step']}",
        str(incidents.count("divergence")),
    ]


def main():
    own, flags = sys.argv[1:], []
    if "--" in own:
        own, flags = own[: own.index("--")], own[own.index("--") + 1 :]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("languages", nargs=2)
    parser.add_argument("--split", default="test", choices=["dev", "test"])
    parser.add_argument("--vary", metavar="KEY=A,B", help="one run for each value of a recipe key")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the runs here")
    arguments = parser.parse_args(own)
    key, _, values = (arguments.vary or "=defaults").partition("=")

    print("| Run | BLEU | chrF | Dev loss | Epochs | Time | Memory | Skipped updates | Rewinds |")
    with tempfile.TemporaryDirectory() as scratch:
        for value in values.split(","):
            varied = ["--set", f"{key}={value}"] if key else []
            run = (arguments.keep or Path(scratch)) / value
            cells = measure(arguments.data, arguments.languages, arguments.split, flags + varied, run)
            print(f"| {value} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
