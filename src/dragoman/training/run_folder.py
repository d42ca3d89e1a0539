"""The folder of one run: who may write to it, its frozen recipe, its best model and its checkpoints."""

import logging
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import ValidationError

from dragoman import limits
from dragoman.config.schema import Recipe
from dragoman.config.settings import Settings, read_recipe, settings_of, task_of, to_recipe, to_yaml
from dragoman.errors import InputError, TrainingError
from dragoman.folder.files import WEIGHTS, read_config
from dragoman.folder.weights import StoredTensors, read_notes, tensor_bytes
from dragoman.nn.devices import is_out_of_memory
from dragoman.storage import (
    CHECKPOINTS,
    MODEL,
    RECIPE,
    RECIPE_HEADER,
    RUN_FILES,
    checksum,
    json_bytes,
    read_bytes,
    read_json,
    remove_drafts,
    remove_folder,
    write_file,
    write_folder,
)
from dragoman.training.state import RunState

OPTIMIZER = "optimizer.safetensors"
_STATE = "state.json"
_STATE_BYTES = 2**28
_NAME = re.compile(r"step-(\d+)(?:-rewind-(\d+))?")
_SEAL_NOTICE = b"# The last line holds a checksum of the others."
_SEAL = b"# Checksum: "

log = logging.getLogger(__name__)


class RunFolder:
    def __init__(self, path: Path):
        self.path = path
        self.model = path / MODEL
        self.checkpoints = Checkpoints(path / CHECKPOINTS)
        self._recipe = path / RECIPE

    @contextmanager
    def held(self) -> Iterator[None]:
        """Own the folder. The system frees the lock when the process dies, so it is never stale."""
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError("another command is training in this folder", self.path) from None
        except OSError as error:
            raise InputError(f"cannot be used as a run folder: {error.strerror}", self.path) from None
        try:
            self._refuse_foreign_files()
            for folder in (self.path, self.model, self.checkpoints.folder):
                remove_drafts(folder)
            yield
        finally:
            lock.release()

    @contextmanager
    def failures_explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TrainingError(
                f"{error.filename or self.path}: {error.strerror or error}. Earlier checkpoints are intact. "
                "Once that is mended, the same command resumes the run."
            ) from error
        except (RuntimeError, MemoryError) as error:
            if isinstance(error, TrainingError) or not is_out_of_memory(error):
                raise
            advice = "Earlier checkpoints are intact. Free some memory and resume, or try a smaller --preset."
            raise TrainingError(f"The model and its optimiser do not fit in memory. {advice}") from error

    def frozen_settings(self) -> Settings:
        """A recipe that has lost its end is still valid, and would go on with defaults in its place."""
        try:
            content = read_bytes(self._recipe, limits.SETTINGS_FILE_BYTES)
            settings = read_recipe(self._recipe)
            if not _is_complete(content, settings):
                raise InputError("it is cut short" if content else "it is empty")
        except InputError as error:
            advice = f"Restore it from a copy, or start a new run with --init {self.path}"
            cause = f"this run's recipe is damaged ({error.cause}). {advice}"
            raise InputError(cause, self._recipe, error.line) from None
        *lines, last = content.removeprefix(BOM_UTF8).strip().splitlines()
        if _SEAL_NOTICE in content and last != _seal(lines):
            log.warning("%s has been edited or damaged. Going on with what it says.", self._recipe)
        return settings_of(to_recipe(settings))

    def freeze(self, recipe: Recipe) -> None:
        text = to_yaml(recipe, task_of(settings_of(recipe)))
        lines = [RECIPE_HEADER, _SEAL_NOTICE, *text.encode().splitlines()]
        write_file(self._recipe, b"\n".join([*lines, _seal(lines), b""]))

    def best_notes(self) -> dict[str, Any]:
        """The best model's step and metrics. They share a file with its weights, so the two always agree."""
        return read_notes(self.model / WEIGHTS)

    def note(self, metrics: Mapping[str, float]) -> None:
        """Add to the best model's development metrics."""
        if metrics:
            notes, weights = self.best_notes(), StoredTensors(self.model / WEIGHTS)
            self.write_model({WEIGHTS: tensor_bytes(weights, notes | {"dev": notes["dev"] | metrics})})

    def write_model(self, files: Mapping[str, bytes]) -> None:
        if not self.model.exists():
            write_folder(self.model, files)
            return
        # File by file, so that the model can be loaded at any moment.
        for name, content in files.items():
            write_file(self.model / name, content)

    def _refuse_foreign_files(self) -> None:
        if self.checkpoints.names():
            return
        if self.model.exists():
            raise InputError(
                "holds a model but no checkpoint to resume from; choose another --out", self.path
            )
        if not (self._recipe.is_file() and self._recipe.read_bytes().startswith(RECIPE_HEADER)):
            for name in RUN_FILES:
                if (self.path / name).exists():
                    raise InputError(f"is not a run, and training would overwrite its {name}", self.path)


