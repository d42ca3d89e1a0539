"""Runs `dragoman train` with these arguments, and prints the share of the updates' time that the guard took.

    python benchmarks/guard_cost.py --source train.en --target train.de --out RUN --steps 300

Both times come from one run, as two runs differ by more than the guard costs.
"""

import sys
import time
from collections import Counter
from contextlib import suppress

from dragoman.cli.main import main
from dragoman.training.guard import overflow
from dragoman.training.guard.guard import Guard
from dragoman.training.loop import Trainer

seconds = Counter()


def timed(account, function):
    def call(*arguments):
        start = time.perf_counter()
        try:
            return function(*arguments)
        finally:
            seconds[account] += time.perf_counter() - start

    return call


if __name__ == "__main__":
    hooked = overflow.hooked
    overflow.hooked = lambda model, hook: hooked(model, timed("guard", hook))
    Guard.judge = timed("guard", Guard.judge)
    Guard.judge_result = timed("guard", Guard.judge_result)
    Trainer._update = timed("updates", Trainer._update)
    with suppress(SystemExit):
        main(["train", *sys.argv[1:]])
    guard, updates = seconds["guard"], seconds["updates"]
    print(f"The guard took {guard:.2f} s of {updates:.1f} s: {guard / updates:.1%}")
