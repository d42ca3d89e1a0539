"""`dragoman translate`."""

import enum
import json
import logging
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import typer

import dragoman
from dragoman.cli import options as o
from dragoman.errors import InputError

if TYPE_CHECKING:
    from dragoman import Translation, Translator

# Lines are sorted by length within blocks of this many, so memory does not grow with the input.
_BLOCK_LINES = 2000

log = logging.getLogger(__name__)


class Format(enum.StrEnum):
    TEXT = "text"
    JSONL = "jsonl"


def translate(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A model or run folder.", show_default=False)
    ],
    file: Annotated[
        str, typer.Argument(metavar="[FILE]", help="Default: standard input.", show_default=False)
    ] = "-",
    output: Annotated[Path | None, o.option("Default: standard output.", "FILE", "--output", "-o")] = None,
    output_format: Annotated[Format | None, o.option("JSON Lines add scores.", None, "--format")] = None,
    beam: o.Beam = None,
    n_best: o.NBest = None,
    length_penalty: o.LengthPenalty = None,
    max_length: o.MaxLength = None,
    temperature: o.Temperature = None,
    ensemble: o.Ensemble = None,
    batch_size: o.BatchSize = None,
    source_lang: o.SourceLang = None,
    target_lang: o.TargetLang = None,
    encoding: o.Encoding = None,
    device: o.Device = None,
    threads: o.Threads = None,
) -> None:
    """Translate text: one line out for each line in."""
    if n_best is not None and output_format is Format.TEXT:
        raise InputError("--n-best writes JSON Lines, so it cannot go with --format text")
    if os.path.isfile(file):  # noqa: PTH113
        # A bad byte on the last line should not cost the work on all the others.
        deque(input_lines(file, encoding), maxlen=0)
    lines = input_lines(file, encoding)
    translator, search = load_with_search(
        model, ensemble, device, threads, beam=beam, n_best=n_best, length_penalty=length_penalty,
        max_length=max_length, temperature=temperature, batch_size=batch_size,
    )  # fmt: skip
    translator._model.check_direction(source_lang, target_lang)
    line_by_line = batch_size == 1 or (file == "-" and sys.stdin.isatty())
    with _writing(output) as sink:
        for translation in translate_lines(translator, lines, search, 1 if line_by_line else _BLOCK_LINES):
            as_json = n_best is not None or output_format is Format.JSONL
            sink.write((_json_line(translation) if as_json else translation.text).encode() + b"\n")
            sink.flush()


def input_lines(file: str, encoding: str | None) -> Iterator[str]:
    from dragoman.data.lines import read_lines

    return (
        read_lines(sys.stdin.buffer, encoding, "standard input")
        if file == "-"
        else read_lines(file, encoding)
    )


def load_with_search(
    model: Path, ensemble: list[Path] | None, device: str | None, threads: int | None, **search: Any
) -> "tuple[Translator, dict[str, Any]]":
    """The model, and the arguments for its `translate`, which are checked at once."""
    translator = dragoman.load(model, device=device, threads=threads)
    search["ensemble"] = [dragoman.load(member, device=device) for member in ensemble or []]
    translator.translate([], **search)
    return translator, search


def translate_lines(
    translator: "Translator", lines: Iterable[str], search: dict[str, Any], block_lines: int = _BLOCK_LINES
) -> "Iterator[Translation]":
    lines, count, cut = iter(lines), 0, []
    while block := list(islice(lines, block_lines)):
        for translation in translator.translate(block, **search):
            count += 1
            if translation.truncated:
                cut.append(count)
            yield translation
    if cut:
        log.warning(
            "The length limit cut %d of %d translations, first on line %d; see --max-length.",
            len(cut),
            count,
            cut[0],
        )


def _json_line(translation: "Translation") -> str:
    def fields(each: "Translation") -> dict[str, Any]:
        return {"text": each.text, "score": each.score, "truncated": each.truncated}

    alternatives = (
        {"alternatives": list(map(fields, translation.alternatives))} if translation.alternatives else {}
    )
    return json.dumps(fields(translation) | alternatives, ensure_ascii=False)


@contextmanager
def _writing(output: Path | None) -> Iterator[BinaryIO]:
    """A file is replaced only once the whole result is there, so it may even be the input."""
    from dragoman.storage import replacing

    if output is None or str(output) == "-":
        yield sys.stdout.buffer
        return
    try:
        is_stream = str(output).startswith(("/dev/std", "/dev/fd/")) or (
            output.exists() and not output.is_file()
        )
        with output.open("wb") if is_stream else replacing(output.resolve()) as sink:
            yield sink
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", output) from None
