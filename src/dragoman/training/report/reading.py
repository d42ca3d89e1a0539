"""Reads a run folder, which may be half written, and leaves out whatever makes no sense."""

from __future__ import annotations

import json
import math
import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from dragoman.errors import InputError
from dragoman.folder.files import INCIDENTS, METRICS, SAMPLES

FP16_LIMIT = 65_504
PEAKS = {
    "max_activation": "activation",
    "max_content_logit": "content logit",
    "max_position_logit": "position logit",
}
RETURNED = "back_to_low_precision"
# The gravest first.
KINDS = ("divergence", "forward_overflow", "bad_example", "out_of_memory", "spike", "gradient_overflow")

Entry = dict[str, Any]


@dataclass
class Incident:
    step: int
    kind: str
    where: str
    cause: str
    action: str
    examples: list[str]

    @property
    def fatal(self) -> bool:
        return self.action == "stopped the run"

    @property
    def rank(self) -> int:
        return -1 if self.fatal else KINDS.index(self.kind) if self.kind in KINDS else len(KINDS)


@dataclass
class Record:
    name: str
    course: list[Entry]  # the entries that count, by rising step
    abandoned: list[list[Entry]]  # what each rewind or resume undid, from the entry it branched off
    incidents: list[Incident]
    finished: bool
    best: Entry
    samples: list[Entry]
    recipe: str

    @property
    def counts(self) -> dict[str, int]:
        found = Counter(incident.kind for incident in self.incidents)
        return {kind: found[kind] for kind in (*KINDS, *found) if found[kind]}

    @cached_property
    def holding(self) -> dict[str, list[Entry]]:
        """For each logged name, the entries of the course that hold it."""
        holding = defaultdict(list)
        for entry in self.course:
            for name in entry:
                holding[name].append(entry)
        return dict(holding)

    @cached_property
    def peaks(self) -> dict[str, dict[str, float]]:
        """For each kind of peak, each layer's largest. One that overflowed is infinite."""
        peaks: dict[str, dict[str, float]] = {}
        for name in PEAKS:
            watched = [mapping(entry[name]) for entry in self.holding.get(name, [])]
            for layer in {layer: None for layers in watched for layer in layers}:
                values = [layers[layer] for layers in watched if layer in layers]
                numeric = set(map(type, values)) <= {int, float}
                peaks.setdefault(name, {})[layer] = max(values) if numeric else math.inf
        return peaks

    def gravest(self, count: int) -> list[Incident]:
        """At most `count` incidents, in order of time. A common kind does not crowd out the rest."""
        seen: Counter[int] = Counter()
        turns = []
        for index, incident in enumerate(self.incidents):
            turns.append((seen[incident.rank], incident.rank, index))
            seen[incident.rank] += 1
        return [self.incidents[index] for index in sorted(turn[2] for turn in sorted(turns)[:count])]


def read_run(run: Path) -> Record:
    if not os.path.isfile(run / METRICS):  # noqa: PTH113 (Path.is_file raises on some unusable paths)
        raise InputError(f"is not a run folder: there is no {METRICS} in it", run)
    course, abandoned = _branches(_entries(run / METRICS))
    samples = _object(_text(run / SAMPLES)).get("samples")
    return Record(
        name=run.resolve().name,
        course=course,
        abandoned=abandoned,
        incidents=[_incident(entry) for entry in _entries(run / INCIDENTS)],
        finished=bool(course) and _finished_at(run, course[-1]["step"]),
        best=_best_notes(run / "model" / "model.safetensors"),
        samples=[mapping(sample) for sample in samples] if isinstance(samples, list) else [],
        recipe=_text(run / "recipe.yaml"),
    )


def number(value: Any) -> float:
    """The logs write a value that is not finite as null."""
    return value if type(value) in (float, int) and abs(value) < 1e308 else math.nan


def mapping(value: Any) -> Entry:
    return value if isinstance(value, dict) else {}


def _text(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="replace")
    except OSError:
        return ""


def _object(text: str) -> Entry:
    try:
        return mapping(json.loads(text))
    except (ValueError, RecursionError):
        return {}


def _entries(path: Path) -> list[Entry]:
    *whole, last = _text(path).split("\n")
    try:
        # As one array, this takes half the time.
        entries = [*json.loads(f"[{','.join(whole)}]"), _object(last)]
    except (ValueError, RecursionError):
        entries = [_object(line) for line in (*whole, last)]
    return [entry for entry in entries if isinstance(entry, dict) and isinstance(entry.get("step"), int)]


def _branches(entries: list[Entry]) -> tuple[list[Entry], list[list[Entry]]]:
    course: list[Entry] = []
    abandoned = []
    for entry in entries:
        undone = []
        while course and course[-1]["step"] >= entry["step"]:
            undone.append(course.pop())
        if undone:
            abandoned.append(course[-1:] + undone[::-1])
        course.append(entry)
    return course, abandoned


def _incident(entry: Entry) -> Incident:
    kind, where, cause, action = (str(entry.get(key) or "") for key in ("kind", "where", "cause", "action"))
    if kind == "forward_overflow" and action.startswith("returned"):
        kind = RETURNED
    examples = entry["examples"] if isinstance(entry.get("examples"), list) else []
    return Incident(entry["step"], kind, where, cause, action, [str(example) for example in examples])


def _finished_at(run: Path, step: int) -> bool:
    states = (_object(_text(path)) for path in run.glob(f"checkpoints/step-{step:07d}*/state.json"))
    return any(mapping(mapping(state.get("state")).get("course")).get("finished") for state in states)


def _best_notes(weights: Path) -> Entry:
    try:
        with safe_open(weights, "numpy") as file:
            return _object((file.metadata() or {}).get("notes", ""))
    except (SafetensorError, OSError, ValueError):
        return {}
