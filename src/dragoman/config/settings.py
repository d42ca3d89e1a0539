"""Settings: a flat mapping from dotted recipe keys to checked values. Later layers of them win."""

import difflib
import filecmp
import glob
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from dragoman.config.options import File, TrainOptions, flags_of
from dragoman.config.schema import KEYS, TASK_TITLES, DataConfig, Recipe, TaskName
from dragoman.config.yaml_reader import read_document, read_value
from dragoman.errors import InputError
from dragoman.storage import is_hub_id, user_path

Settings = dict[str, Any]

_BUNDLED = Path(__file__).parent.parent / "recipes"
DEV_FILES = tuple(key for key in KEYS if key.startswith("data.dev_"))
TRAINING_FILES = tuple(key.replace("dev_", "") for key in DEV_FILES)
_METRICS: dict[TaskName, tuple[str, ...]] = {
    "translation": ("chrf", "bleu", "loss", "accuracy"),
    "speech": ("wer", "cer", "chrf", "bleu", "loss", "accuracy"),
    "language": ("loss", "accuracy"),
}
# A layer that sets one key of a group replaces the whole group: --minutes overrides a recipe's steps.
_GROUPS = (
    ("budget.steps", "budget.epochs", "budget.minutes"),
    ("validation.every_steps", "validation.every_epochs"),
    TRAINING_FILES,
    DEV_FILES,
)

log = logging.getLogger(__name__)


def flatten(tree: Mapping[str, object]) -> Settings:
    settings: Settings = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            settings |= {f"{key}.{name}": inner for name, inner in value.items()}
        else:
            settings[key] = value
    return settings


def settings_of(recipe: Recipe) -> Settings:
    return flatten(recipe.model_dump(mode="json"))


def combine(*layers: Mapping[str, object]) -> Settings:
    """Later layers win."""
    settings: Settings = {}
    for layer in layers:
        for group in _GROUPS:
            if any(layer.get(key) for key in group):
                settings = {key: value for key, value in settings.items() if key not in group}
        settings |= layer
    return settings


def to_recipe(
    settings: Mapping[str, object], file: Path | None = None, lines: Mapping[str, int] = {}
) -> Recipe:
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        if key not in KEYS:
            raise InputError(_describe_unknown(key), file, lines.get(key))
        section, _, name = key.rpartition(".")
        if value is not None:
            (tree.setdefault(section, {}) if section else tree)[name] = value
    try:
        return Recipe.model_validate(tree)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(str(part) for part in problem["loc"][:2])
        cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        subject = f"{key} cannot be {str(settings[key])[:80]!r}" if key in settings else key
        line = next((line for name, line in lines.items() if name.startswith(key)), None)
        raise InputError(f"{subject}: {cause}", file, lines.get(key, line)) from None


def checked(
    settings: Mapping[str, object], file: Path | None = None, lines: Mapping[str, int] = {}
) -> Settings:
    """The same keys with typed values and absolute paths."""
    typed = settings_of(to_recipe(settings, file, lines))
    folder = file.parent if file else Path()
    for key in settings:
        value = typed[key]
        if KEYS[key].is_path and value and not (KEYS[key].is_model and is_hub_id(value, folder)):
            typed[key] = (
                _locate(value, folder)
                if isinstance(value, str)
                else [_locate(each, folder) for each in value]
            )
    return {key: None if value is None else typed[key] for key, value in settings.items()}


def read_recipe(name_or_path: str | Path) -> Settings:
    """What a recipe file, or a bundled recipe, sets."""
    path = user_path(name_or_path)
    bundled = {recipe.stem: recipe for recipe in _BUNDLED.glob("*.yaml")}
    if not os.path.exists(path) or path.is_dir():  # noqa: PTH110
        if str(name_or_path) not in bundled:
            raise InputError(
                f"no such recipe file; the bundled recipes are {', '.join(sorted(bundled))}", path
            )
        path = bundled[str(name_or_path)]
    document = read_document(path)
    sections = {key.partition(".")[0] for key in KEYS if "." in key}
    # A section whose keys are all commented out is harmless.
    values = {key: value for key, value in document.values.items() if not (key in sections and value is None)}
    return checked(values, path, document.lines)


def parse_assignments(assignments: Sequence[str]) -> Settings:
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as model.dim=256, not {assignment!r}")
        settings[key.strip()] = read_value(value, f"--set {key}")
    return settings


