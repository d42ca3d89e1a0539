"""Where results go."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from dragoman.errors import InputError


@contextmanager
def writing(output: Path | None, *, live: bool = False) -> Iterator[BinaryIO]:
    """A file is replaced only once the whole result is there, so it may even be the input.

    `live` input cannot be had again and often ends with Ctrl-C, so its result is written as it comes.
    """
    from dragoman.storage import replacing

    if output is None or str(output) == "-":
        yield sys.stdout.buffer
        return
    try:
        is_stream = str(output).startswith(("/dev/std", "/dev/fd/")) or (
            output.exists() and not output.is_file()
        )
        with output.open("wb") if live or is_stream else replacing(output.resolve()) as sink:
            yield sink
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", output) from None


def refuse_overwriting(output: Path | None, inputs: Iterable[str]) -> None:
    files = filter(os.path.isfile, set(inputs))
    if output and output.is_file() and any(map(output.samefile, files)):
        raise InputError("is one of the inputs, and would be overwritten; choose another name", output)


def write(sink: BinaryIO, text: str) -> None:
    # A file name that is not UTF-8 can end up in an id.
    sink.write(text.encode(errors="backslashreplace"))
    sink.flush()


def json_line(result: Any, **more: Any) -> str:
    """A translation or a transcript, with its alternatives."""

    def fields(each: Any) -> dict[str, Any]:
        return {"text": each.text, "score": each.score, "truncated": each.truncated}

    alternatives = {"alternatives": list(map(fields, result.alternatives))} if result.alternatives else {}
    delays = {"delays": result.delays} if result.delays else {}
    return json.dumps(more | fields(result) | delays | alternatives, ensure_ascii=False) + "\n"
