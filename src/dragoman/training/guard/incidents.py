"""What the guard found and did, for the user and for `incidents.jsonl`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Literal, NoReturn

from dragoman.errors import TrainingError
from dragoman.training.state import RunState

# The gravest first.
Kind = Literal["divergence", "forward_overflow", "bad_example", "out_of_memory", "spike", "gradient_overflow"]
Repair = Literal[
    "lower_scale",
    "fp32_update",
    "fp32_module",
    "low_precision",
    "set_aside",
    "skip",
    "split",
    "rewind",
    "stop",
]

_EXAMPLES_NAMED = 100
_EXAMPLES_PRINTED = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Incident:
    """A line of `incidents.jsonl`. `cause` and `action` are `kind` and `repair` in words."""

    step: int
    kind: str
    repair: str
    where: str
    action: str
    examples: list[str]
    cause: str


class Incidents:
    def __init__(
        self, write: Callable[[Mapping[str, object]], None], state: RunState, place: Callable[[int], str]
    ):
        self._write, self._state, self._place = write, state, place

    def add(
        self,
        kind: Kind,
        cause: str,
        repair: Repair,
        action: str,
        where: str = "",
        examples: Sequence[int] = (),
    ) -> None:
        # Finding the loss scale is routine in fp16.
        level = logging.INFO if kind == "gradient_overflow" else logging.WARNING
        log.log(level, "%s; %s.", self._record(kind, cause, repair, action, where, examples), action)

    def give_up(
        self, kind: Kind, cause: str, advice: str, where: str = "", examples: Sequence[int] = ()
    ) -> NoReturn:
        finding = self._record(kind, cause, "stop", "stopped the run", where, examples)
        raise TrainingError(f"{finding}. {advice} The best model so far and the checkpoints are intact.")

    def _record(
        self, kind: Kind, cause: str, repair: Repair, action: str, where: str, examples: Sequence[int]
    ) -> str:
        """Returns the finding in words."""
        step = self._state.course.step + 1
        places = [self._place(example) for example in examples[:_EXAMPLES_NAMED]]
        self._write(asdict(Incident(step, kind, repair, where, action, places, cause)))
        more = f" and {len(examples) - _EXAMPLES_PRINTED} more" if len(examples) > _EXAMPLES_PRINTED else ""
        named = f" ({', '.join(places[:_EXAMPLES_PRINTED])}{more})" if places else ""
        return f"At step {step}{f', in {where},' if where else ''} {cause}{named}"
