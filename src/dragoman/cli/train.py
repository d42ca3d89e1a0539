"""`dragoman train`, `check` and `report`."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import dragoman
from dragoman.cli import options as o
from dragoman.config.options import DataOptions, TrainOptions


@o.flags(TrainOptions)
def train(
    out: Annotated[Path, o.option("The run's folder. The same command again resumes it.", "RUN")],
    recipe: o.Recipe = None,
    assignments: o.Assignments = None,
    device: o.Device = None,
    threads: o.Threads = None,
    processes: Annotated[int | None, o.option("Train in N processes, each on its own GPU.", "N")] = None,
    **options: Any,
) -> None:
    """Train a model from raw files, or resume a run."""
    from dragoman.config.settings import parse_assignments

    settings = parse_assignments(assignments or [])
    run = dragoman.train(
        recipe, out=out, settings=settings, device=device, threads=threads, processes=processes, **options
    )
    if os.environ.get("RANK", "0") != "0":
        return
    from dragoman.training.logs import describe

    if run.dev_before:
        print(f"Before training: dev {describe(run.dev_before)}")
    print(f"Best model: {run.model} (step {run.step}; dev {describe(run.dev)})")


@o.flags(DataOptions)
def check(
    recipe: o.Recipe = None,
    assignments: o.Assignments = None,
    model: Annotated[
        str | None, o.option("Also judge pairs by this model's translations.", "MODEL", "--model")
    ] = None,
    out: Annotated[Path | None, o.option("Write kept.tsv and rejected.tsv here.", "FOLDER")] = None,
    as_json: Annotated[bool, o.option("Print the findings as JSON.", None, "--json")] = False,
    **options: Any,
) -> None:
    """Print counts, lengths and every problem in the data, and part good pairs from bad."""
    from dragoman import api
    from dragoman.config.settings import parse_assignments

    found = api.check(recipe, parse_assignments(assignments or []), model, out, **options)
    if as_json:
        facts = {name.lower(): fact for name, fact in found.facts.items()}
        print(json.dumps({**found.counts, "facts": facts, "problems": found.problems, "notes": found.notes}))
        return
    for name, fact in found.facts.items():
        print(f"{name + ':':14}{fact}")
    print("\n".join(["", *(found.problems or ["No problems found."]), *found.notes]))


def report(run: Annotated[Path, o.argument("A run's folder.", "RUN")]) -> None:
    """Summarise a run, and write its report.html."""
    from dragoman.training.report import summarise, write_report

    print(summarise(run))
    try:
        print(f"Report: {write_report(run)}")
    except OSError as error:
        raise dragoman.InputError(f"the report cannot be written: {error.strerror}", run) from None
