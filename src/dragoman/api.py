"""`train()` and `load()`. They import torch only once their arguments are known to be sound."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dragoman.config.settings import MODEL_KEYS, Settings, checked, combine, flatten, read_recipe
from dragoman.messages import show_messages
from dragoman.storage import user_path

File = str | os.PathLike[str]
Files = File | Sequence[File] | None

_KEY_OF_OPTION = {
    "lr": "optimizer.lr",
    "streaming": "streaming.enabled",
    "steps": "budget.steps",
    "epochs": "budget.epochs",
    "minutes": "budget.minutes",
}
_TOP_LEVEL_OPTIONS = ("preset", "init", "seed", "precision")


@dataclass(frozen=True)
class Run:
    """A finished run. It can be passed to `load`, or anywhere else that takes a path."""

    path: Path
    model: Path  # the best model's folder
    step: int  # at which the best model was taken
    # Its development figures: `loss`, `perplexity`, `accuracy`; `bleu`, or `wer` and `cer`.
    dev: Mapping[str, float]
    dev_before: Mapping[str, float]  # those of the `init` model, if there was one

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    recipe: File | None = None,
    *,
    out: File,
    source: Files = None,
    target: Files = None,
    pairs: Files = None,
    audio: Files = None,
    text: Files = None,
    dev_source: Files = None,
    dev_target: Files = None,
    dev_pairs: Files = None,
    dev_audio: Files = None,
    dev_text: Files = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    encoding: str | None = None,
    preset: str | None = None,
    init: File | None = None,
    streaming: bool | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    lr: float | None = None,
    seed: int | None = None,
    precision: str | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str | None = None,
    threads: int | None = None,
    processes: int | None = None,
) -> Run:
    """Train a model in the folder `out`, or resume the run that is there.

    The arguments are the flags of `dragoman train`; `settings` is its `--set`, as in `{"model.dim": 256}`.
    Raises `InputError` for input that cannot be used, and `TrainingError` for a run beyond repair.
    """
    started = time.monotonic()
    given = gather_settings(
        recipe,
        settings,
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
        streaming=streaming,
        steps=steps,
        epochs=epochs,
        minutes=minutes,
        lr=lr,
        seed=seed,
        precision=precision,
    )
    from dragoman.tasks import launch as launching
    from dragoman.training.run_folder import RunFolder

    run = RunFolder(user_path(out))
    launching.train(with_local_models(given), run.path, device, threads, processes, started)
    best = run.best_notes()
    return Run(run.path, run.model, best.get("step", 0), best.get("dev", {}), best.get("dev_before", {}))


def load(model: File, *, device: str | None = None, threads: int | None = None) -> Any:
    """Open a model folder, the best model of a run, or a Hugging Face model by its id or folder.

    Returns a `Translator`, `Recognizer` or `LanguageModel`; for an exported folder, one with their methods.
    """
    from dragoman.folder.files import find_model, read_config
    from dragoman.interop.export.runtimes import load_exported
    from dragoman.interop.hub.cache import local_model

    folder = find_model(local_model(model))
    if "export" in read_config(folder):
        return load_exported(folder, device, threads)

    from dragoman.folder.config import task_of_model
    from dragoman.nn.devices import choose_device
    from dragoman.tasks.setup import setup_of

    chosen, setup = choose_device(device, threads), setup_of(task_of_model(folder))
    loaded = setup.MODEL.load(folder)
    loaded.network.to(chosen)
    return setup.for_users(loaded)


def with_local_models(given: Settings) -> Settings:
    """Pretrained models that the settings name are converted, unless they have been before."""
    from dragoman.interop.hub.cache import local_model

    show_messages()
    return given | {key: str(local_model(given[key])) for key in MODEL_KEYS if given.get(key)}


def gather_settings(recipe: File | None, settings: Mapping[str, Any] | None, **options: Any) -> Settings:
    """All that the user has said: the recipe, then the options, then single settings."""
    flags = {
        name if name in _TOP_LEVEL_OPTIONS else _KEY_OF_OPTION.get(name, f"data.{name}"): value
        for name, value in options.items()
        if value is not None
    }
    layers = [read_recipe(Path(recipe)) if recipe else {}, checked(flags), checked(flatten(settings or {}))]
    # Null leaves a key open, so it can undo what an earlier layer set.
    return {key: value for key, value in combine(*layers).items() if value not in (None, [])}
