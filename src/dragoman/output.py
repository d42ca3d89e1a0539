"""The one way in which results are written. It never destroys an input or a model, and leaves no draft."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO

from dragoman.errors import InputError
from dragoman.folder.files import is_stored_file
from dragoman.storage import replacing, user_path

File = str | os.PathLike[str]
Write = Callable[[str | bytes], None]

# A file with one of these suffixes would be taken for what it is not, if it held plain lines.
_FORMATS = """
    ass ctm dfxp eaf lrc sbv smi srt ssa stl stm textgrid ttml vtt
    csv json jsonl ndjson ods parquet tmx tsv xls xlsx xml yaml yml
    doc docx epub htm html odt pdf po pptx rtf xlf xliff
    aac flac m4a mkv mov mp3 mp4 ogg opus wav webm 7z bz2 gz tar xz zip zst
"""


def format_of(output: File | None, formats: Iterable[str], advice: str) -> str:
    """The one of these that the output's suffix names, or `text`. One that names any other is refused."""
    suffix = Path(output or "").suffix[1:].lower()
    if suffix in formats:
        return suffix
    if suffix in _FORMATS.split():
        raise InputError(f"this command does not write .{suffix} files; {advice}", output)
    return "text"


def refuse_overwriting(output: File | None, inputs: Iterable[File] = ()) -> None:
    """Among `inputs`, `-` is standard input."""
    if output is None or not (path := user_path(output)).is_file():
        return
    if is_stored_file(path) or is_stored_file(path.resolve()):
        raise InputError("is part of a model or a run, and would be overwritten; choose another name", output)
    status = path.stat()
    for name in set(inputs):
        with suppress(OSError):
            if os.path.samestat(status, os.stat(sys.stdin.fileno() if name == "-" else name)):  # noqa: PTH116
                raise InputError(
                    "is one of the inputs, and would be overwritten; choose another name", output
                )


@contextmanager
def writing(output: File | None, *, live: bool = False) -> Iterator[Write]:
    """A file is replaced only once the whole result is there, so of two commands the later one wins.

    `live` input cannot be had again and often ends with Ctrl-C, so its result is written as it comes.
    """
    if output is None or os.fspath(output) == "-":
        yield partial(_write, lambda: sys.stdout.buffer, "standard output")
        return
    refuse_overwriting(output)
    path = user_path(output)
    with ExitStack() as stack:
        with _explained(output):
            is_stream = str(path).startswith(("/dev/std", "/dev/fd/")) or (
                path.exists() and not path.is_file()
            )
            if is_stream:
                spool = stack.enter_context(path.open("wb", 0))
            else:
                # It has no name, so not even a killed process leaves it behind.
                spool = stack.enter_context(tempfile.TemporaryFile("w+b", 0, dir=path.resolve().parent))

        @cache
        def in_place() -> BinaryIO:
            # A new file, so that whoever still reads or writes the old one is not disturbed.
            with replacing(path.resolve()) as draft:
                return stack.enter_context(Path(draft.name).open("ab", 0))

        yield partial(_write, in_place if live and not is_stream else lambda: spool, output)
        if not is_stream and not in_place.cache_info().currsize:
            with _explained(output), replacing(path.resolve()) as whole:
                spool.seek(0)
                shutil.copyfileobj(spool, whole)


def _write(sink: Callable[[], BinaryIO], name: File, content: str | bytes) -> None:
    # A file name that is not UTF-8 can end up in an id.
    rest = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with _explained(name):
        while rest:
            rest = rest[sink().write(rest) :]
            sink().flush()


@contextmanager
def _explained(name: File) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", name) from None
