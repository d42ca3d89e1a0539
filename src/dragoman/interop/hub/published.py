"""Reads a model as `transformers` saves it, from a folder or the hub. None of its files is ever run."""

import base64
import json
import os
import re
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dragoman import limits
from dragoman.errors import InputError
from dragoman.extras import import_extra
from dragoman.folder.files import CONFIG, no_such_model
from dragoman.folder.weights import StoredTensors
from dragoman.storage import read_bytes, read_json, user_path
from dragoman.tokenizers import SentencePieceTokenizer, TokenizerPair
from dragoman.tokenizers.imported import ImportedTokenizer, PieceTable

Json = dict[str, Any]
# Reads one weight, so that a whole model need not be held twice.
Saved = Callable[[], Tensor]

SPEECHBRAIN_FILES = ("tokenizer.ckpt", "hyperparams.yaml")
_SETTINGS_FILES = (
    *(CONFIG, "generation_config.json", "preprocessor_config.json", "processor_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "added_tokens.json", "special_tokens_map.json"),
    *("vocab.json", "target_vocab.json", "merges.txt", "tokenization_small100.py"),
    *("source.spm", "target.spm", "spiece.model", "sentencepiece.bpe.model"),
    *SPEECHBRAIN_FILES,
)
_SPECIAL = re.compile(r"</?s>|<pad>|<unk>|<mask>|<extra_id_\d+>|<\|.*\|>|>>.+<<|__[a-z]{2,3}__|madeupword\d+")
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


def download(name: str, patterns: Sequence[str], without: str | None = None) -> Path:
    """The folder that holds these files of `ID` or `ID@REVISION`."""
    hub = import_extra("huggingface_hub", f"{name} is not a folder, and fetching it from the hub")
    utils, errors = (import_extra(f"huggingface_hub.{each}", "the hub") for each in ("utils", "errors"))
    if not sys.stderr.isatty():
        utils.disable_progress_bars()
    model, _, revision = name.partition("@")
    try:
        return Path(
            hub.snapshot_download(
                model, revision=revision or None, allow_patterns=list(patterns), ignore_patterns=without
            )
        )
    except errors.HFValidationError:
        raise no_such_model(name) from None
    except errors.GatedRepoError:
        problem = f"this model is gated: ask for access at https://huggingface.co/{model}, then {_LOG_IN}"
    except errors.RevisionNotFoundError:
        problem = f"{model} has no branch, tag or commit {revision or 'main'}"
    except errors.RepositoryNotFoundError:
        problem = f"no such folder, and no such model on the Hugging Face hub; if it is private, {_LOG_IN}"
    # Its other errors have no common base, and differ between its versions.
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        problem = f"no such folder, and the Hugging Face hub has not sent it: {reason}"
    raise InputError(problem, name)


class Published:
    """From the hub, the weights are fetched only once they are asked for."""

    def __init__(self, source: str):
        self.name, self.folder = source, user_path(source)
        self._on_hub = not os.path.lexists(self.folder)
        self._fetch([*_SETTINGS_FILES, f"model/{CONFIG}"])
        # A run of ours keeps its model one folder down.
        self.prefix = "model/" if self.has(f"model/{CONFIG}") and not self.has(CONFIG) else ""
        self.config = self.settings(self.prefix + CONFIG)
        self.is_ours = "format_version" in self.config
        if not (self.has(CONFIG) or self.is_ours or any(map(self.has, SPEECHBRAIN_FILES))):
            raise InputError(f"not a model saved by transformers: it has no {CONFIG}", source)

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def settings(self, name: str) -> Json:
        """Empty if there is no such file."""
        return read_json(self.folder / name, limits.TOKENIZER_FILE_BYTES) if self.has(name) else {}

    def generation(self, key: str, default: Any = None) -> Any:
        """Older models keep the settings of their search in `config.json`."""
        places = (self.settings("generation_config.json"), self.config)
        return next((place[key] for place in places if place.get(key) is not None), default)

    def feature_settings(self) -> Json:
        return self.settings("processor_config.json").get("feature_extractor", {}) | self.settings(
            "preprocessor_config.json"
        )

    def added_tokens(self) -> dict[str, int]:
        listed = self.settings("tokenizer_config.json").get("added_tokens_decoder", {})
        return {each["content"]: int(index) for index, each in listed.items()} | self.settings(
            "added_tokens.json"
        )

    def weights(self, names: Sequence[str]) -> dict[str, Saved]:
        """From the first of these files that the model has, whole or in shards."""
        return {name: read for file in self._weight_files(names) for name, read in _readers(file).items()}

    def _weight_files(self, names: Sequence[str]) -> list[Path]:
        for name in names:
            index = f"{name}.index.json"
            self._fetch([name, index])
            if self.has(name):
                return [self.folder / name]
            if shards := sorted(set(self.settings(index).get("weight_map", {}).values())):
                if any(Path(shard).name != shard for shard in shards):
                    raise InputError("names a file outside its folder", self.folder / index)
                self._fetch(shards)
                return [self.folder / shard for shard in shards]
        raise InputError(f"has no weights: no {' or '.join(names)}", self.name)

    def _fetch(self, names: Sequence[str]) -> None:
        if self._on_hub:
            self.folder = download(self.name, names)


def _readers(path: Path) -> dict[str, Saved]:
    if path.suffix == ".safetensors":
        stored = StoredTensors(path)
        return {name: partial(stored.__getitem__, name) for name in stored}
    try:
        found = torch.load(path, map_location="cpu", weights_only=True)
    # Unpickling can raise anything.
    except Exception:
        raise InputError("damaged, or it holds more than weights; nothing in it was run", path) from None
    if not isinstance(found, dict) or not all(isinstance(each, Tensor) for each in found.values()):
        raise InputError("not a table of weights", path)
    return {name: tensor.detach for name, tensor in found.items()}


@dataclass(frozen=True)
class TokenizerReader:
    """Makes our tables from whichever tokenizer files a model has."""

    published: Published
    leading_space: bool = False
    unlisted_tags: Sequence[str] = ()  # language tags that follow the vocabulary, if the files name none
    end_id: int | None = None  # stands for the start and the end, in a model that has no decoder

    def read(self) -> TokenizerPair:
        has = self.published.has
        if has("source.spm"):
            source = self._sentencepiece("source.spm", "vocab.json")
            if not self.published.settings("tokenizer_config.json").get("separate_vocabs"):
                return TokenizerPair(source, self._sentencepiece("target.spm", "vocab.json"))
            size = self.published.config.get("decoder_vocab_size")
            return TokenizerPair(source, self._sentencepiece("target.spm", "target_vocab.json", size))
        if has("tokenizer.json"):
            tokenizer = self._described(self.published.settings("tokenizer.json"))
        elif has("merges.txt"):
            tokenizer = self._described(self._byte_level())
        elif has("sentencepiece.bpe.model") and has("vocab.json"):
            tokenizer = self._sentencepiece("sentencepiece.bpe.model", "vocab.json")
        elif has("spiece.model"):
            tokenizer = self._sentencepiece("spiece.model", None)
        else:
            raise InputError(
                "has no tokenizer.json; save a fast tokenizer there, with save_pretrained",
                self.published.name,
            )
        return TokenizerPair(tokenizer, tokenizer)

    def _sentencepiece(self, model: str, table: str | None, size: int | None = None) -> ImportedTokenizer:
        """Its ids are those of a table beside it, or else its own."""
        published = self.published
        content = read_bytes(published.folder / model, limits.TOKENIZER_FILE_BYTES)
        if table and not published.has(table):
            raise InputError(f"has {model}, but no {table}", published.name)
        own = SentencePieceTokenizer(content, published.folder / model).pieces
        ids = published.settings(table) if table else {piece: index for index, piece in enumerate(own)}
        backend = {"sentencepiece": base64.b64encode(content).decode()}
        return self._tokenizer(self._added_tokens(ids) | ids, backend, size=size)

    def _described(self, description: Json) -> ImportedTokenizer:
        ids, added = description["model"]["vocab"], description.get("added_tokens", [])
        if not isinstance(ids, dict):
            ids = {piece: index for index, (piece, _) in enumerate(ids)}
        special = {
            each["content"] for each in added if each["special"] or _SPECIAL.fullmatch(each["content"])
        }
        # Without them, no text can be taken for a special token.
        kept = [each for each in added if each["content"] not in special]
        ids = ids | {each["content"]: each["id"] for each in added}
        return self._tokenizer(ids, {"tokenizers": description | {"added_tokens": kept}}, special)

    def _byte_level(self) -> Json:
        """What `tokenizer.json` would hold, for a model that was saved without it."""
        library, folder = import_extra("tokenizers", "this model's tokenizer"), self.published.folder
        try:
            built = library.ByteLevelBPETokenizer(str(folder / "vocab.json"), str(folder / "merges.txt"))
        # The library raises nothing narrower.
        except Exception as error:
            raise InputError(f"vocab.json or merges.txt is damaged: {error}", self.published.name) from None
        description = json.loads(built.to_str())
        description["model"]["vocab"] |= self._added_tokens({})
        return description

    def _added_tokens(self, ids: dict[str, int]) -> dict[str, int]:
        settings = self.published.settings
        named = settings("tokenizer_config.json")
        added = self.published.added_tokens()
        # Older files give the order of the tags that follow the vocabulary.
        listed = (settings("special_tokens_map.json") | named).get("additional_special_tokens") or []
        tags = [
            each for each in listed if isinstance(each, str) and each.startswith("__") and each not in ids
        ]
        return {tag: len(ids) + index for index, tag in enumerate(tags or self.unlisted_tags)} | added

    def _tokenizer(
        self, ids: dict[str, int], backend: Json, special: Collection[str] = (), size: int | None = None
    ) -> ImportedTokenizer:
        published = self.published
        size, eos_id = (
            size or published.config["vocab_size"],
            self.end_id or published.generation("eos_token_id"),
        )
        if size > limits.VOCABULARY:
            raise InputError(
                f"its vocabulary is larger than the limit of {limits.VOCABULARY:,}", published.name
            )
        piece_of = {index: piece for piece, index in ids.items()}
        pieces = [piece_of.get(index, "") for index in range(size)]
        table = PieceTable(
            pieces=pieces,
            marks=[
                index for index, piece in enumerate(pieces) if piece in special or _SPECIAL.fullmatch(piece)
            ],
            bos_id=self.end_id or published.generation("decoder_start_token_id"),
            eos_id=(eos_id := eos_id[0] if isinstance(eos_id, list) else eos_id),
            unk_id=ids.get("<unk>", eos_id),
            leading_space=self.leading_space,
            **backend,
        )
        return ImportedTokenizer(table, published.folder)
