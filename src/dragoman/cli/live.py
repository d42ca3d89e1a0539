"""The live side of `dragoman transcribe`: audio from a pipe, and speech that is translated as it is heard."""

from __future__ import annotations

import json
import logging
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

from dragoman.config.options import SearchOptions
from dragoman.errors import InputError

if TYPE_CHECKING:
    from dragoman import Recognizer, SpeechStream, TextStream, TranslatedSpeechStream, Update, Word
    from dragoman.audio.decoding import Clip, Samples

    Stream = SpeechStream | TranslatedSpeechStream

log = logging.getLogger(__name__)


def piped_audio(raw_rate: int | None, rate: int) -> Iterator[Samples]:
    from dragoman.audio.decoding import piped_blocks

    if sys.stdin.isatty():
        raise InputError(
            "- reads audio from a pipe, as in: arecord -f S16_LE -r 16000 | dragoman transcribe MODEL -"
        )
    return _until_interrupted(piped_blocks(sys.stdin.buffer, raw_rate, rate))  # type: ignore[arg-type]


def _until_interrupted(blocks: Iterator[Samples]) -> Iterator[Samples]:
    """Ctrl-C is how a recording ends: it stops the recorder, and we finish what it sent."""
    if threading.current_thread() is not threading.main_thread():
        yield from blocks
        return
    before = signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, signal.default_int_handler))
    try:
        yield from blocks
    finally:
        signal.signal(signal.SIGINT, before)


def starter(
    recognizer: Recognizer,
    search: SearchOptions,
    chunk_ms: int | None,
    translating: Callable[[], TextStream] | None,
    *,
    keep_up: bool,
) -> Callable[[], Stream]:
    """Makes streams for audio at the model's rate."""
    from dragoman.inference.speech.stream import USUAL_CHUNK_MS

    search = search.copy()
    search.pop("batch_size", None)
    chunk_ms = USUAL_CHUNK_MS if chunk_ms is None else chunk_ms

    def start() -> Stream:
        speech = recognizer.stream(chunk_ms, recognizer.sample_rate, keep_up=keep_up, **search)
        return speech.into(translating()) if translating else speech

    # Bad settings should not wait for the first sound.
    start()
    return start


def updates(stream: Stream, blocks: Iterable[Samples]) -> Iterator[Update]:
    told = 0
    for block in chain(blocks, [None]):
        yield from stream.updates(block)
        for warning in (warnings := stream.warnings)[told:]:
            log.warning(f"{warning.kind}: {warning.text}")
        told = len(warnings)
    if stream.truncated:
        log.warning("The length limit cut some of the output; see --max-length.")


def running_text(updates: Iterable[Update], output_format: str, *, shown: bool) -> Iterator[str]:
    """A line for each utterance, written as it grows; or a JSON object for each change."""
    text, transcript, tentative, words, lines = "", "", "", list["Word"](), 0
    on_terminal = shown and sys.stdout.isatty()
    for update in updates:
        added = update.committed if text else update.committed.lstrip()
        text += added
        transcript += update.heard.committed if update.heard else ""
        words += update.words or (update.heard or update).words
        ended = update.ended and bool(text or not lines)
        if not (added or ended or update.tentative != tentative):
            continue
        tentative = update.tentative if text else update.tentative.lstrip()
        if output_format == "jsonl":
            fields = {"id": "-", "text": text, "committed": added, "tentative": tentative, "ended": ended}
            yield _json(fields, transcript if update.heard else None, words)
        elif on_terminal:
            yield f"\x1b[K{added}" + ("\n" if ended else _greyed(tentative, text))
        else:
            yield added + "\n" * ended
        tentative = update.tentative
        if ended:
            text, transcript, words, lines = "", "", [], lines + 1


def translated_lines(
    start: Callable[[], Stream],
    clips: Iterable[tuple[str, Clip]],
    rate: int,
    output_format: str,
    unread: list[str],
) -> Iterator[str]:
    """A line for each recording."""
    from dragoman.audio.decoding import audio_blocks

    for name, clip in clips:
        found, failure, stream = [], {}, start()
        try:
            found = list(updates(stream, audio_blocks(clip, rate)))
        except InputError as error:
            log.warning("%s", error)
            unread.append(name)
            failure = {"error": str(error)}
        text, heard = "".join(each.committed for each in found), [each.heard for each in found if each.heard]
        if output_format == "jsonl":
            transcript = "".join(each.committed for each in heard)
            words = [word.later(clip.start) for each in heard for word in each.words]
            warnings = list(map(vars, stream.warnings))
            yield _json({"id": name, "text": text, "warnings": warnings, **failure}, transcript, words)
        else:
            yield text + "\n"


def _json(fields: dict[str, object], transcript: str | None, words: list[Word]) -> str:
    fields |= {} if transcript is None else {"transcript": transcript.strip()}
    return json.dumps(fields | {"words": [each.fields() for each in words]}, ensure_ascii=False) + "\n"


def _greyed(tentative: str, line: str) -> str:
    """As much as fits on the row, with the cursor moved back so that the next update overwrites it."""
    from rich.cells import cell_len, set_cell_size

    columns = shutil.get_terminal_size().columns
    width = min(cell_len(tentative), columns - 1 - cell_len(line) % columns)
    return f"\x1b[2m{set_cell_size(tentative, width)}\x1b[0m\x1b[{width}D" if width > 0 else ""