def gather_settings(
    recipe: File | None, options: Mapping[str, object], settings: Mapping[str, object] | None = None
) -> Settings:
    """All that the user has said: the recipe, then the options, then single settings."""
    keys = {name: flag.key or f"data.{name}" for name, _, flag in flags_of(TrainOptions)}
    flags = {keys[name]: value for name, value in options.items() if value is not None}
    layers = [read_recipe(Path(recipe)) if recipe else {}, checked(flags), checked(flatten(settings or {}))]
    # Null leaves a key open, so it can undo what an earlier layer set. `auto` is a choice left open too.
    return {
        key: value
        for key, value in combine(*layers).items()
        if value not in (None, []) and (key, value) != ("precision", "auto")
    }


def data_config(options: Mapping[str, object]) -> DataConfig:
    """Those of a call's options that are about its data, checked."""
    return to_recipe(
        {f"data.{name}": value for name, value in options.items() if f"data.{name}" in KEYS}
    ).data


def to_yaml(recipe: Recipe, task: TaskName) -> str:
    return yaml.safe_dump(pruned(recipe.model_dump(mode="json"), task), sort_keys=False, allow_unicode=True)


def _describe_unknown(key: str) -> str:
    inside = [name for name in KEYS if name.startswith(key + ".")]
    if inside:
        return f"{key} is a section, not a value; its keys are {', '.join(inside)}"
    same_name = [name for name in KEYS if name.rpartition(".")[2] == key.rpartition(".")[2]]
    nearest = difflib.get_close_matches(key[:100], same_name or KEYS, n=1, cutoff=0.0)
    return f"unknown recipe key {key[:100]!r}; did you mean {nearest[0]}?"


def _locate(pattern: str, folder: Path) -> str:
    """A path in a recipe is looked for beside the recipe, then in the working folder."""
    path = user_path(pattern)
    for base in (folder.absolute(), Path.cwd()):
        if os.path.exists(base / path):  # noqa: PTH110
            return str(base / path)
        # Brackets in the folder's own name are not part of the pattern.
        if glob.glob(escaped := str(Path(glob.escape(str(base))) / path)):  # noqa: PTH207
            return escaped
    return str(path.absolute())


def task_of(settings: Mapping[str, object]) -> TaskName:
    """The data says what the task is."""
    flags = {
        task: "--" + key.removeprefix("data.").replace("_", "-")
        for key in DEV_FILES + TRAINING_FILES
        for task in KEYS[key].tasks
        if settings.get(key)
    }
    if len(flags) > 1:
        raise InputError(f"{' and '.join(flags.values())} are data for different tasks; give one kind")
    if not any(settings.get(key) for key in TRAINING_FILES):
        raise InputError("no training data: give --source FILE --target FILE, --pairs, --audio or --text")
    return next(iter(flags))


def relevant(given: Settings, task: TaskName) -> Settings:
    """The settings that mean something to the task. The others are named in a warning."""
    if (metric := given.get("validation.metric")) and metric not in _METRICS[task]:
        choices = ", ".join(_METRICS[task])
        raise InputError(
            f"validation.metric cannot be {metric} for {TASK_TITLES[task]}; choose from {choices}"
        )
    if unused := [key for key in given if task not in KEYS[key].tasks]:
        log.warning("Not used in %s: %s.", TASK_TITLES[task], ", ".join(unused))
    return {key: value for key, value in given.items() if key not in unused}


def pruned(tree: Mapping[str, object], task: TaskName) -> dict[str, object]:
    """Nested settings, without the keys and sections that the task has no use for."""
    unused = {key for key, traits in KEYS.items() if task not in traits.tasks}
    kept: dict[str, object] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            if section := {key: inner for key, inner in value.items() if f"{name}.{key}" not in unused}:
                kept[name] = section
        elif name not in unused:
            kept[name] = value
    return kept


def changes(frozen: Settings, given: Settings) -> tuple[list[str], list[str]]:
    """Describe what `given` changes: first what cannot change, then what can. Data is compared elsewhere."""
    refused: list[str] = []
    accepted: list[str] = []
    for key, value in given.items():
        if key in TRAINING_FILES + DEV_FILES or _is_same(key, frozen[key], value):
            continue
        before = "not set" if frozen[key] is None else frozen[key]
        (refused if KEYS[key].fixed else accepted).append(f"{key} was {before} and is now {value}")
    return refused, accepted


def _is_same(key: str, before: object, now: object) -> bool:
    if not KEYS[key].is_path or not (before and now):
        return before == now
    # Files may have moved with the run. They are needed only at its start, so one that is gone does no harm.
    old, new = _content(Path(str(before))), _content(Path(str(now)))
    return old is None or new is None or filecmp.cmp(old, new, shallow=False)


def _content(path: Path) -> Path | None:
    candidates = (path / "model/model.safetensors", path / "model.safetensors", path)
    return next((candidate for candidate in candidates if candidate.is_file()), None)
