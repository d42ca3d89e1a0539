"""`dragoman transcribe`."""

import enum
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

import dragoman
from dragoman.cli import live
from dragoman.cli import options as o
from dragoman.config.options import SearchOptions, TranscribeOptions, part_of
from dragoman.documents.subtitles import Piece, pieces_of, srt, vtt
from dragoman.errors import InputError
from dragoman.output import format_of, refuse_overwriting, writing

if TYPE_CHECKING:
    from dragoman import Transcript
    from dragoman.inference.speech.recognizer import Sound


class Format(enum.StrEnum):
    TEXT = "text"
    JSONL = "jsonl"
    SRT = "srt"
    VTT = "vtt"


@o.flags(TranscribeOptions, "translation")
def transcribe(
    model: o.Model,
    audio: Annotated[
        list[str], o.argument("Files, globs or folders; - for standard input.", "AUDIO_OR_MANIFEST...")
    ],
    output: o.Output = None,
    output_format: Annotated[
        Format | None, o.option("Default: by the suffix of --output, or else text.", None, "--format")
    ] = None,
    chunk_ms: Annotated[int | None, o.option("Transcribe live, in chunks of N milliseconds.", "N")] = None,
    sample_rate: Annotated[int | None, o.option("Of raw 16-bit input. Default: 16000.", "HZ")] = None,
    translator: Annotated[str | None, o.option("Translate the words live with this model.", "MODEL")] = None,
    wait_k: o.WaitK = None,
    device: o.Device = None,
    threads: o.Threads = None,
    **options: Any,
) -> None:
    """Transcribe recordings of any length: one line for each, or subtitles."""
    n_best, track, piped = options["n_best"], options["track"], audio == ["-"]
    refuse_overwriting(output, audio)
    advice = f"choose another name, or give --format; it takes {', '.join(Format)}"
    chosen = output_format or Format(Format.JSONL if n_best else format_of(output, list(Format), advice))
    subtitles = chosen in (Format.SRT, Format.VTT)
    if n_best is not None and chosen is not Format.JSONL:
        raise InputError(f"--n-best writes JSON Lines, so it cannot go with --format {chosen}")
    if "-" in audio and not piped:
        raise InputError("- stands for standard input, which cannot go with other inputs")
    if sample_rate is not None and not piped:
        raise InputError("--sample-rate is for raw audio on standard input; a file says its own")
    if track is not None and piped:
        raise InputError("--track is for files, not for standard input")
    if wait_k is not None and not translator:
        raise InputError("--wait-k needs a translation model; give one with --translator")
    if translator and (subtitles or n_best):
        raise InputError("--translator writes text or JSON Lines, with no subtitles or --n-best")
    from dragoman.config.settings import data_config
    from dragoman.inference.backend import model_of
    from dragoman.inference.speech.recognizer import listed_utterances, transcribe_inputs

    utterances, rows_dropped = (
        ([], 0) if piped else listed_utterances(audio, data_config(options), need_text=False, track=track)
    )
    if subtitles and len(files := {each.clip.path for each in utterances}) > 1:
        raise InputError(f"subtitles are for one recording, but there are {len(files):,}; give one at a time")
    refuse_overwriting(output, (name for each in utterances for name in (each.clip.path, each.file)))

    recognizer = dragoman.load(model, task="speech", device=device, threads=threads)
    search = part_of(o.with_models(options, "speech", device), SearchOptions)
    search["target_lang"] = None if translator else options["target_lang"]
    config = model_of(recognizer).with_languages(options["source_lang"], search["target_lang"]).config
    translating, unread = None, list[str]()
    if translator:
        translating = partial(
            dragoman.load(translator, task="translation", device=device).stream,
            wait_k,
            source_lang=config.target_lang or config.source_lang,
            target_lang=options["target_lang"],
        )
    clips = [(each.id, each.clip) for each in utterances]
    if piped and (translating or (not n_best and (chunk_ms is not None or config.streaming.enabled))):
        blocks = live.piped_audio(sample_rate, recognizer.sample_rate)
        updates = live.updates(live.starter(recognizer, search, chunk_ms, translating)(), blocks)
        if subtitles:
            pieces = (piece for each in updates for piece in pieces_of(each.committed, each.words))
            texts = _subtitles(pieces, chosen)
        else:
            texts = live.running_text(updates, chosen, shown=not output)
    elif translating:
        start = live.starter(recognizer, search, chunk_ms, translating)
        texts = live.translated_lines(start, clips, recognizer.sample_rate, chosen, unread)
    else:
        inputs: Iterable[tuple[str, Sound]] = (
            [("-", live.piped_audio(sample_rate, recognizer.sample_rate))] if piped else clips
        )
        results = _noting(transcribe_inputs(recognizer, inputs, search, chunk_ms, not piped), unread)
        texts = _subtitles(_pieces(results), chosen) if subtitles else _lines(results, chosen)
    with writing(output, live=piped) as write:
        for text in texts:
            write(text)
    if unread or rows_dropped:
        raise typer.Exit(o.EXIT_SOME_UNREAD)


def _noting(results: "Iterable[Transcript]", unread: list[str]) -> "Iterator[Transcript]":
    for each in results:
        unread += [each.id] if each.error else []
        yield each


def _lines(results: "Iterable[Transcript]", chosen: Format) -> Iterator[str]:
    for each in results:
        if chosen is Format.TEXT:
            yield each.text + "\n"
        else:
            error = {"error": each.error} if each.error else {}
            yield o.json_line(each, id=each.id, text=each.text, words=list(map(asdict, each.words)), **error)


def _pieces(results: "Iterable[Transcript]") -> list[Piece]:
    pieces = (piece for each in results for piece in pieces_of(" " + each.text, each.words))
    # A manifest may list the segments of its recording in any order.
    return sorted(pieces, key=lambda piece: piece.start)


def _subtitles(pieces: Iterable[Piece], chosen: Format) -> Iterator[str]:
    return (srt if chosen is Format.SRT else vtt)(pieces)
