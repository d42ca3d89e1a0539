"""Which checkpoints are known to be healthy, and the learning rate to go on with after a rewind."""

from __future__ import annotations

import math
from collections.abc import Callable

from dragoman.config.schema import Recipe
from dragoman.training.guard.health import WINDOW
from dragoman.training.guard.incidents import Incidents
from dragoman.training.state import Progress, RunState

_LR_DIVISOR = 2
# Muon learns well over a wide range of learning rates; AdamW can stall at twice its best.
_UNUSUAL_RATIO = {"muon": 4.0, "adamw": 1.5}
_HEALTHY_KEPT = 2
_ON_TRIAL_KEPT = 3


class Recovery:
    def __init__(self, recipe: Recipe, state: RunState, default_lr: float, incidents: Incidents):
        self._recipe, self._state, self._default_lr, self._incidents = recipe, state, default_lr, incidents
        self._repairs = repairs = state.repairs
        # A user who changes these is trying something new, and gets a fresh set of attempts.
        asked = {
            "lr": str(recipe.optimizer.lr),
            "precision": recipe.precision,
            "budget": recipe.budget.model_dump_json(exclude_none=True),
        }
        if asked != repairs.asked:
            if any(asked[key] != repairs.asked.get(key) for key in ("lr", "precision")):
                repairs.rate_limit = None
            repairs.asked, repairs.attempts = asked, 0

    @property
    def peak_lr(self) -> float:
        return min(self._recipe.optimizer.lr, self._repairs.rate_limit or math.inf)

    @property
    def lr_is_unusual(self) -> bool:
        return self.peak_lr > _UNUSUAL_RATIO[self._recipe.optimizer.name] * self._default_lr

    def needed_checkpoints(self) -> list[str]:
        return [*self._repairs.healthy, *self._repairs.on_trial]

    def nominate(self, checkpoint: str) -> None:
        """The first checkpoint is healthy as it is. A later one has to be followed by sound training."""
        repairs, step = self._repairs, self._state.course.step
        if not repairs.healthy:
            repairs.healthy = [checkpoint]
        elif self._recipe.guard.enabled and all(
            step - other >= WINDOW for other in repairs.on_trial.values()
        ):
            repairs.on_trial = dict([*repairs.on_trial.items(), (checkpoint, step)][-_ON_TRIAL_KEPT:])

    def certify(self, before_step: int) -> None:
        """Training has been sound since this step, so the checkpoints before it are healthy."""
        repairs = self._repairs
        for checkpoint in [name for name, step in repairs.on_trial.items() if step <= before_step]:
            del repairs.on_trial[checkpoint]
            first, *later = [*repairs.healthy, checkpoint]
            repairs.healthy = [first, *later[-_HEALTHY_KEPT:]]

    def rewind(self, cause: str, where: str, restore: Callable[[str], Progress | None]) -> None:
        """Restore a healthy checkpoint, at a lower learning rate. `restore` gives None if it is damaged."""
        repairs = self._repairs
        if repairs.attempts >= self._recipe.guard.max_rewinds:
            tried = f"{repairs.attempts} rewinds, to a learning rate of {self.peak_lr:.3g}, did not help."
            advice = "Look at report.html, run `dragoman check` on the data, or try --precision fp32."
            self._incidents.give_up("divergence", cause, f"{tried} {advice}", where)
        # Failing twice from one checkpoint shows that the trouble is older than it.
        if len(repairs.healthy) > 1 and repairs.healthy[-1] == repairs.last_rewound_to:
            repairs.healthy.pop()
        while not (progress := restore(repairs.healthy[-1])):
            if len(repairs.healthy) == 1:
                self._incidents.give_up(
                    "divergence", cause, "No healthy checkpoint is left to rewind to.", where
                )
            repairs.healthy.pop()

        # Small steps down would never tame a wild learning rate, so it drops at least to the default.
        repairs.rate_limit = min(self.peak_lr / _LR_DIVISOR, self._default_lr)
        lowered = f"lowered the peak learning rate to {self.peak_lr:.3g}"
        action = f"rewound to step {progress.step}, {lowered} and moved past that data"
        self._incidents.add("divergence", cause, "rewind", action, where)
        self._state.course = progress
        repairs.rewinds += 1
        repairs.attempts += 1
        repairs.last_rewound_to, repairs.on_trial = repairs.healthy[-1], {}
