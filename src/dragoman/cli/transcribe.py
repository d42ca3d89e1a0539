"""`dragoman transcribe`."""

import enum
import logging
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dragoman.cli import live
from dragoman.cli import options as o
from dragoman.cli.models import load_for, load_with_search
from dragoman.cli.output import json_line, refuse_overwriting, write, writing
from dragoman.errors import InputError

if TYPE_CHECKING:
    from dragoman import Recognizer, Transcript, Word
    from dragoman.corpora.speech.utterance import Utterance

EXIT_SOME_UNREAD = 4

log = logging.getLogger(__name__)


class Format(enum.StrEnum):
    TEXT = "text"
    JSONL = "jsonl"
    SRT = "srt"
    VTT = "vtt"


def transcribe(
    model: o.Model,
    audio: Annotated[
        list[str],
        typer.Argument(
            metavar="AUDIO_OR_MANIFEST...",
            help="Files, globs or folders; - for standard input.",
            show_default=False,
        ),
    ],
    output: o.Output = None,
    output_format: Annotated[
        Format | None, o.option("Default: by the suffix of --output, or else text.", None, "--format")
    ] = None,
    chunk_ms: o.ChunkMs = None,
    sample_rate: Annotated[int | None, o.option("Of raw 16-bit input. Default: 16000.", "HZ")] = None,
    translator: Annotated[Path | None, o.option("Translate the words live with this model.", "MODEL")] = None,
    wait_k: o.WaitK = None,
    beam: o.Beam = None,
    n_best: o.NBest = None,
    ctc_weight: o.CtcWeight = None,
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
    """Transcribe recordings of any length: one line for each, or subtitles."""
    suffix = output.suffix[1:].lower() if output else ""
    chosen = output_format or (
        Format.JSONL if n_best else Format.__members__.get(suffix.upper(), Format.TEXT)
    )
    if n_best is not None and chosen is not Format.JSONL:
        raise InputError(f"--n-best writes JSON Lines, so it cannot go with --format {chosen}")
    piped, subtitles = audio == ["-"], chosen in (Format.SRT, Format.VTT)
    if "-" in audio and not piped:
        raise InputError("- stands for standard input, which cannot go with other inputs")
    if sample_rate is not None and not piped:
        raise InputError("--sample-rate is for raw audio on standard input; a file says its own")
    if wait_k is not None and not translator:
        raise InputError("--wait-k needs a translation model; give one with --translator")
    if translator and (subtitles or n_best):
        raise InputError("--translator writes text or JSON Lines, with no subtitles or --n-best")
    utterances, rows_dropped = ([], 0) if piped else listed_utterances(audio, encoding, need_text=False)
    if subtitles and len(files := {each.clip.path for each in utterances}) > 1:
        raise InputError(f"subtitles are for one recording, but there are {len(files):,}; give one at a time")
    refuse_overwriting(output, (name for each in utterances for name in (each.clip.path, each.file)))
    recognizer, search = load_with_search(
        "speech", model, ensemble, lm, device, threads, beam=beam, n_best=n_best, ctc_weight=ctc_weight,
        length_penalty=length_penalty, max_length=max_length, temperature=temperature, lm_weight=lm_weight,
        batch_size=batch_size,
    )  # fmt: skip
    search |= {"source_lang": source_lang, "target_lang": None if translator else target_lang}
    config, unread = recognizer._model.with_languages(source_lang, search["target_lang"]).config, list[str]()
    spaced = config.spaces_between_words
    inputs: list[tuple[str, Any]] = [(each.id, each.clip) for each in utterances]
    if piped:
        inputs = [("-", live.piped_audio(sample_rate, config.features.sample_rate))]
    translating = None
    if translator:
        languages = {"source_lang": config.target_lang or config.source_lang, "target_lang": target_lang}
        translating = partial(load_for("translation", translator, device).stream, wait_k, **languages)
    if translating or (piped and not n_best and (chunk_ms is not None or config.streaming.enabled)):
        start = live.starter(recognizer, search, chunk_ms, translating)
        if not piped:
            texts = live.translated_lines(start, inputs, config.features.sample_rate, chosen, unread)
        elif subtitles:
            words = (word for update in live.updates(start(), inputs[0][1]) for word in update.words)
            texts = _subtitles(words, spaced, chosen)
        else:
            texts = live.running_text(live.updates(start(), inputs[0][1]), chosen, shown=not output)
    else:
        results = transcribe_inputs(recognizer, inputs, search | {"chunk_ms": chunk_ms}, unread)
        texts = _subtitles(_words(results), spaced, chosen) if subtitles else _lines(results, chosen)
    with writing(output, live=piped) as sink:
        for text in texts:
            write(sink, text)
    if unread or rows_dropped:
        raise typer.Exit(EXIT_SOME_UNREAD)


def listed_utterances(
    inputs: list[str], encoding: str | None, *, need_text: bool
) -> "tuple[list[Utterance], int]":
    """The utterances, and the number of rows that were named as unusable."""
    from dragoman.corpora.problems import Problems
    from dragoman.corpora.speech.manifests import read_utterances

    problems = Problems()
    utterances = read_utterances(inputs, need_text=need_text, encoding=encoding, problems=problems)
    problems.warn()
    return utterances, problems.dropped


def transcribe_inputs(
    recognizer: "Recognizer", inputs: Iterable[tuple[str, Any]], settings: dict[str, Any], unread: list[str]
) -> "Iterator[Transcript]":
    """Names each input that cannot be read, and adds its id to `unread`."""
    from dragoman.inference.search import Search
    from dragoman.inference.speech.transcribing import transcripts

    settings = {"n_best": None} | settings
    chunk_ms, several = settings.pop("chunk_ms"), bool(settings["n_best"])
    search = Search.checked(recognizer._model, **settings)
    for transcript in transcripts(search, inputs, alternatives=several, keep_going=True, chunk_ms=chunk_ms):
        if transcript.error:
            log.warning("%s", transcript.error)
            unread.append(transcript.id)
        if transcript.truncated:
            log.warning("The length limit cut the transcript of %s; see --max-length.", transcript.id)
        yield transcript


def _lines(results: "Iterable[Transcript]", chosen: Format) -> Iterator[str]:
    for each in results:
        if chosen is Format.TEXT:
            yield each.text + "\n"
        else:
            error = {"error": each.error} if each.error else {}
            yield json_line(each, id=each.id, text=each.text, words=list(map(asdict, each.words)), **error)


def _words(results: "Iterable[Transcript]") -> "list[Word]":
    # A manifest may list the segments of its recording in any order.
    return sorted((word for each in results for word in each.words), key=lambda word: word.start)


def _subtitles(words: "Iterable[Word]", spaced: bool, chosen: Format) -> Iterator[str]:
    from dragoman.documents.subtitles import srt, vtt

    return (srt if chosen is Format.SRT else vtt)(words, spaced)
