"""Which weights become the run's model: the best validated ones, or an average of a few."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import Tensor

from dragoman.config.schema import Recipe
from dragoman.folder.files import WEIGHTS
from dragoman.folder.weights import read_tensors
from dragoman.training.state import Progress

_LOWER_IS_BETTER = ("loss", "wer", "cer")
_LEAST_MERIT = -1e30  # JSON cannot hold infinity


def _score(figures: Mapping[str, float], name: str) -> float:
    value = figures.get(name, math.nan)
    return -math.inf if math.isnan(value) else -value if name in _LOWER_IS_BETTER else value


def is_better(figures: Mapping[str, float], best: Mapping[str, float], metric: str, wild_loss: float) -> bool:
    """The loss breaks ties. Weights whose loss is wild rank last, whatever their output happens to score."""
    ranks = [
        (_score(each, "loss") > -wild_loss, _score(each, metric), _score(each, "loss"))
        for each in (figures, best)
    ]
    return math.isfinite(figures["loss"]) and ranks[0] > ranks[1]


def count_staleness(course: Progress, figures: Mapping[str, float], metric: str) -> None:
    """A validation is stale if neither the metric nor the loss is the best so far."""
    improved = [
        name for name in (metric, "loss") if _score(figures, name) > _score(course.best_figures, name)
    ]
    course.best_figures |= {name: figures[name] for name in improved}
    course.stale_validations = 0 if improved else course.stale_validations + 1


def enter_for_averaging(
    course: Progress, checkpoint: str, figures: Mapping[str, float], recipe: Recipe
) -> None:
    """Add a validated checkpoint to those that will be averaged, and let the oldest or the worst go."""
    names = [*(name for name in course.validated if name != checkpoint), checkpoint]
    if recipe.checkpoint.average_of == "best":
        course.merits[checkpoint] = max(_LEAST_MERIT, _score(figures, recipe.validation.metric))
        names.sort(key=lambda name: course.merits.get(name, _LEAST_MERIT))
    course.validated = names[-recipe.checkpoint.average :]
    course.merits = {name: merit for name, merit in course.merits.items() if name in course.validated}


def average_in(weights: Mapping[str, Tensor], checkpoints: Sequence[Path], *, counting_these: bool) -> None:
    """Replace the weights by the mean of those of the checkpoints."""
    for count, checkpoint in enumerate(checkpoints, start=1 + counting_these):
        for name, stored in read_tensors(checkpoint / WEIGHTS).items():
            weights[name].lerp_(stored.to(weights[name].device), 1 / count)
