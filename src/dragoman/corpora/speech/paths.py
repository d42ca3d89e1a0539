"""Telling audio files from manifests, and finding the files that a manifest names."""

# These run for every row of a manifest, and os.path is several times faster than pathlib.
# ruff: noqa: PTH100, PTH110, PTH111, PTH113, PTH117, PTH118, PTH122

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from dragoman.corpora.speech.utterance import Utterance
from dragoman.errors import InputError

_AUDIO_SUFFIXES = {
    *(".wav", ".wave", ".w64", ".rf64", ".flac", ".mp3", ".mp2", ".mpga", ".ogg", ".oga", ".opus", ".sph"),
    *(".nist", ".aif", ".aiff", ".aifc", ".au", ".caf", ".m4a", ".m4b", ".aac", ".ac3", ".amr", ".wma"),
    *(".wv", ".ape", ".mka", ".weba", ".webm", ".mp4", ".m4v", ".mkv", ".mov", ".avi", ".3gp", ".flv"),
    *(".mpg", ".mpeg", ".wmv", ".ts", ".mts", ".m2ts", ".vob", ".ogv"),
}
# An MPEG frame opens with FF Ex or FF Fx, but FF FE is the byte-order mark of UTF-16.
_AUDIO_SIGNATURE = re.compile(
    rb"(RIFF|RIFX|RF64)....(WAVE|AVI )|FORM....AIF|fLaC|OggS|ID3[\2-\4]|NIST_1A|caff\0|\.snd\0|#!AMR"
    rb"|....ftyp|\x1a\x45\xdf\xa3|\x30\x26\xb2\x75|\xff[\xe2-\xfd]",
    re.DOTALL,
)
# SpeechBrain writes $data_root/a.wav in CSV and {data_root}/a.wav in JSON.
_PLACEHOLDER = re.compile(r"(\$\w+|\$?\{\w+\})[/\\]+")
_PATHS_TRIED = 100


def has_audio_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in _AUDIO_SUFFIXES


def is_audio(path: Path) -> bool:
    """Go by the suffix, so that a broken file is named when it is decoded, or else by the first bytes."""
    if not os.path.isfile(path) or has_audio_suffix(path.name):
        return has_audio_suffix(path.name) and not os.path.isdir(path)  # noqa: PTH112
    try:
        with path.open("rb") as file:
            return bool(_AUDIO_SIGNATURE.match(file.read(16)))
    except OSError:
        return False


def absolute(path: str | Path) -> str:
    """Symbolic links are kept, unless `..` may lead out of one."""
    folder, name = os.path.split(path)
    if ".." in folder and os.path.exists(folder):
        path = os.path.join(os.path.realpath(folder), name)
    return os.path.abspath(path)


def folder_of(manifest: str) -> Path:
    """A manifest that comes through a pipe has no folder of its own."""
    is_piped = not os.path.isfile(manifest) or manifest.startswith(("/dev/stdin", "/dev/fd/"))
    return Path.cwd() if is_piped else Path(absolute(manifest)).parent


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
