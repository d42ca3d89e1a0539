"""Audio that a Parquet file holds as bytes.

It is written out as files once: training reads clips in any order, and Parquet gives only whole pages.
"""

from __future__ import annotations

import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from dragoman.audio.decoding import SAMPLE_RATE, Clip, read_audio
from dragoman.corpora.binary_tables import open_parquet, reading
from dragoman.corpora.speech.utterance import Utterance
from dragoman.errors import InputError
from dragoman.text.lines import check_size

_BATCH_ROWS = 8
_SAME_SECONDS = 0.05


def unpacked(file: str, column: str, folder: Path | None) -> Iterator[str | None]:
    """The path of each row's audio, or None. Without a `folder`, the files last as long as the process."""
    folder = (folder or Path(_scratch().name)).absolute()
    for number, content in enumerate(_contents(file, column), 1):
        if not content:
            yield None
            continue
        # The name follows the content, so a run that resumes finds its files, and never a stale one.
        path = folder / f"{Path(file).stem}-{number}-{zlib.crc32(content):08x}"
        try:
            if not path.exists() or path.stat().st_size != len(content):
                folder.mkdir(parents=True, exist_ok=True)
                # Each process of a run may be writing the same file.
                draft = folder / f".{os.getpid()}"
                draft.write_bytes(content)
                draft.replace(path)
        except OSError as error:
            raise InputError(f"its audio cannot be unpacked into {folder}: {error.strerror}", file) from None
        yield str(path)


def uncut(item: Utterance) -> Utterance:
    """Data sets such as AMI hold each segment cut out already, with its times in the whole recording."""
    path, start, end, *_ = item.clip
    if start and end:
        with suppress(InputError):
            length = len(read_audio(Clip(path, end=end - start + 1), noticed=[])) / SAMPLE_RATE
            if abs(length - (end - start)) < _SAME_SECONDS:
                return item._replace(clip=Clip(path))
    return item


def _contents(file: str, column: str) -> Iterator[bytes | None]:
    size, stored = 0, Path(file).stat().st_size
    with closing(open_parquet(file)) as parquet, reading(file, "Parquet"):
        for batch in parquet.iter_batches(_BATCH_ROWS, columns=[column], use_threads=False):
            for value in batch.column(0).to_pylist():
                while isinstance(value, dict):
                    [value] = value.values()
                size += len(value or b"")
                check_size(size, stored, file)
                yield value


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="dragoman-audio-")
