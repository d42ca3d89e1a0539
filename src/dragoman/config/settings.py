"""Settings: a flat mapping from dotted recipe keys to checked values, which layers combine by union."""

from __future__ import annotations

import difflib
import glob
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from dragoman.config.schema import Recipe
from dragoman.config.tasks import DEV_FILES, TRAINING_FILES, TaskName, dumped
from dragoman.config.yaml_reader import read_document, read_value
from dragoman.errors import InputError
from dragoman.storage import is_hub_id, user_path

Settings = dict[str, Any]

_BUNDLED = Path(__file__).parent.parent / "recipes"
TOKENIZER_FILES = (
    "tokenizer.from",
    "tokenizer.target_from",
    "tokenizer.bpe_codes",
    "tokenizer.truecase_model",
)
MODEL_KEYS = ("init", "tokenizer.from", "tokenizer.target_from")
PATH_KEYS = (*TRAINING_FILES, *DEV_FILES, *TOKENIZER_FILES, "init")
# A layer that sets one key of a group replaces the whole group: --minutes overrides a recipe's steps.
_GROUPS = (
    ("budget.steps", "budget.epochs", "budget.minutes"),
    ("validation.every_steps", "validation.every_epochs"),
    TRAINING_FILES,
    DEV_FILES,
)


def flatten(tree: Mapping[str, Any]) -> Settings:
    settings: Settings = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            settings |= {f"{key}.{name}": inner for name, inner in value.items()}
        else:
            settings[key] = value
    return settings


def settings_of(recipe: Recipe) -> Settings:
    return flatten(recipe.model_dump(mode="json"))


def combine(*layers: Mapping[str, Any]) -> Settings:
    """Later layers win."""
    settings: Settings = {}
    for layer in layers:
        for group in _GROUPS:
            if any(layer.get(key) for key in group):
                settings = {key: value for key, value in settings.items() if key not in group}
        settings |= layer
    return settings


def to_recipe(settings: Mapping[str, Any], file: Path | None = None, lines: Mapping[str, int] = {}) -> Recipe:
    known = settings_of(Recipe())
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        if key not in known:
            raise InputError(_describe_unknown(key, list(known)), file, lines.get(key))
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


def checked(settings: Mapping[str, Any], file: Path | None = None, lines: Mapping[str, int] = {}) -> Settings:
    """The same keys with typed values and absolute paths."""
    typed = settings_of(to_recipe(settings, file, lines))
    folder = file.parent if file else Path()
    paths = [key for key in PATH_KEYS if not (key in MODEL_KEYS and is_hub_id(typed[key] or "", folder))]
    typed |= {key: _map_paths(typed[key], lambda path: _locate(path, folder)) for key in paths}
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
    sections = {key.partition(".")[0] for key in settings_of(Recipe()) if "." in key}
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


def to_yaml(recipe: Recipe, task: TaskName) -> str:
    return yaml.safe_dump(dumped(recipe.model_dump(mode="json"), task), sort_keys=False, allow_unicode=True)


def _describe_unknown(key: str, known: list[str]) -> str:
    inside = [name for name in known if name.startswith(key + ".")]
    if inside:
        return f"{key} is a section, not a value; its keys are {', '.join(inside)}"
    same_name = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
    nearest = difflib.get_close_matches(key[:100], same_name or known, n=1, cutoff=0.0)
    return f"unknown recipe key {key[:100]!r}; did you mean {nearest[0]}?"


def _map_paths(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [change(path) for path in value]
    return value if value is None else change(value)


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