def _seal(lines: list[bytes]) -> bytes:
    return b"%s%08x" % (_SEAL, zlib.crc32(b"\n".join(lines)))


def _is_complete(content: bytes, settings: Settings) -> bool:
    if _SEAL_NOTICE in content:
        return _SEAL in content
    # Release 0.1.0 wrote no checksum, and these keys last.
    last_key = "guard.watch_every_steps" if settings.get("data.text") else "search.temperature"
    return settings.get(last_key) is not None


def checkpoint_name(state: RunState) -> str:
    rewinds = state.repairs.rewinds
    return f"step-{state.course.step:07d}" + (f"-rewind-{rewinds}" if rewinds else "")


class Checkpoints:
    """Model folders with the optimiser's and the run's state, and a checksum for every file."""

    def __init__(self, folder: Path):
        self.folder = folder

    def names(self) -> list[str]:
        """In the order they were written."""
        matches = [match for path in self.folder.glob("step-*") if (match := _NAME.fullmatch(path.name))]
        return [match[0] for match in sorted(matches, key=lambda match: (int(match[2] or 0), int(match[1])))]

    def write(self, state: RunState, files: Mapping[str, bytes]) -> None:
        checksums = {name: zlib.crc32(content) for name, content in files.items()}
        record = json_bytes({"state": state.model_dump(mode="json"), "checksums": checksums})
        write_folder(self.folder / checkpoint_name(state), {**files, _STATE: record})

    def whole_state(self, name: str) -> RunState | None:
        """The state in a checkpoint whose files are all whole. A damaged one gets a warning."""
        folder = self.folder / name
        try:
            record = read_json(folder / _STATE, _STATE_BYTES)
            for file, expected in record["checksums"].items():
                if checksum(folder / Path(file).name) != expected:
                    raise InputError(f"{file} is cut short or changed")
        except (InputError, OSError, KeyError, AttributeError) as error:
            damage = str(error)
        else:
            read_config(folder)  # A newer format is refused, and not taken for damage.
            with suppress(ValidationError):
                return RunState.model_validate(record.get("state"))
            damage = f"{_STATE} is not valid"
        log.warning("%s: this checkpoint is damaged (%s). Going on without it.", folder, damage)
        return None

    def newest(self) -> tuple[str, RunState] | None:
        """The newest checkpoint that is whole, or None in a run that has not started."""
        names = self.names()
        for name in reversed(names):
            if state := self.whole_state(name):
                return name, state
        if names:
            raise InputError(
                "every checkpoint is damaged; start a new run, with --init if its model opens", self.folder
            )
        return None

    def rotate(self, newest: str, keep: int, needed: Collection[str]) -> None:
        """Keep `keep` checkpoints up to `newest`, and those needed. Any after `newest` were damaged."""
        names = self.names()
        kept = {*names[: names.index(newest) + 1][-keep:], *needed}
        for name in names:
            if name not in kept:
                remove_folder(self.folder / name)
