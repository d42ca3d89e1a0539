"""What a run keeps of its text beside the token store, so that resuming need not read the text again."""

from __future__ import annotations

import hashlib
import stat
from pathlib import Path

from pydantic import BaseModel, ValidationError

from dragoman.config.schema import DataConfig
from dragoman.data.lines import expand
from dragoman.data.pairs import Pair
from dragoman.errors import InputError
from dragoman.storage import read_bytes, write_file
from dragoman.training import team

STORE = "token-store"

_NOTES = f"{STORE}/corpus.json"
_NOTES_BYTES = 2**30
_FILE_KEYS = ("source", "target", "pairs", "text", "dev_source", "dev_target", "dev_pairs", "dev_text")

Languages = tuple[str | None, str | None]


class Notes(BaseModel):
    stamp: str | None
    asked: Languages
    languages: Languages
    identity: dict[str, str]
    places: str
    dev: list[Pair]
    dev_count: int

    def write(self, run: Path) -> None:
        write_file(run / _NOTES, self.model_dump_json().encode())


def stamp_of(config: DataConfig, most_dev_pairs: int) -> str | None:
    """Changes whenever a file does. None if there is no telling, as with a pipe."""
    try:
        found = [[(str(path), path.stat()) for path in expand(getattr(config, key))] for key in _FILE_KEYS]
    except (InputError, OSError):
        return None
    if not all(stat.S_ISREG(status.st_mode) for files in found for _, status in files):
        return None
    marks = [
        [(name, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in files] for files in found
    ]
    return hashlib.sha256(ascii((marks, config.encoding, most_dev_pairs)).encode()).hexdigest()


def recall(run: Path, stamp: str | None, config: DataConfig) -> Notes | None:
    try:
        notes = Notes.model_validate_json(read_bytes(run / _NOTES, _NOTES_BYTES))
    except (InputError, ValidationError):
        notes = None
    if not team.is_leader():
        # The leader has just written them, perhaps from files that only it can read.
        if not notes:
            raise InputError("every machine must see this run's folder, but one cannot", run)
        return notes
    asked = (config.source_lang, config.target_lang)
    return (
        notes
        if notes and stamp and notes.stamp == stamp and asked in (notes.asked, notes.languages)
        else None
    )
