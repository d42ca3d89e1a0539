"""Which weights become the run's model: the best validated ones, or an average of the last few."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import Tensor

from dragoman.models.folder import WEIGHTS, read_tensors
from dragoman.training.state import Course

_LOWER_IS_BETTER = ("loss",)


def _merit(figures: Mapping[str, float], name: str) -> float:
    value = figures.get(name, math.nan)
    return -math.inf if math.isnan(value) else -value if name in _LOWER_IS_BETTER else value


def is_better(figures: Mapping[str, float], best: Mapping[str, float], metric: str) -> bool:
    """The loss breaks ties, such as those of early models that all score 0 BLEU."""
    ranks = [(_merit(each, metric), _merit(each, "loss")) for each in (figures, best)]
    return math.isfinite(figures["loss"]) and ranks[0] > ranks[1]


def count_staleness(course: Course, figures: Mapping[str, float], metric: str) -> None:
    """A validation is stale if neither the metric nor the loss is the best so far."""
    improved = [
        name for name in (metric, "loss") if _merit(figures, name) > _merit(course.best_figures, name)
    ]
    course.best_figures |= {name: figures[name] for name in improved}
    course.stale_validations = 0 if improved else course.stale_validations + 1


def average_in(weights: Mapping[str, Tensor], checkpoints: Sequence[Path]) -> None:
    """Replace the weights by their mean with those of the checkpoints."""
    for count, checkpoint in enumerate(checkpoints, start=2):
        for name, stored in read_tensors(checkpoint / WEIGHTS).items():
            weights[name].lerp_(stored.to(weights[name].device), 1 / count)
