"""Checks data, starts a run, or resumes one once it is sure that the run is the same."""

import logging
import tempfile
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from dragoman.batches.plan import corpora_of
from dragoman.config.schema import TASK_TITLES, Recipe, TokenizerConfig
from dragoman.config.settings import (
    TRAINING_FILES,
    Settings,
    changes,
    combine,
    flatten,
    relevant,
    settings_of,
    task_of,
    to_recipe,
)
from dragoman.corpora.problems import Problems
from dragoman.corpora.text.corpus import named_languages
from dragoman.errors import InputError
from dragoman.folder.config import Description, SpeechConfig
from dragoman.folder.files import find_model
from dragoman.folder.model import StoredModel, empty_model, load_model, read_description
from dragoman.inference.translation.translator import Translator
from dragoman.iteration import cores
from dragoman.nn.devices import fastest_precision, training_flops
from dragoman.tasks.cleaning import Cleaning
from dragoman.tasks.defaults import Machine, default_lr, inherited, resolved
from dragoman.tasks.extending import inherit
from dragoman.tasks.setup import Findings, Resolve, Setup
from dragoman.tasks.text import LanguageSetup
from dragoman.tasks.translation import TranslationSetup
from dragoman.text.languages import same_language
from dragoman.training import distributed
from dragoman.training.loop import Trainer
from dragoman.training.optimizer import freeze
from dragoman.training.report import write_report
from dragoman.training.run_folder import RunFolder
from dragoman.training.schedule import total_steps
from dragoman.training.state import Phase, Progress, RunState
from dragoman.training.task import Task

_PLACES_CHECK_NAMES = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Start:
    recipe: Recipe
    task: Task
    state: RunState
    checkpoint: str | None = None
    initial: dict[str, Any] | None = None  # the description of the model that a new run starts from

    def for_followers(self) -> dict[str, Any]:
        files = {name: b64encode(content).decode() for name, content in self.task.model_files().items()}
        parts = {"settings": settings_of(self.recipe), "state": self.state.model_dump_json(), "files": files}
        return parts | {"checkpoint": self.checkpoint, "initial": self.initial}


def train(given: Settings, out: Path, device: torch.device, started: float) -> None:
    """Of several processes, only rank 0 reads `given`. It prepares the run, and tells the others."""
    run, starts = RunFolder(out), list[_Start]()

    def prepare() -> dict[str, Any] | None:
        stack.enter_context(run.held())
        newest = run.checkpoints.newest()
        if not (start := _resumed(given, run, *newest) if newest else _new(given, run, device)):
            return None
        starts.append(start)
        return start.for_followers() if distributed.world_size() > 1 else {}

    with run.failures_explained(), ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[] if device.type == "cpu" else [device]))
        if (message := distributed.on_rank_zero(prepare)) is None:
            return
        distributed.on_all_ranks(lambda: None if starts else starts.append(_followed(message, run)))
        (start,) = starts
        trainer = Trainer(start.task, start.recipe, run, device, start.state, started)
        trainer.train(start.checkpoint, start.task.baseline(start.initial) if start.initial else None)


def check(given: Settings, model: Translator | None, out: Path | None) -> Findings:
    recipe, resolve, initial = _starting_point(given, torch.device("cpu"))
    problems = Problems(_PLACES_CHECK_NAMES)
    with Cleaning(recipe.data, problems, model, out) as cleaning, _setup(recipe, None, problems) as setup:
        found = partial(setup.check, resolve, initial)
        return cleaning.findings(setup.corpus, found) if isinstance(setup, TranslationSetup) else found()


@contextmanager
def _setup(recipe: Recipe, folder: Path | None, problems: Problems) -> Iterator[Setup[Any]]:
    """The task's, which has read the data."""
    kind: Callable[[Recipe, Path | None, Problems], Setup[Any]] = (
        LanguageSetup if recipe.data.text else TranslationSetup
    )
    if recipe.data.audio:
        # Imported here, so that work on text loads no audio library.
        from dragoman.tasks.speech import SpeechSetup

        kind = SpeechSetup
    setup = kind(recipe, folder, problems)
    with closing(setup.corpus):
        yield setup


