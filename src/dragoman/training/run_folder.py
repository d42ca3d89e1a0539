"""The folder of one run: who may write to it, its frozen recipe, and its best model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dragoman.config.schema import Recipe
from dragoman.config.settings import Settings, read_recipe, settings_of, to_recipe, to_yaml
from dragoman.config.tasks import task_of
from dragoman.errors import InputError, TrainingError
from dragoman.folder.files import INCIDENTS, METRICS, SAMPLES, WEIGHTS
from dragoman.folder.weights import read_notes
from dragoman.nn.devices import is_out_of_memory
from dragoman.storage import remove_drafts, write_file, write_folder
from dragoman.training.checkpoints import Checkpoints

_RECIPE_HEADER = b"# Every setting of this Dragoman run. The same train command resumes it."


class RunFolder:
    def __init__(self, path: Path):
        self.path = path
        self.model = path / "model"
        self.checkpoints = Checkpoints(path / "checkpoints")
        self._recipe = path / "recipe.yaml"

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
        return settings_of(to_recipe(read_recipe(self._recipe)))

    def freeze(self, recipe: Recipe) -> None:
        text = to_yaml(recipe, task_of(settings_of(recipe)))
        write_file(self._recipe, _RECIPE_HEADER + b"\n" + text.encode())

    def best_notes(self) -> dict[str, Any]:
        """The best model's step and figures. They share a file with its weights, so the two always agree."""
        return read_notes(self.model / WEIGHTS)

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
        if not (self._recipe.is_file() and self._recipe.read_bytes().startswith(_RECIPE_HEADER)):
            for name in (self._recipe.name, METRICS, INCIDENTS, SAMPLES, "report.html"):
                if (self.path / name).exists():
                    raise InputError(f"is not a run, and training would overwrite its {name}", self.path)
