"""`dragoman translate`."""

import enum
import logging
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dragoman.cli import options as o
from dragoman.cli.models import load_with_search
from dragoman.cli.output import json_line, write, writing
from dragoman.errors import InputError

if TYPE_CHECKING:
    from dragoman import TextStream, Translation, Translator

# Lines are sorted by length within blocks of this many, so memory does not grow with the input.
_BLOCK_LINES = 2000

log = logging.getLogger(__name__)


class Format(enum.StrEnum):
    TEXT = "text"
    JSONL = "jsonl"


def translate(
    model: o.Model,
    file: Annotated[
        str, typer.Argument(metavar="[FILE]", help="Default: standard input.", show_default=False)
    ] = "-",
    output: o.Output = None,
    output_format: Annotated[Format | None, o.option("JSON Lines add scores.", None, "--format")] = None,
    wait_k: o.WaitK = None,
    stream: Annotated[
        bool, o.option("Each line is the sentence so far; write what it adds.", None, "--stream")
    ] = False,
    beam: o.Beam = None,
    n_best: o.NBest = None,
    length_penalty: o.LengthPenalty = None,
    max_length: o.MaxLength = None,
    temperature: o.Temperature = None,
    ensemble: o.Ensemble = None,
    lm: o.Lm = None,
    lm_weight: o.LmWeight = None,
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
    if stream and (n_best is not None or output_format is Format.JSONL):
        raise InputError("--stream writes plain text, so it cannot go with --n-best or --format jsonl")
    if os.path.isfile(file):  # noqa: PTH113
        # A bad byte on the last line should not cost the work on all the others.
        deque(input_lines(file, encoding), maxlen=0)
    lines = input_lines(file, encoding)
    translator, search = load_with_search(
        "translation", model, ensemble, lm, device, threads, beam=beam, n_best=n_best,
        length_penalty=length_penalty, max_length=max_length, temperature=temperature, lm_weight=lm_weight,
        batch_size=batch_size,
    )  # fmt: skip
    search |= {"source_lang": source_lang, "target_lang": target_lang, "wait_k": wait_k}
    if stream:
        del search["n_best"], search["batch_size"]
        with writing(output, live=file == "-") as sink:
            for text in _stream_file(partial(translator.stream, tentative=False, **search), lines):
                write(sink, text)
        return
    line_by_line = batch_size == 1 or (file == "-" and sys.stdin.isatty())
    with writing(output) as sink:
        for translation in translate_lines(translator, lines, search, 1 if line_by_line else _BLOCK_LINES):
            as_json = n_best is not None or output_format is Format.JSONL
            write(sink, json_line(translation) if as_json else translation.text + "\n")


def _stream_file(start: "Callable[[], TextStream]", lines: Iterable[str]) -> Iterator[str]:
    """A line's text is written at once, but only the next line shows whether it gets the sentence's rest."""
    from dragoman.text.units import growths

    def rest() -> str:
        committed = stream.finish().committed
        if stream.truncated:
            log.warning("The length limit cut a translation; see --max-length.")
        return committed

    stream, ending = start(), ""
    try:
        for begins, text in growths(lines):
            if begins:
                yield rest()
                stream = start()
            yield ending + stream.push(text).committed
            # A blank line has no rest to wait for.
            ending = "" if begins and not text else "\n"
            yield "" if ending else "\n"
    except InputError:
        yield rest() + ending
        raise
    yield rest() + ending


def input_lines(file: str, encoding: str | None) -> Iterator[str]:
    from dragoman.text.lines import read_lines

    return (
        read_lines(sys.stdin.buffer, encoding, "standard input")
        if file == "-"
        else read_lines(file, encoding)
    )


def translate_lines(
    translator: "Translator", lines: Iterable[str], search: dict[str, Any], block_lines: int = _BLOCK_LINES
) -> "Iterator[Translation]":
    # Bad settings should not wait for the first line.
    translator.translate([], **search)
    lines, count, cut = iter(lines), 0, []
    # Our own subwords can spell anything.
    tokenizer = translator._model.tokenizers.source if translator._model.config.pretrained else None
    while block := list(islice(lines, block_lines)):
        for number, tokens in enumerate(tokenizer.encode(block) if tokenizer else [], count + 1):
            if tokenizer and tokenizer.unk_id in tokens:
                log.warning(
                    "The model does not know some characters, first on line %d; they are lost.", number
                )
                tokenizer = None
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
