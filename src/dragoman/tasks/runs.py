"""Starts a run, or resumes it once it is sure that the run is the same."""

from __future__ import annotations

import logging
from contextlib import closing
from pathlib import Path

import torch

from dragoman.config.resuming import changes
from dragoman.config.schema import Recipe
from dragoman.config.settings import TRAINING_FILES, Settings, combine, to_recipe
from dragoman.data.problems import Problems
from dragoman.errors import InputError
from dragoman.tasks.translation import defaults, setup
from dragoman.tasks.translation.corpus import Corpus
from dragoman.training.loop import Trainer
from dragoman.training.report import write_report
from dragoman.training.run_folder import RunFolder
from dragoman.training.schedule import total_steps
from dragoman.training.state import Course, Phase, RunState
from dragoman.training.task import Task

log = logging.getLogger(__name__)


def train(given: Settings, out: Path, device: torch.device, started: float) -> RunFolder:
    run = RunFolder(out)
    # `auto` asks for what leaving the key out gives: a choice that is then frozen.
    given = {key: value for key, value in given.items() if (key, value) != ("precision", "auto")}
    with run.held(), torch.random.fork_rng(devices=[] if device.type == "cpu" else [device]):
        if newest := run.checkpoints.newest():
            _resume(given, run, *newest, device, started)
        else:
            _start(given, run, device, started)
    return run


def _start(given: Settings, run: RunFolder, device: torch.device, started: float) -> None:
    given, initial = setup.with_initial_model(combine(defaults.before_reading(given), given))
    with closing(_read(to_recipe(given), run)) as corpus:
        recipe, task = setup.start(given, initial, corpus, run.token_store, device)
    run.freeze(recipe)
    _announce(recipe, task, device)
    state = RunState(
        data=corpus.identity,
        updates_per_epoch=task.plan.updates_per_epoch,
        course=Course(phase=Phase(budget=recipe.budget)),
    )
    Trainer(task, recipe, run, device, state, started).train(None)


def _resume(
    given: Settings, run: RunFolder, checkpoint: str, state: RunState, device: torch.device, started: float
) -> None:
    frozen = run.frozen_settings()
    if given.keys() & TRAINING_FILES:
        # The encoding belongs to the files, which may have been converted since.
        frozen["data.encoding"] = given.get("data.encoding")
    refused, accepted = changes(frozen, given)
    _refuse(refused, run)
    recipe = to_recipe(combine(frozen, given))
    with closing(_read(recipe, run)) as corpus:
        _refuse(
            [
                f"the {name} was {was} and is now {corpus.identity[name]}"
                for name, was in state.data.items()
                if corpus.identity[name] != was
            ],
            run,
        )
        if state.course.finished and run.best_notes() and not _is_larger(recipe, state):
            log.info(
                "This run has already finished, at step %d. A larger budget extends it.", state.course.step
            )
            if unused := [change for change in accepted if not change.startswith("budget.")]:
                log.warning("Not applied, as nothing is left to train: %s.", "; ".join(unused))
            write_report(run.path)
            return
        task = setup.resume(recipe, corpus, run.token_store, run.checkpoints.folder / checkpoint)
    run.freeze(recipe)
    log.info("Resuming from step %d%s.", state.course.step, "".join(f"; {change}" for change in accepted))
    Trainer(task, recipe, run, device, state, started).train(checkpoint)


def _read(recipe: Recipe, run: RunFolder) -> Corpus:
    return Corpus(recipe.data, recipe.validation.max_examples, run.path, Problems())


def _refuse(differences: list[str], run: RunFolder) -> None:
    if differences:
        cause = f"this run cannot be resumed, because {'; '.join(differences)}. Choose another --out"
        raise InputError(cause, run.path)


def _is_larger(recipe: Recipe, state: RunState) -> bool:
    """Whether the budget has grown since the run finished."""
    budget, before = recipe.budget, state.course.phase.budget
    if budget.minutes:
        return budget.minutes > (before.minutes or state.seconds / 60)
    steps = total_steps(budget, state.updates_per_epoch) or 0
    return steps > (total_steps(before, state.updates_per_epoch) or state.course.step)


def _announce(recipe: Recipe, task: Task, device: torch.device) -> None:
    model = recipe.model
    parameters = sum(parameter.numel() for parameter in task.model.parameters())
    unit, amount = next((unit, amount) for unit, amount in recipe.budget if amount)
    where = _counted(torch.get_num_threads(), "CPU threads") if device.type == "cpu" else str(device)
    log.info(
        f"Model: {recipe.preset} preset, {model.encoder_layers}+{model.decoder_layers} layers "
        f"of width {model.dim}, {parameters / 1e6:.2f}M parameters, dropout {model.dropout:g}."
    )
    log.info(
        f"Training: {_counted(amount, unit)} on {where} in {recipe.precision}; {recipe.optimizer.name} at "
        f"{recipe.optimizer.lr:g}, {recipe.batch.tokens:,} tokens an update."
    )


def _counted(amount: float, plural: str) -> str:
    return f"{amount:,.10g} {plural.removesuffix('s') if amount == 1 else plural}"
