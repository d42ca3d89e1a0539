"""Trains through the `dragoman` command, scores the result at beam 5, and prints a Markdown row for each run.

    python benchmarks/quality.py DATA en de -- --minutes 10
    python benchmarks/quality.py DATA en de --split dev --vary model.positions=rotary,tupe -- --epochs 2

DATA holds train, dev and test files for each language, such as `train.en` or `train.en.gz`.
"""

import json
import subprocess
import tempfile
from pathlib import Path

from running import DRAGOMAN, parse_arguments, parser_for, timed


def data_flags(folder, languages, split, prefix="--"):
    source, target = (next(folder.glob(f"{split}.{language}*")) for language in languages)
    return [f"{prefix}source", source, f"{prefix}target", target]


def read_log(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def measure(folder, languages, split, flags, run):
    data = data_flags(folder, languages, "train") + data_flags(folder, languages, "dev", "--dev-")
    cost = timed("train", *data, "--out", run, *flags)
    evaluate = [*DRAGOMAN, "evaluate", run, *data_flags(folder, languages, split), "--beam", "5", "--json"]
    scores = json.loads(subprocess.run(evaluate, stdout=subprocess.PIPE, check=True).stdout)
    last = read_log(run / "metrics.jsonl")[-1]
    incidents = [incident["kind"] for incident in read_log(run / "incidents.jsonl")]
    return [
        f"{scores['bleu']:.2f}",
        f"{scores['chrf']:.2f}",
        f"{last['dev_loss']:.3f}",
        f"{last['epoch']:.1f}",
        f"{cost.seconds:.0f} s",
        f"{cost.gigabytes:.2f} GB",
        f"{incidents.count('spike')} of {last['step']}",
        str(incidents.count("divergence")),
    ]


def main():
    parser = parser_for(__doc__)
    parser.add_argument("languages", nargs=2)
    parser.add_argument("--vary", metavar="KEY=A,B", help="one run for each value of a recipe key")
    arguments, flags = parse_arguments(parser)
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