def _starting_point(given: Settings, device: torch.device) -> tuple[Recipe, Resolve, StoredModel | None]:
    """The recipe as far as it is known before the data is read, how to get the rest, and the `init` model."""
    task, initial = task_of(given), None
    given = relevant(given, task)
    if given.get("init"):
        initial = load_model(find_model(given["init"]), task)
        _refuse_other_architecture(given, initial.config)
        given = _inherited_languages(given, initial.config) | given
    spare_cores = max(0, cores() // max(1, min(distributed.world_size(), torch.cuda.device_count())) - 1)
    machine = Machine(device.type != "cpu", training_flops(device), fastest_precision(device), spare_cores)
    resolve = partial(resolved, given, machine, initial.config if initial else None)
    return resolve(), resolve, initial


def _refuse_other_architecture(given: Settings, initial: Description) -> None:
    # Its tokenizer comes along too, so the keys for making one must stay as they are.
    fixed = inherited(initial) | flatten({"tokenizer": TokenizerConfig().model_dump(mode="json")})
    kept = {key: value for key, value in given.items() if key in fixed and not key.startswith("streaming.")}
    if refused := changes(fixed, kept)[0]:
        raise InputError(
            f"a run keeps the architecture and tokenizer of its --init model, but {'; '.join(refused)}"
        )


def _inherited_languages(given: Settings, initial: Description) -> Settings:
    """Those of the model to start from, unless the files name another."""
    sides = {"data.source_lang": initial.source_lang, "data.target_lang": initial.target_lang}
    own = {key: language for key, language in sides.items() if language}
    data = to_recipe(given).data
    if isinstance(initial, SpeechConfig) and not initial.translates and data.source_lang:
        return {}  # It would seem to translate into its old language.
    known = [
        *filter(None, (data.source_lang or initial.source_lang, data.target_lang or initial.target_lang))
    ]
    named = named_languages(data) if own else []
    if named and len(initial.trained_directions) > 1:
        return {}
    return own if all(any(same_language(each, other) for other in known) for each in named) else {}


def _new(given: Settings, run: RunFolder, device: torch.device) -> _Start:
    recipe, resolve, initial = _starting_point(given, device)
    corpora_of(recipe.data)
    torch.manual_seed(recipe.seed)
    with _setup(recipe, run.path, Problems()) as setup:
        recipe, model = setup.configure(resolve, initial)
        new_rows = {}
        if initial:
            # A lower --lr slows the new rows too, but a higher one does not hurry them.
            lr = max(recipe.optimizer.lr, default_lr(settings_of(recipe), initial.config.pretrained))
            new_rows = inherit(model, initial, lr, setup.nearest_language)
        elif recipe.optimizer.name == "muon" and not recipe.prime:
            model.network.start_as_identity()
        task = setup.task(recipe, model)
    freeze(task.model, recipe.freeze)
    run.freeze(recipe)
    _announce(recipe, task, device)
    state = RunState(
        data=setup.corpus.identity | _mix_of(task),
        updates_per_epoch=task.plan.updates_per_epoch,
        new_rows=new_rows,
        course=Progress(phase=Phase(budget=recipe.budget)),
    )
    return _Start(recipe, task, state, initial=initial.config.model_dump(mode="json") if initial else None)


def _resumed(given: Settings, run: RunFolder, checkpoint: str, state: RunState) -> _Start | None:
    """None if nothing is left to train."""
    frozen = run.frozen_settings()
    if given.keys() & TRAINING_FILES:
        # These belong to the files, which may have been converted since.
        frozen |= {key: given.get(key) for key in ("data.encoding", "data.column")}
    was, now = task_of(frozen), task_of(combine(frozen, given))
    _refuse(
        [f"it is for {TASK_TITLES[was]}, and the data is now for {TASK_TITLES[now]}"] if was != now else [],
        run,
    )
    given = relevant(given, now)
    refused, accepted = changes(frozen, given)
    _refuse(refused, run)
    recipe = to_recipe(combine(frozen, given))
    with _setup(recipe, run.path, Problems()) as setup:
        _refuse_other_data(state, setup.corpus.identity, run)
        if state.course.finished and run.best_notes() and not _is_larger(recipe, state):
            log.info(
                "This run has already finished, at step %d. A larger budget extends it.", state.course.step
            )
            if unused := [change for change in accepted if not change.startswith("budget.")]:
                log.warning("Not applied, as nothing is left to train: %s.", "; ".join(unused))
            write_report(run.path)
            return None
        # The trainer loads the weights.
        stored, tokenizers = read_description(run.checkpoints.folder / checkpoint, now)
        task = setup.task(recipe, empty_model(stored.of(recipe, **dict(stored)), tokenizers))
    _refuse_other_data(state, _mix_of(task), run)
    freeze(task.model, recipe.freeze)
    run.freeze(recipe)
    log.info("Resuming from step %d%s.", state.course.step, "".join(f"; {change}" for change in accepted))
    return _Start(recipe, task, state, checkpoint)


def _followed(message: dict[str, Any], run: RunFolder) -> _Start:
    """Rank 0's start, from what it has prepared. The trainer copies its weights."""
    recipe = to_recipe(message["settings"])
    state = RunState.model_validate_json(message["state"])
    with tempfile.TemporaryDirectory() as folder:
        for name, content in message["files"].items():
            (Path(folder) / Path(name).name).write_bytes(b64decode(content))
        model = empty_model(*read_description(Path(folder)))
    with _setup(recipe, run.path, Problems()) as setup:
        if not setup.corpus.identity.items() <= state.data.items():
            raise InputError("the machines of this run do not all see the same data", run.path)
        task = setup.task(recipe, model)
    freeze(task.model, recipe.freeze)
    return _Start(recipe, task, state, message["checkpoint"], message["initial"])


def _mix_of(task: Task) -> dict[str, str]:
    return {"number of examples in each corpus": task.plan.mix.sizes} if task.plan.mix else {}


def _refuse_other_data(state: RunState, identity: dict[str, str], run: RunFolder) -> None:
    changed = {name: now for name, now in identity.items() if state.data.get(name) != now}
    _refuse([f"the {name} was {state.data.get(name)} and is now {now}" for name, now in changed.items()], run)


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
    if distributed.world_size() > 1:
        where = (
            f"{distributed.world_size()} GPUs"
            if device.type == "cuda"
            else f"{distributed.world_size()} processes of {where}"
        )
    layers = model.decoder_layers if recipe.data.text else f"{model.encoder_layers}+{model.decoder_layers}"
    origin = "pretrained" if recipe.init else f"{recipe.preset} preset"
    frozen = f"; frozen: {', '.join(recipe.freeze)}" if recipe.freeze else ""
    log.info(
        f"Model: {origin}, {layers} layers "
        f"of width {model.dim}, {parameters / 1e6:.2f}M parameters, dropout {model.dropout:g}{frozen}."
    )
    log.info(
        f"Training: {_counted(amount, unit)} on {where} in {recipe.precision}; {recipe.optimizer.name} at "
        f"{recipe.optimizer.lr:g}, {task.plan.describe(task.plan.update_size)} an update."
    )


def _counted(amount: float, plural: str) -> str:
    return f"{amount:,.10g} {plural.removesuffix('s') if amount == 1 else plural}"
