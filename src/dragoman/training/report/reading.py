"""Reads a run folder, which may be half written, and leaves out whatever makes no sense."""

import json
import math
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from dragoman.errors import InputError
from dragoman.folder.files import WEIGHTS
from dragoman.storage import INCIDENTS, METRICS, SAMPLES
from dragoman.training.guard.incidents import Incident, Kind

Entry = dict[str, float]

KINDS = get_args(Kind)
# A module's return from fp32 is good news, so the report counts it apart from overflows.
RETURNED = "back_to_low_precision"
# Incidents that were logged with no `repair` all have one of a fixed set of actions.
_REPAIR_OF_ACTION = {"stopped the run": "stop", "returned this module to low precision": "low_precision"}


class BestModel(BaseModel):
    step: int
    averaged: int = 0
    dev: dict[str, float] = {}
    dev_before: dict[str, float] = {}


@dataclass
class RunLog:
    name: str
    entries: list[Entry]  # those that count, by rising step
    abandoned: list[list[Entry]]  # what each rewind or resume undid, from the entry it branched off
    incidents: list[Incident]
    finished: bool
    best: BestModel | None
    samples: list[dict[str, object]]
    recipe: str

    @cached_property
    def tags(self) -> list[str]:
        return list({tag: None for entry in self.entries for tag in entry})

    @cached_property
    def peaks(self) -> dict[str, dict[str, float]]:
        """For each kind of peak, each layer's largest. One that overflowed is infinite."""
        peaks: dict[str, dict[str, float]] = {}
        for tag in (tag for tag in self.tags if tag.startswith("max_")):
            kind, _, layer = tag.removeprefix("max_").partition("/")
            values = [entry[tag] for entry in self.entries if tag in entry]
            peaks.setdefault(kind, {})[layer] = math.inf if any(map(math.isnan, values)) else max(values)
        return peaks

    @property
    def layer_peaks(self) -> dict[str, float]:
        """Each layer's largest value of any kind."""
        kinds = self.peaks.values()
        return {layer: max(each.get(layer, 0.0) for each in kinds) for layers in kinds for layer in layers}

    @property
    def scales_loss(self) -> bool:
        """Which only fp16 does."""
        return any(entry.get("loss_scale", 1) != 1 for entry in self.entries)

    @property
    def counts(self) -> dict[str, int]:
        found = Counter(incident.kind for incident in self.incidents)
        return {kind: found[kind] for kind in (*KINDS, *found) if found[kind]}

    def gravest(self, count: int) -> list[Incident]:
        """At most `count` incidents, in order of time. A common kind does not crowd out the rest."""
        gravities = {kind: index for index, kind in enumerate(self.counts)}
        seen: Counter[int] = Counter()
        turns = []
        for index, incident in enumerate(self.incidents):
            gravity = -1 if incident.repair == "stop" else gravities[incident.kind]
            turns.append((seen[gravity], gravity, index))
            seen[gravity] += 1
        return [self.incidents[index] for index in sorted(turn[2] for turn in sorted(turns)[:count])]


def read_run(run: Path) -> RunLog:
    if not os.path.isfile(run / METRICS):  # noqa: PTH113 (Path.is_file raises on some unusable paths)
        raise InputError(f"is not a run folder: there is no {METRICS} in it", run)
    entries, abandoned = _branches(list(map(flattened, _lines(run / METRICS))))
    samples = _object(_text(run / SAMPLES)).get("samples")
    return RunLog(
        name=run.resolve().name,
        entries=entries,
        abandoned=abandoned,
        incidents=list(map(_incident, _lines(run / INCIDENTS))),
        finished=bool(entries) and _finished_at(run, entries[-1]["step"]),
        best=_best_model(run / "model" / WEIGHTS),
        samples=[each for each in samples if isinstance(each, dict)] if isinstance(samples, list) else [],
        recipe=_text(run / "recipe.yaml"),
    )


def flattened(logged: Mapping[str, object]) -> Entry:
    """With tags such as `max_activation/encoder` for nested values, and NaN for what is no number."""
    values: dict[str, object] = {}
    for name, value in logged.items():
        values |= {f"{name}/{key}": value[key] for key in value} if isinstance(value, dict) else {name: value}
    return {
        tag: value if isinstance(value, int | float) and abs(value) < 1e308 else math.nan
        for tag, value in values.items()
    }


def _text(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="replace")
    except OSError:
        return ""


def _object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _lines(path: Path) -> list[dict[str, Any]]:
    return [each for each in map(_object, _text(path).split("\n")) if isinstance(each.get("step"), int)]


def _branches(logged: list[Entry]) -> tuple[list[Entry], list[list[Entry]]]:
    entries: list[Entry] = []
    abandoned = []
    for entry in logged:
        undone = []
        while entries and entries[-1]["step"] >= entry["step"]:
            undone.append(entries.pop())
        if undone:
            abandoned.append(entries[-1:] + undone[::-1])
        entries.append(entry)
    return entries, abandoned


def _incident(line: dict[str, Any]) -> Incident:
    kind, where, action, cause = (str(line.get(key) or "") for key in ("kind", "where", "action", "cause"))
    repair = str(line.get("repair") or _REPAIR_OF_ACTION.get(action, ""))
    examples = list(map(str, line["examples"])) if isinstance(line.get("examples"), list) else []
    kind = RETURNED if repair == "low_precision" else kind
    return Incident(line["step"], kind, repair, where, action, examples, cause)


def _finished_at(run: Path, step: float) -> bool:
    for path in run.glob(f"checkpoints/step-{step:07.0f}*/state.json"):
        with suppress(KeyError, TypeError):
            if _object(_text(path))["state"]["course"]["finished"]:
                return True
    return False


def _best_model(weights: Path) -> BestModel | None:
    try:
        with safe_open(weights, "numpy") as file:
            return BestModel.model_validate_json((file.metadata() or {}).get("notes", ""))
    except (SafetensorError, OSError, ValueError):
        return None
