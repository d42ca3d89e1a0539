"""Imports a pretrained model: on request, or once into a cache when it is named in place of ours.

`dragoman.load` calls this for every model, so the readers and torch are imported only where they are needed.
"""

import hashlib
import logging
import os
import shutil
from pathlib import Path

from filelock import FileLock

from dragoman.errors import InputError
from dragoman.folder.files import CONFIG
from dragoman.storage import is_hub_id, json_bytes, new_folder, read_json, refuse_taken, user_path

# Raised whenever importing gives another result than before, so that old conversions are not used.
_CONVERSION = 3

log = logging.getLogger(__name__)


def import_model(
    source: str, out: Path, source_lang: str | None = None, target_lang: str | None = None
) -> int:
    """Returns the number of parameters."""
    from dragoman.interop.hub.conversion import convert
    from dragoman.interop.hub.published import Published

    refuse_taken(out)
    if (published := Published(source)).is_ours:
        raise InputError("this is a Dragoman model already; give it to any command as it is", source)
    try:
        return convert(published, out, source_lang, target_lang)
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", out) from None


def local_model(name: str | os.PathLike[str]) -> Path:
    """The cached copy of a model on the hub, or of another toolkit's folder. Any other path is returned."""
    path = user_path(name)
    if is_hub_id(source := path.as_posix()):
        key = source.replace("/", "--")
    elif (path / "lm.ckpt").is_file() or (
        (path / CONFIG).is_file() and "model_type" in read_json(path / CONFIG)
    ):
        files = sorted(
            (each.name, each.stat().st_size, each.stat().st_mtime_ns)
            for each in path.glob("*.*")
            if each.is_file()
        )
        key = "folder-" + hashlib.sha256(json_bytes([str(path.resolve()), files])).hexdigest()[:16]
    else:
        return path
    cache = os.environ.get("DRAGOMAN_CACHE") or Path(
        os.environ.get("XDG_CACHE_HOME") or "~/.cache", "dragoman"
    )
    folder = user_path(cache).absolute() / f"imported-{_CONVERSION}" / key
    if folder.exists():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{key}.lock")):
            if not folder.exists():
                _keep(source, folder)
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}; set DRAGOMAN_CACHE", folder.parent) from None
    return folder


def _keep(source: str, folder: Path) -> None:
    from dragoman.interop.hub.published import Published, download

    if (published := Published(source)).is_ours:
        prefix = published.prefix
        fetched = download(source, [f"{prefix}*"], without=f"{prefix}*/*") / prefix
        with new_folder(folder) as draft:
            for file in filter(Path.is_file, fetched.iterdir()):
                shutil.copyfile(file, draft / file.name)
        log.info("Fetched %s, and kept it in %s.", source, folder)
    else:
        from dragoman.interop.hub.conversion import convert

        convert(published, folder, None, None)
        log.info("Converted %s, and kept it in %s.", source, folder)
