"""Training and decoding on one thread and on the default number, idle and beside one spinning process.

    python benchmarks/busy_machine.py multi30k/train.en multi30k/train.de

Run it on an idle machine; it takes about four minutes. "Spinning" is the default number of threads with
OpenMP left to itself. Ratios are taken within a round, and a cell is their median with their range.
"""

import argparse
import logging
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import dragoman

PAIRS, SENTENCES = 5000, 32
SETTINGS = {"batch.tokens": 1200, "validation.max_examples": 8, "guard.enabled": False}
VARIANTS = {"one thread": (1, {}), "default": (None, {}), "spinning": (None, {"GOMP_SPINCOUNT": "300000"})}
WORKS = {"Training": "tokens", "Decoding": "sentences"}
# Long enough for the threads to notice that the machine's load has changed.
SETTLING_SECONDS = 1.5
PROCESSES = multiprocessing.get_context("spawn")


def train(folder, name, threads, steps):
    logging.basicConfig(level=logging.ERROR)
    data = {"source": folder / "source.txt", "target": folder / "target.txt"}
    options = {"preset": "tiny", "device": "cpu", "threads": threads, "steps": steps, "settings": SETTINGS}
    dragoman.train(out=folder / name, **data, **options)


def rate(work, seconds):
    start, amount = time.monotonic(), 0
    while not amount or time.monotonic() - start < seconds:
        amount += work()
    return amount / (time.monotonic() - start)


def worker(folder, name, threads, environment, pipe, seconds):
    """Stays within the first update of a run, and measures both kinds of work whenever it is asked."""
    os.environ.update(environment)
    from dragoman.training.loop import Trainer

    update = Trainer._update
    translator = dragoman.load(folder / "model", device="cpu", threads=threads)
    sentences = (folder / "source.txt").read_text("utf-8").splitlines()[:SENTENCES]

    def answer(trainer):
        def one_update():
            update(trainer)
            return SETTINGS["batch.tokens"]

        pipe.send("ready")
        while pipe.recv():
            rate(one_update, SETTLING_SECONDS)
            trainer.state.position = 0
            decoding = rate(lambda: len(translator.translate(sentences)), seconds)
            pipe.send({"Training": rate(one_update, seconds), "Decoding": decoding})
        sys.exit()

    Trainer._update = answer
    train(folder, name, threads, 100_000)


def spin():
    while multiprocessing.parent_process().is_alive():
        sum(range(10**7))


@contextmanager
def machine(load):
    neighbours = [PROCESSES.Process(target=spin) for _ in range(load == "Busy")]
    for each in neighbours:
        each.start()
    try:
        yield
    finally:
        for each in neighbours:
            each.kill()
            each.join()


def measure(folder, rounds, seconds):
    pipes, workers, rates = {}, [], defaultdict(list)
    for name, variant in VARIANTS.items():
        pipes[name], theirs = PROCESSES.Pipe()
        workers.append(PROCESSES.Process(target=worker, args=(folder, name, *variant, theirs, seconds)))
        workers[-1].start()
        theirs.close()
        pipes[name].recv()
    for _ in range(rounds):
        for load in ("Idle", "Busy"):
            with machine(load):
                for name, pipe in pipes.items():
                    pipe.send(True)
                    for work, value in pipe.recv().items():
                        rates[work, load, name].append(value)
    for pipe, process in zip(pipes.values(), workers, strict=True):
        pipe.send(False)
        process.join()
    return rates


def ratio(ours, theirs):
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3, help="of each measurement")
    arguments = parser.parse_args()
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OMP_WAIT_POLICY", "GOMP_SPINCOUNT"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for side in ("source", "target"):
            with getattr(arguments, side).open("rb") as lines:
                (folder / f"{side}.txt").write_bytes(b"".join(islice(lines, PAIRS)))
        train(folder, "model", 1, 40)
        rates = measure(folder, arguments.rounds, arguments.seconds)
    print(
        "| A second | Machine | One thread | Default | Spinning | Default over one | Default over spinning |"
    )
    print("|---|---|--:|--:|--:|--:|--:|")
    for work, unit in WORKS.items():
        for load in ("Idle", "Busy"):
            one, default, spinning = each = [rates[work, load, name] for name in VARIANTS]
            medians = " | ".join(f"{statistics.median(values):,.1f}" for values in each)
            ratios = f"{ratio(default, one)} | {ratio(default, spinning)}"
            print(f"| {work}, {unit} | {load} | {medians} | {ratios} |")


if __name__ == "__main__":
    main()
