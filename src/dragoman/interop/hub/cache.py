"""Pretrained models that are named in place of ours, converted once."""

from __future__ import annotations

import hashlib
import logging
import os
from pathlib import Path

from filelock import FileLock

from dragoman.errors import InputError
from dragoman.folder.files import CONFIG
from dragoman.storage import is_hub_id, json_bytes, read_json, user_path

# Raised whenever importing gives another result than before, so that old conversions are not used.
_CONVERSION = 1

log = logging.getLogger(__name__)


def cache_folder() -> Path:
    shared = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return user_path(os.environ.get("DRAGOMAN_CACHE") or Path(shared) / "dragoman").absolute()


def local_model(name: str | os.PathLike[str]) -> Path:
    """The converted copy of a Hugging Face model, given by id or folder. Any other path is returned."""
    path = user_path(name)
    if is_hub_id(source := path.as_posix()):
        key = source.replace("/", "--")
    elif (path / CONFIG).is_file() and "model_type" in read_json(path / CONFIG):
        files = sorted(
            (each.name, each.stat().st_size, each.stat().st_mtime_ns)
            for each in path.glob("*.*")
            if each.is_file()
        )
        key = "folder-" + hashlib.sha256(json_bytes([str(path.resolve()), files])).hexdigest()[:16]
    else:
        return path
    folder = cache_folder() / f"imported-{_CONVERSION}" / key
    if folder.exists():
        return folder
    from dragoman.interop.hub.importing import import_model

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{key}.lock")):
            if not folder.exists():
                import_model(source, folder)
                log.info("Converted %s, and kept it in %s.", source, folder)
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}; set DRAGOMAN_CACHE", folder.parent) from None
    return folder
