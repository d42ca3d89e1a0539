"""Against Eole: the time from raw text to 30 BLEU.

Both toolkits lower the rate towards the end of a budget, so each point of a curve is a run of its own.
"""

import shutil
import sys
from functools import partial
from itertools import pairwise

from matplotlib.figure import Figure

from peers import eole_training, translation
from peers.bench import PEER_PRECISIONS, compare

GOAL = 30
# Each toolkit goes up its budgets until it has passed the goal.
_MINUTES = (0.3, 0.4, 0.55, 0.75, 1, 1.5, 2.25, 3.5, 5, 7.5, 11)
_EOLE_UPDATES = (1500, 2200, 3200, 4800)
_TRIAL_UPDATES = 150


def _ours(bench, minutes):
    run = bench.folder / "dragoman-timed"
    shutil.rmtree(run, ignore_errors=True)
    finished = bench.dragoman(
        "train", *translation.data_flags(bench.corpus), "--out", run, "--minutes", minutes
    )
    return finished.seconds, translation.bleu(bench, translation.in_dragoman(bench, run, None)["texts"])


def _quickest_settings(bench):
    """With updates this small, bf16 need not be the faster precision."""

    def rate(settings):
        folder = bench.folder / "eole-timed"
        shutil.rmtree(folder, ignore_errors=True)
        found, _ = eole_training.speed(eole_training.train(bench, folder, settings, _TRIAL_UPDATES).log)
        print(f"  Eole, {settings['precision']}: {found:.0f} tokens a second", file=sys.stderr)
        return found

    choices = [eole_training.TUNED | {"precision": each} for each in PEER_PRECISIONS]
    return max(choices, key=rate) if len(choices) > 1 else choices[0]


def _theirs(bench, settings, steps):
    folder = bench.folder / "eole-timed"
    shutil.rmtree(folder, ignore_errors=True)
    finished = eole_training.train(bench, folder, settings, steps)
    return finished.seconds, translation.bleu(
        bench, translation.in_eole(bench, folder / "model", None)["texts"]
    )


def _climb(point, budgets):
    curve = []
    for budget in budgets:
        curve.append(point(budget))
        if curve[-1][1] >= GOAL:
            break
    return {"seconds": seconds_to_goal(curve), "curve": curve}


def seconds_to_goal(curve):
    """Between the points on either side of the goal, BLEU is taken to grow with the logarithm of time."""
    for (early, low), (late, high) in pairwise(curve):
        if low < GOAL <= high:
            return early * (late / early) ** ((GOAL - low) / (high - low))
    raise SystemExit(f"No two of these points lie on either side of {GOAL} BLEU; change the budgets: {curve}")


def _plot(curves, file):
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.axhline(GOAL, color="0.7", linewidth=0.8)
    for name, rounds in curves.items():
        axes.plot(*zip(*rounds[0]["curve"], strict=True), marker="o", label=name)
    axes.set(xlabel="Seconds from raw text to a saved model", ylabel="BLEU on Multi30k", xlim=(0, None))
    axes.legend(loc="lower right")
    figure.savefig(file, dpi=120)


def time_to_goal(bench):
    sides = {
        "Dragoman, defaults": partial(_climb, partial(_ours, bench), _MINUTES),
        "Eole, tuned": partial(_climb, partial(_theirs, bench, _quickest_settings(bench)), _EOLE_UPDATES),
    }
    found = bench.in_turn(sides, bench.long_rounds)
    compare(f"Seconds to {GOAL} BLEU", "Eole, tuned", *found.values(), "seconds", less_is_better=True)
    _plot(found, bench.folder / "bleu-against-time.png")
