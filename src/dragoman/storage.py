"""Files: writes that survive a crash, reads of bounded size, and the names of what a run writes."""

import glob
import json
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from dragoman import limits
from dragoman.errors import InputError

RECIPE = "recipe.yaml"
RECIPE_HEADER = b"# Every setting of this Dragoman run. The same train command resumes it."
METRICS = "metrics.jsonl"
INCIDENTS = "incidents.jsonl"
SAMPLES = "samples.json"
REPORT = "report.html"
RUN_FILES = (RECIPE, METRICS, INCIDENTS, SAMPLES, REPORT)
RUN_FOLDERS = MODEL, CHECKPOINTS, TENSORBOARD = "model", "checkpoints", "tensorboard"
TOKEN_STORE = "token-store"
_UNFINISHED = ".unfinished"
_HUB_ID = r"\w[\w.-]{0,95}/\w[\w.-]{0,95}(@\w[\w./-]{0,63})?"


def belongs_to_a_run(path: Path) -> bool:
    for part in (path, *path.parents):
        if part.name in RUN_FILES + RUN_FOLDERS:
            with suppress(OSError), part.with_name(RECIPE).open("rb") as recipe:
                if recipe.read(len(RECIPE_HEADER)) == RECIPE_HEADER:
                    return True
    # The token store is written before the recipe.
    return TOKEN_STORE in path.parts


def user_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~`. Unlike pathlib's way, this leaves a name such as `~notes.tsv` alone."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def is_hub_id(name: str, beside: Path = Path()) -> bool:
    """Whether a name is like `owner/model[@revision]`, and no mistyped path: there is no folder `owner`."""
    owner = name.partition("/")[0]
    is_local = any(os.path.lexists(base / owner) for base in (beside, Path()))
    return bool(re.fullmatch(_HUB_ID, name, re.ASCII)) and not is_local


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file under another name. It takes the place of `path` only once it is whole and on disk."""
    draft = _draft_of(path)
    try:
        with draft.open("wb") as file:
            if path.is_file():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    _sync_folder(path.parent)


def write_file(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_folder(path: Path, files: Mapping[str, bytes]) -> None:
    with new_folder(path) as draft:
        for name, content in files.items():
            write_file(draft / name, content)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Fill a folder under another name, then rename it, so that it is never seen in part.

    An empty folder that is there already stays, as a shell or a mount may be on it. It gets the files.
    """
    path = path.resolve()
    stays = path.is_dir() and _is_empty(path)
    draft = _draft_of(path / path.name if stays else path)
    try:
        draft.mkdir(parents=True)
        yield draft
        if stays:
            refuse_taken(path)
            # A model's config.json comes last, as it is what makes a folder count as one.
            for file in sorted(draft.iterdir(), key=lambda file: file.name == "config.json"):
                file.rename(path / file.name)
        else:
            remove_folder(path)
            draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    _sync_folder(path if stays else path.parent)


def refuse_taken(folder: Path) -> None:
    """For a folder that is about to be written whole."""
    if os.path.exists(folder) and not (folder.is_dir() and _is_empty(folder)):  # noqa: PTH110
        raise InputError("exists already; choose another --out, or remove it", folder)


def remove_folder(path: Path) -> None:
    """Rename first: a crash must not leave half a folder under its real name."""
    if path.exists():
        shutil.rmtree(path.rename(_draft_of(path)))


def remove_drafts(folder: Path) -> None:
    """Clear away what a killed process left unfinished."""
    for draft in folder.glob(f".*{_UNFINISHED}"):
        _remove(draft)


def checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            crc = zlib.crc32(block, crc)
    return crc


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode(errors="backslashreplace")


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", path) from None
    if len(content) > limit:
        raise InputError(f"larger than the limit of {limit:,} bytes", path)
    return content


def read_json(path: Path, limit: int = limits.SETTINGS_FILE_BYTES) -> dict[str, Any]:
    content = read_bytes(path, limit)
    try:
        value = json.loads(content)
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error.msg}", path, error.lineno) from None
    except (ValueError, RecursionError):
        raise InputError("not valid JSON", path) from None
    if not isinstance(value, dict):
        raise InputError("a JSON object was expected", path)
    return value


def _draft_of(path: Path) -> Path:
    """A name of this writer's own. Drafts of the same file by processes that have died are removed."""
    stem = f".{path.name[:50]}."
    for draft in path.parent.glob(f"{glob.escape(stem)}*-*{_UNFINISHED}"):
        owner = draft.name.removeprefix(stem).partition("-")[0]
        if owner.isdecimal() and not _is_running(int(owner)):
            _remove(draft)
    return path.with_name(f"{stem}{os.getpid()}-{secrets.token_hex(4)}{_UNFINISHED}")


def _is_running(process: int) -> bool:
    try:
        # Elsewhere, any signal would end it.
        if os.name == "posix":
            os.kill(process, 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, PermissionError)
    return True


def _is_empty(folder: Path) -> bool:
    return all(each.name.endswith(_UNFINISHED) for each in folder.iterdir())


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
