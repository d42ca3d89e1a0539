"""Which weights become the run's model: the best validated ones, or an average of a few."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import Tensor

from dragoman.config.schema import Recipe
from dragoman.folder.files import WEIGHTS
from dragoman.folder.weights import StoredTensors
from dragoman.training.state import Progress

_LOWER_IS_BETTER = ("loss", "wer", "cer")
# Output with no word right still gets a few points, from letters that match by chance.
_CHANCE_CHRF = 5.0
_LOWEST_SCORE = -1e30  # JSON cannot hold infinity


def _score(metrics: Mapping[str, float], name: str) -> float:
    """Higher is better."""
    value = metrics.get(name, math.nan)
    if math.isnan(value):
        return -math.inf
    if name == "chrf":
        return max(value, _CHANCE_CHRF)
    return -value if name in _LOWER_IS_BETTER else value


def is_better(metrics: Mapping[str, float], best: Mapping[str, float], metric: str, wild_loss: float) -> bool:
    """The loss breaks ties. Weights whose loss is wild come last, whatever their output happens to score."""
    keys = [
        (_score(each, "loss") > -wild_loss, _score(each, metric), _score(each, "loss"))
        for each in (metrics, best)
    ]
    return math.isfinite(metrics["loss"]) and keys[0] > keys[1]


def count_staleness(progress: Progress, metrics: Mapping[str, float], metric: str) -> None:
    """A validation is stale if neither the metric nor the loss is the best so far."""
    improved = [
        name for name in (metric, "loss") if _score(metrics, name) > _score(progress.best_figures, name)
    ]
    progress.best_figures |= {name: metrics[name] for name in improved}
    progress.stale_validations = 0 if improved else progress.stale_validations + 1


def enter_for_averaging(
    progress: Progress, checkpoint: str, metrics: Mapping[str, float], recipe: Recipe
) -> None:
    """Add a validated checkpoint to those that will be averaged, and let the oldest or the worst go."""
    names = [*(name for name in progress.validated if name != checkpoint), checkpoint]
    if recipe.checkpoint.average_of == "best":
        progress.merits[checkpoint] = max(_LOWEST_SCORE, _score(metrics, recipe.validation.metric))
        names.sort(key=lambda name: progress.merits.get(name, _LOWEST_SCORE))
    progress.validated = names[-recipe.checkpoint.average :]
    progress.merits = {name: score for name, score in progress.merits.items() if name in progress.validated}


def average_in(weights: Mapping[str, Tensor], checkpoints: Sequence[Path], *, counting_these: bool) -> None:
    """Replace the weights by the mean of those of the checkpoints."""
    for count, checkpoint in enumerate(checkpoints, start=1 + counting_these):
        for name, stored in StoredTensors(checkpoint / WEIGHTS).items():
            weights[name].lerp_(stored.to(weights[name].device), 1 / count)
