"""Decodes every clip once, to learn its true length or why it cannot be used."""

from __future__ import annotations

import hashlib
import os
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dragoman.audio.decoding import Clip, audio_blocks
from dragoman.audio.notices import Notice
from dragoman.errors import InputError
from dragoman.storage import checksum, json_bytes, read_json, write_file

_NOTES_BYTES = 2**31
_CLIPS_AT_A_TIME = 256
_FULL_SCALE = 0.999


class Sound(NamedTuple):
    samples: int
    swing: float  # from the lowest sample to the highest
    clipped_share: float
    content: int  # a checksum of the file and of the clip's place in it
    notices: tuple[Notice, ...] = ()


def survey(
    clips: Sequence[Clip], rate: int, threads: int, notes: Path | None, *, keep: bool = True
) -> list[Sound | InputError]:
    """`notes` is a file of earlier results, to `keep` these in: unchanged files are not decoded again."""
    known: dict[str, Sound] = {}
    if notes and notes.exists():
        with suppress(InputError, TypeError, ValueError):
            for key, (samples, swing, clipped, content, notices) in read_json(notes, _NOTES_BYTES).items():
                known[key] = Sound(samples, swing, clipped, content, tuple(map(Notice._make, notices)))
    count = len(known)
    checksum_of = cache(checksum)

    def measure(clip: Clip) -> Sound | InputError:
        try:
            key = _key(clip, rate)
            if key not in known:
                known[key] = _measured(clip, rate, checksum_of)
            return known[key]
        except InputError as error:
            return error.with_traceback(None)

    results: list[Sound | InputError] = []
    # The decoders release Python's lock.
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(clips), _CLIPS_AT_A_TIME):
            results += pool.map(measure, clips[start : start + _CLIPS_AT_A_TIME])
    if keep and notes and len(known) > count:
        write_file(notes, json_bytes(known))
    return results


def _key(clip: Clip, rate: int) -> str:
    try:
        status = os.stat(clip.path)  # noqa: PTH116
    except (OSError, ValueError):
        return ""  # Decoding will say why.
    return hashlib.sha256(ascii((clip, rate, status.st_size, status.st_mtime_ns)).encode()).hexdigest()[:24]


def _measured(clip: Clip, rate: int, checksum_of: Callable[[Path], int]) -> Sound:
    samples, swing, clipped = 0, 0.0, 0
    noticed: list[Notice] = []
    for block in audio_blocks(clip, rate, noticed):
        samples += len(block)
        swing = max(swing, float(np.ptp(block)))
        clipped += int(np.count_nonzero(np.abs(block) >= _FULL_SCALE))
    # Runs store this checksum, so without a track its form must stay as it is.
    part = (clip.start, clip.end, clip.channel) if clip.track is None else clip[1:]
    content = zlib.crc32(repr(part).encode(), checksum_of(Path(clip.path)))
    return Sound(samples, swing, clipped / max(samples, 1), content, tuple(noticed))
