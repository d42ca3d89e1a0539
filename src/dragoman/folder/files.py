"""The names of the files in a model folder, and the format's version."""

import re
from pathlib import Path
from typing import Any

from dragoman.errors import InputError
from dragoman.storage import (
    CHECKPOINTS,
    INCIDENTS,
    METRICS,
    MODEL,
    RECIPE,
    SAMPLES,
    read_json,
    user_path,
)

# The newest that this release reads. A model is written in the oldest that can hold it.
FORMAT_VERSION = 2
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
SHORTLIST = "shortlist.safetensors"
_HUB_URL = r"\b(?:huggingface|hf)\.co/([\w.-]+(?:/[\w.-]+)?)(?:/(?:tree|blob|resolve|commit)/([\w.-]+))?"
_MODEL_SUFFIXES = (".bin", ".json", ".model", ".onnx", ".safetensors", ".spm")


def find_model(path: str | Path) -> Path:
    """The model folder at `path`, which may also be a run."""
    folder = user_path(path)
    for candidate in (folder / MODEL, folder):
        if (candidate / CONFIG).is_file():
            return candidate
    if (folder / RECIPE).is_file():
        raise InputError("this run has no model yet; the first validation writes one", folder)
    if not folder.exists():
        raise no_such_model(folder)
    raise InputError(f"not a model folder: it has no {CONFIG}", folder)


def no_such_model(name: str | Path) -> InputError:
    """Says what to type, where the name may have meant a model on the hub."""
    path, advice = Path(name), ""
    if url := re.search(_HUB_URL, path.as_posix()):
        model, revision = url.groups()
        at = f"@{revision}" if revision not in (None, "main") else ""
        advice = f"; for a model on the Hugging Face hub, give its id: {model}{at}"
    elif path.absolute().parent == Path.cwd():
        advice = "; a model on the Hugging Face hub is named with its owner, as in google-t5/t5-small"
    return InputError(f"no such folder{advice}", name)


def is_stored_file(path: Path) -> bool:
    """Whether this file is part of a model, of ours or not, or of a run."""
    if (path.parent / CHECKPOINTS).is_dir() and (path.parent / RECIPE).is_file():
        return path.name in (RECIPE, METRICS, INCIDENTS, SAMPLES)
    try:
        config = read_json(path.parent / CONFIG)
    except InputError:
        return False
    # Our config names the tokenizer's files.
    is_part = path.suffix in _MODEL_SUFFIXES or path.name == "merges.txt" or repr(path.name) in repr(config)
    return is_part and bool(config.keys() & {"format_version", "model_type"})


def read_config(folder: Path) -> dict[str, Any]:
    config = read_json(folder / CONFIG)
    version = config.pop("format_version", None)
    if not isinstance(version, int) or version < 1:
        raise InputError("not a Dragoman model: it has no format_version", folder / CONFIG)
    if version > FORMAT_VERSION:
        raise InputError(
            f"format version {version} is newer than this release reads ({FORMAT_VERSION}); upgrade Dragoman",
            folder / CONFIG,
        )
    return config
