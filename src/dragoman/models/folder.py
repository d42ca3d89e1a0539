"""The model folder: `config.json`, `model.safetensors` and the tokenizer's files."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from dragoman.errors import InputError
from dragoman.storage import json_bytes, read_json, user_path

FORMAT_VERSION = 1
CONFIG = "config.json"
WEIGHTS = "model.safetensors"


def find_model(path: str | Path) -> Path:
    """The model folder at `path`, which may also be a run."""
    folder = user_path(path)
    for candidate in (folder / "model", folder):
        if (candidate / CONFIG).is_file():
            return candidate
    if (folder / "recipe.yaml").is_file():
        raise InputError("this run has no model yet; the first validation writes one", folder)
    raise InputError(
        f"not a model folder: it has no {CONFIG}" if folder.exists() else "no such folder", folder
    )


def config_bytes(config: Mapping[str, Any]) -> bytes:
    return json_bytes({"format_version": FORMAT_VERSION, **config})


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


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """The live weights. A tied one appears once."""
    return {name: parameter.detach() for name, parameter in model.named_parameters()}


def tensor_bytes(tensors: Mapping[str, Tensor], notes: Mapping[str, Any] | None = None) -> bytes:
    metadata = None if notes is None else {"notes": json.dumps(notes)}
    return safetensors.torch.save({name: tensor.cpu() for name, tensor in tensors.items()}, metadata)


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load_file(path)
    except (SafetensorError, OSError) as error:
        raise InputError(f"damaged or missing: {error}", path) from None


def read_notes(path: Path) -> dict[str, Any]:
    """What training noted beside the weights: their step and development figures."""
    try:
        with safe_open(path, "pt") as file:
            return json.loads((file.metadata() or {}).get("notes", "{}"))
    except (SafetensorError, OSError, ValueError):
        return {}


def load_tensors(into: Mapping[str, Tensor], path: Path) -> None:
    """Fill `into` from a file that holds exactly its names and shapes, and only finite values."""
    stored = read_tensors(path)
    if name := min(stored.keys() ^ into.keys(), default=None):
        raise InputError(
            f"{name} is {'left over' if name in stored else 'missing'}; it does not fit {CONFIG}", path
        )
    for name, tensor in stored.items():
        if tensor.shape != into[name].shape:
            raise InputError(f"{name} has shape {list(tensor.shape)}, not {list(into[name].shape)}", path)
        if not torch.isfinite(tensor).all():
            raise InputError(f"{name} holds values that are not finite", path)
        into[name].copy_(tensor)
