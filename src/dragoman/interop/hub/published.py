"""The files of a model as `transformers` saves it, from a folder or the hub. None of them is ever run."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dragoman import limits
from dragoman.errors import InputError
from dragoman.extras import import_extra
from dragoman.folder.files import CONFIG
from dragoman.folder.weights import read_tensors
from dragoman.storage import read_json, user_path

_SETTINGS_FILES = (
    *(CONFIG, "generation_config.json", "preprocessor_config.json", "processor_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "added_tokens.json", "special_tokens_map.json"),
    *("vocab.json", "target_vocab.json", "merges.txt", "tokenization_small100.py"),
    *("source.spm", "target.spm", "spiece.model", "sentencepiece.bpe.model"),
)
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


class Published:
    """From the hub, the weights are fetched only once they are asked for."""

    def __init__(self, source: str):
        self.name, self.folder = source, user_path(source)
        self._on_hub = not os.path.lexists(self.folder)
        if self._on_hub:
            self._fetch(_SETTINGS_FILES)
        if not self.has(CONFIG):
            raise InputError(f"not a model saved by transformers: it has no {CONFIG}", source)
        self.config = self.settings(CONFIG)

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def settings(self, name: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        return read_json(self.folder / name, limits.TOKENIZER_FILE_BYTES) if self.has(name) else {}

    def generation(self, key: str, default: Any = None) -> Any:
        """Older models keep the settings of their search in `config.json`."""
        places = (self.settings("generation_config.json"), self.config)
        return next((place[key] for place in places if place.get(key) is not None), default)

    def weights(self) -> dict[str, Tensor]:
        for name in _WEIGHT_FILES:
            index = f"{name}.index.json"
            self._fetch([name, index])
            if self.has(name):
                return _read_weights(self.folder / name)
            if shards := sorted(set(self.settings(index).get("weight_map", {}).values())):
                if any(Path(shard).name != shard for shard in shards):
                    raise InputError("names a file outside its folder", self.folder / index)
                self._fetch(shards)
                return {
                    key: value
                    for shard in shards
                    for key, value in _read_weights(self.folder / shard).items()
                }
        raise InputError(f"has no weights: neither {' nor '.join(_WEIGHT_FILES)}", self.name)

    def _fetch(self, names: Sequence[str]) -> None:
        if not self._on_hub:
            return
        hub = import_extra("huggingface_hub", f"{self.name} is not a folder, and fetching it from the hub")
        if not sys.stderr.isatty():
            import_extra("huggingface_hub.utils", "the hub").disable_progress_bars()
        try:
            self.folder = Path(hub.snapshot_download(self.name, allow_patterns=list(names)))
        # Its errors have no common base, and differ between its versions.
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"no such folder, and the Hugging Face hub has not sent it: {reason}", self.name
            ) from None


def _read_weights(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".safetensors":
        return read_tensors(path)
    try:
        found = torch.load(path, map_location="cpu", weights_only=True)
    # Unpickling can raise anything.
    except Exception:
        raise InputError("damaged, or it holds more than weights; nothing in it was run", path) from None
    if not isinstance(found, dict) or not all(isinstance(each, Tensor) for each in found.values()):
        raise InputError("not a table of weights", path)
    return found
