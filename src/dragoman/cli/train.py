"""`dragoman train`, `check` and `report`."""

import os
from pathlib import Path
from typing import Annotated

import typer

import dragoman
from dragoman.cli import options as o


def train(
    out: Annotated[Path, o.option("The run's folder. The same command again resumes it.", "RUN")],
    recipe: o.Recipe = None,
    source: o.Source = None,
    target: o.Target = None,
    pairs: o.Pairs = None,
    audio: o.Audio = None,
    text: o.Text = None,
    dev_source: o.DevSource = None,
    dev_target: o.DevTarget = None,
    dev_pairs: o.DevPairs = None,
    dev_audio: o.DevAudio = None,
    dev_text: o.DevText = None,
    source_lang: o.SourceLang = None,
    target_lang: o.TargetLang = None,
    encoding: o.Encoding = None,
    minutes: Annotated[float | None, o.option("Finish within this time, all included.", "M")] = None,
    epochs: Annotated[float | None, o.option("Passes over the data. Default: by its size.", "N")] = None,
    steps: Annotated[int | None, o.option("Updates.", "N")] = None,
    preset: Annotated[str | None, o.option("tiny, small, base or big. Default: chosen.", "NAME")] = None,
    init: Annotated[Path | None, o.option("Fine-tune this model, run or Hugging Face id.", "MODEL")] = None,
    streaming: Annotated[bool, o.option("Make a model that also works live.", None, "--streaming")] = False,
    lr: Annotated[float | None, o.option("The peak learning rate.", "X")] = None,
    seed: Annotated[int | None, o.option("Default: 1.", "N")] = None,
    precision: Annotated[str | None, o.option("auto, fp32, bf16 or fp16.", "NAME")] = None,
    assignments: o.Assignments = None,
    device: o.Device = None,
    threads: o.Threads = None,
    processes: Annotated[int | None, o.option("Train in N processes, each on its own GPU.", "N")] = None,
) -> None:
    """Train a model from raw files, or resume a run."""
    from dragoman.config.settings import parse_assignments

    run = dragoman.train(
        recipe,
        out=out,
        source=source,
        target=target,
        pairs=pairs,
        audio=audio,
        text=text,
        dev_source=dev_source,
        dev_target=dev_target,
        dev_pairs=dev_pairs,
        dev_audio=dev_audio,
        dev_text=dev_text,
        source_lang=source_lang,
        target_lang=target_lang,
        encoding=encoding,
        preset=preset,
        init=init,
        streaming=streaming or None,
        steps=steps,
        epochs=epochs,
        minutes=minutes,
        lr=lr,
        seed=seed,
        precision=precision,
        settings=parse_assignments(assignments or []),
        device=device,
        threads=threads,
        processes=processes,
    )
    if os.environ.get("RANK", "0") != "0":
        return
    from dragoman.training.logs import describe

    if run.dev_before:
        print(f"Before training: dev {describe(run.dev_before)}")
    print(f"Best model: {run.model} (step {run.step}; dev {describe(run.dev)})")


def check(
    recipe: o.Recipe = None,
    source: o.Source = None,
    target: o.Target = None,
    pairs: o.Pairs = None,
    audio: o.Audio = None,
    text: o.Text = None,
    dev_source: o.DevSource = None,
    dev_target: o.DevTarget = None,
    dev_pairs: o.DevPairs = None,
    dev_audio: o.DevAudio = None,
    dev_text: o.DevText = None,
    source_lang: o.SourceLang = None,
    target_lang: o.TargetLang = None,
    encoding: o.Encoding = None,
    assignments: o.Assignments = None,
) -> None:
    """Print counts, lengths and every problem in the data, without training."""
    from dragoman.api import gather_settings, with_local_models
    from dragoman.config.settings import parse_assignments

    given = gather_settings(
        recipe, parse_assignments(assignments or []), source=source, target=target, pairs=pairs, audio=audio,
        text=text, dev_source=dev_source, dev_target=dev_target, dev_pairs=dev_pairs, dev_audio=dev_audio,
        dev_text=dev_text, source_lang=source_lang, target_lang=target_lang, encoding=encoding,
    )  # fmt: skip

    from dragoman.tasks import run as runs

    found = runs.check(with_local_models(given))
    for name, fact in found.facts.items():
        print(f"{name + ':':14}{fact}")
    print("\n".join(["", *(found.problems or ["No problems found."])]))


def report(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.", show_default=False)],
) -> None:
    """Summarise a run, and write its report.html."""
    from dragoman.training.report import summarise, write_report

    print(summarise(run))
    try:
        print(f"Report: {write_report(run)}")
    except OSError as error:
        raise dragoman.InputError(f"the report cannot be written: {error.strerror}", run) from None
