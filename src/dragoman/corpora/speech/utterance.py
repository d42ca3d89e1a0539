"""What every reader yields, and how its times, path and id are settled."""

# These run for every row of a manifest, and os.path is several times faster than pathlib.
# ruff: noqa: PTH100, PTH110, PTH111, PTH117, PTH118

import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path, PurePath
from typing import NamedTuple

from dragoman.audio.decoding import Clip
from dragoman.corpora.problems import Unusable
from dragoman.errors import InputError, place

BAD_TIMES = "times that are not plain numbers or clock times from 0 on, with the end after the start"
_CLOCK_TIME = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):([0-5]\d(?:\.\d*)?)")
# SpeechBrain writes $data_root/a.wav in CSV and {data_root}/a.wav in JSON.
_PLACEHOLDER = re.compile(r"(\$\w+|\$?\{\w+\})[/\\]+")
_PATHS_TRIED = 100
_OTHER_IDS = ". In a table, choose others with --column id=NAME"

_Place = tuple[str, int | None]


class Utterance(NamedTuple):
    """`file` and `line` say where it was listed. `text` is None without a transcript, "" for an empty one."""

    id: str
    clip: Clip
    text: str | None
    file: str
    line: int | None
    speaker: str | None = None
    translation: str | None = None


Entries = Iterator[Utterance | Unusable]


class DerivedId(str):
    """An id made from a file's name. Unlike one that the user gave, it may change to become unique."""


def seconds(text: str) -> float:
    """Read 83.5, 83,5 or 1:23.5. Anything else is NaN, which `is_span` refuses."""
    text = text.strip().replace(",", ".")
    if clock := _CLOCK_TIME.fullmatch(text):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3])
    try:
        return float(text)
    except ValueError:
        return math.nan


def is_span(start: float, end: float | None) -> bool:
    return 0 <= start < math.inf and (end is None or start < end < math.inf)


def absolute(path: str | Path) -> str:
    """Symbolic links are kept, unless `..` may lead out of one."""
    folder, name = os.path.split(path)
    if ".." in folder and os.path.exists(folder):
        path = os.path.join(os.path.realpath(folder), name)
    return os.path.abspath(path)


def toolkit_bases(folder: Path) -> list[Path]:
    """Other toolkits write paths from where they were run, which is mostly somewhere above the manifest."""
    return [folder, *folder.parents, Path.cwd()]


def located(utterances: list[Utterance], bases: Sequence[Path]) -> list[Utterance]:
    """Make the paths absolute, all from the first of `bases` that has any of the files."""
    relative = [item for item in utterances if not os.path.isabs(os.path.expanduser(item.clip.path))]
    tried = relative[:: len(relative) // _PATHS_TRIED + 1]
    found = (base for base in bases if any(os.path.exists(_join(base, item.clip.path)) for item in tried))
    base = next(found, None)
    if base is None and tried and (placeholder := _PLACEHOLDER.match(tried[0].clip.path)):
        raise InputError(
            f"cannot find the folder that {placeholder[1]} stands for; "
            "run the command in that folder, or move the manifest there",
            tried[0].file,
            tried[0].line,
        )
    base = base or bases[0]
    return [item._replace(clip=item.clip._replace(path=_join(base, item.clip.path))) for item in utterances]


def _join(base: Path, written: str) -> str:
    if placeholder := _PLACEHOLDER.match(written):
        written = written[placeholder.end() :]
    if not os.path.isabs(written):
        written = os.path.expanduser(written.replace("\\", "/"))
    path = absolute(os.path.join(base, written))
    if written.isascii():
        return path
    # macOS stores "é" as two characters where most editors write one.
    spellings = (absolute(os.path.join(base, unicodedata.normalize(f, written))) for f in ("NFC", "NFD"))
    return path if os.path.exists(path) else next(filter(os.path.exists, spellings), path)


def duplicate_id(name: str, first: _Place, second: _Place, advice: str = "") -> InputError:
    cause = f"the id {name!r} is used twice, first at {place(*first)}; ids must differ"
    return InputError(cause + advice, *second)


def with_unique_ids(utterances: list[Utterance]) -> list[Utterance]:
    """Refuse a given id that repeats. Tell derived ones apart by path, else by time, else by number."""
    given: dict[str, Utterance] = {}
    for item in utterances:
        if not isinstance(item.id, DerivedId):
            if first := given.get(item.id):
                raise duplicate_id(item.id, (first.file, first.line), (item.file, item.line), _OTHER_IDS)
            given[item.id] = item

    ids = [str(item.id) for item in utterances]
    for tell_apart in (_by_path, _by_time, _by_number):
        groups = defaultdict(list)
        for index, item in enumerate(utterances):
            if isinstance(item.id, DerivedId):
                groups[ids[index]].append(index)
        taken = {*given, *groups}
        for name, group in groups.items():
            if len(group) > 1 or name in given:
                clips = [utterances[index].clip for index in group]
                for index, new in zip(group, tell_apart(name, clips, taken), strict=True):
                    ids[index] = new
    return [item._replace(id=name) for item, name in zip(utterances, ids, strict=True)]


def _by_path(name: str, clips: list[Clip], taken: set[str]) -> list[str]:
    paths = {clip.path for clip in clips}
    if len(paths) == 1:
        return [name] * len(clips)
    folders = zip(*(PurePath(path).parent.parts for path in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, folders)))
    whole = {path: PurePath(*PurePath(path).parts[shared:]) for path in paths}
    bare = {path: part.parent / part.stem for path, part in whole.items()}
    chosen = bare if len(set(bare.values())) == len(paths) else whole
    return [chosen[clip.path].as_posix() for clip in clips]


def _by_time(name: str, clips: list[Clip], taken: set[str]) -> list[str]:
    if len({(clip.start, clip.end) for clip in clips}) == 1:
        return [name] * len(clips)
    return [f"{name}-{c.start:.2f}-{'end' if c.end is None else f'{c.end:.2f}'}" for c in clips]


def _by_number(name: str, clips: list[Clip], taken: set[str]) -> list[str]:
    numbered = (f"{name}#{number}" for number in range(1, len(clips) + len(taken) + 1))
    free = (new for new in numbered if new not in taken)
    return [next(free) for _ in clips]
