"""Tells the user, and `incidents.jsonl`, what the guard found and did."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Literal, NoReturn

from dragoman.errors import TrainingError
from dragoman.training.logs import Logs
from dragoman.training.state import RunState

Kind = Literal["forward_overflow", "gradient_overflow", "bad_example", "spike", "divergence", "out_of_memory"]

_EXAMPLES_NAMED = 100
_EXAMPLES_PRINTED = 3

log = logging.getLogger(__name__)


class Incidents:
    def __init__(self, logs: Logs, state: RunState, place: Callable[[int], str]):
        self._logs, self._state, self._place = logs, state, place

    def add(self, kind: Kind, cause: str, action: str, where: str = "", examples: Sequence[int] = ()) -> None:
        # Finding the loss scale is routine in fp16.
        level = logging.INFO if kind == "gradient_overflow" else logging.WARNING
        log.log(level, "%s; %s.", self._write(kind, cause, action, where, examples), action)

    def give_up(
        self, kind: Kind, cause: str, advice: str, where: str = "", examples: Sequence[int] = ()
    ) -> NoReturn:
        finding = self._write(kind, cause, "stopped the run", where, examples)
        raise TrainingError(f"{finding}. {advice} The best model so far and the checkpoints are intact.")

    def _write(self, kind: Kind, cause: str, action: str, where: str, examples: Sequence[int]) -> str:
        step = self._state.course.step + 1
        places = [self._place(example) for example in examples[:_EXAMPLES_NAMED]]
        entry = {
            "step": step,
            "kind": kind,
            "where": where,
            "action": action,
            "examples": places,
            "cause": cause,
        }
        self._logs.incident(entry)
        more = f" and {len(examples) - _EXAMPLES_PRINTED} more" if len(examples) > _EXAMPLES_PRINTED else ""
        named = f" ({', '.join(places[:_EXAMPLES_PRINTED])}{more})" if places else ""
        return f"At step {step}{f', in {where},' if where else ''} {cause}{named}"
