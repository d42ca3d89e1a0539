"""`dragoman evaluate`."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer

from dragoman.cli import curves
from dragoman.cli import options as o
from dragoman.cli.models import load_for, load_with_search
from dragoman.cli.output import refuse_overwriting, write, writing
from dragoman.cli.transcribe import EXIT_SOME_UNREAD, listed_utterances, transcribe_inputs
from dragoman.cli.translate import translate_lines
from dragoman.errors import InputError

_USAGE = (
    "give a MODEL with one kind of data (--source and --target, --pairs, --audio or --text), "
    "or else --hypotheses and --references"
)

log = logging.getLogger(__name__)


@dataclass
class _Outputs:
    ids: list[str]
    hypotheses: list[str]
    references: list[str]
    usual_metrics: tuple[str, ...]
    language: str | None = None
    unread: list[str] = field(default_factory=list)
    rows_dropped: int = 0
    # For each output: its delays, and the length of its source.
    delays: list[tuple[Sequence[float], float]] = field(default_factory=list)


def evaluate(
    model: Annotated[
        Path | None,
        typer.Argument(
            metavar="[MODEL]", help="A model or run folder, or a Hugging Face id.", show_default=False
        ),
    ] = None,
    source: o.Source = None,
    target: o.Target = None,
    pairs: o.Pairs = None,
    audio: o.Audio = None,
    text: o.Text = None,
    hypotheses: Annotated[str | None, o.option("Score this output instead of a model's.", "FILE")] = None,
    references: Annotated[list[str] | None, o.option("What it should be, by line or by id.", "FILE")] = None,
    by_line: Annotated[bool, o.option("Never match those two by id.", None, "--by-line")] = False,
    source_lang: o.SourceLang = None,
    target_lang: o.TargetLang = None,
    encoding: o.Encoding = None,
    metric: Annotated[list[str] | None, o.option("bleu, chrf, wer or cer. Can be repeated.", "NAME")] = None,
    bleu_tokenizer: Annotated[str | None, o.option("sacreBLEU's. Default: by language.", "NAME")] = None,
    normalize: Annotated[bool, o.option("Fold case and punctuation first.", None, "--normalize")] = False,
    errors: Annotated[Path | None, o.option("Write the aligned errors here.", "FILE")] = None,
    as_json: Annotated[bool, o.option("Print one JSON object.", None, "--json")] = False,
    wait_k: Annotated[str | None, o.option("Translate live at each k, such as 1,3,5.", "K,...")] = None,
    chunk_ms: Annotated[str | None, o.option("Transcribe live at each chunk size.", "N,...")] = None,
    plot: Annotated[Path | None, o.option("Draw quality against latency: PNG, SVG or PDF.", "FILE")] = None,
    beam: o.Beam = None,
    ctc_weight: o.CtcWeight = None,
    length_penalty: o.LengthPenalty = None,
    max_length: o.MaxLength = None,
    temperature: o.Temperature = None,
    ensemble: o.Ensemble = None,
    lm: o.Lm = None,
    lm_weight: o.LmWeight = None,
    batch_size: o.BatchSize = None,
    device: o.Device = None,
    threads: o.Threads = None,
) -> None:
    """Score a model on test data, or a file of output against references."""
    from dragoman.metrics.scoring import Scoring, describe

    scoring = Scoring(metric or (), bleu_tokenizer, normalize)
    kinds = sum(map(bool, (source or target or pairs, audio, text, hypotheses or references)))
    if kinds != 1 or bool(hypotheses) != bool(references) or bool(model) == bool(hypotheses):
        raise InputError(_USAGE)
    if ctc_weight is not None and not audio:
        raise InputError("--ctc-weight is for speech recognition")
    if wait_k is not None and not (source or pairs):
        raise InputError("--wait-k is for a translation model, with --source and --target or --pairs")
    if chunk_ms is not None and not audio:
        raise InputError("--chunk-ms is for speech recognition")
    knob = "chunk_ms" if audio else "wait_k"
    latencies = curves.parse_latencies(knob, chunk_ms if audio else wait_k)
    if plot:
        curves.check_plot(plot, latencies)
    if errors and len(latencies) > 1:
        raise InputError("--errors takes one latency at a time")
    given = (source, target, pairs, audio, references, [hypotheses] if hypotheses else [])
    refuse_overwriting(errors, (name for names in given for name in names or []))
    if model and text:
        if metric or errors:
            raise InputError(
                "a language model is scored by its perplexity, so --metric and --errors do not apply"
            )
        scores = _perplexity(load_for("language", model, device, threads), text, encoding)
        print(json.dumps(scores) if as_json else describe(scores))
        return

    if hypotheses and references:
        results = [_from_files(hypotheses, references, by_line, encoding, target_lang)]
    elif model:
        loaded, search = load_with_search(
            "speech" if audio else "translation", model, ensemble, lm, device, threads, beam=beam,
            length_penalty=length_penalty, max_length=max_length, temperature=temperature,
            lm_weight=lm_weight, batch_size=batch_size,
        )  # fmt: skip
        search |= {"source_lang": source_lang, "target_lang": target_lang}
        searches = [search | {knob: latency} for latency in latencies]
        if audio:
            results = _transcribed(
                loaded, [each | {"ctc_weight": ctc_weight} for each in searches], audio, encoding
            )
        else:
            languages = (source_lang or loaded.source_lang, target_lang or loaded.target_lang)
            results = _translated(
                loaded, searches, (source or [], target or [], pairs or []), languages, encoding
            )

    rows = [
        scoring.scores(each.hypotheses, each.references, each.usual_metrics, each.language)
        | ({knob: latency} | _latency(each) if latency else {})
        for each, latency in zip(results, latencies, strict=True)
    ]
    if as_json:
        print(json.dumps(rows if len(rows) > 1 else rows[0]))
    else:
        print(curves.table(rows) if len(rows) > 1 else describe(rows[0]))
    if plot:
        with writing(plot) as sink:
            sink.write(curves.picture(rows, plot.suffix[1:].lower()))
    outputs = results[0]
    if errors:
        with writing(errors) as sink:
            write(sink, scoring.error_report(outputs.ids, outputs.hypotheses, outputs.references))
    if outputs.unread or outputs.rows_dropped:
        raise typer.Exit(EXIT_SOME_UNREAD)


def _latency(outputs: _Outputs) -> dict[str, float]:
    from dragoman.metrics.latency import Timing, latency
    from dragoman.text.units import has_unspaced_script, split_units

    def length(reference: str) -> int:
        # As in SimulEval, a no-break space does not part words.
        return len(split_units(reference) if has_unspaced_script(reference) else reference.split(" "))

    return latency(
        Timing(*delays, length(reference))
        for delays, reference in zip(outputs.delays, outputs.references, strict=True)
    )


def _from_files(
    hypotheses: str, references: list[str], by_line: bool, encoding: str | None, language: str | None
) -> _Outputs:
    from dragoman.corpora.transcripts import matched_transcripts
    from dragoman.metrics.scoring import METRICS
    from dragoman.text.languages import language_of_file

    if len(references) > 1:
        raise InputError("--references takes one file; for several references, use sacreBLEU itself")
    matched = matched_transcripts(hypotheses, references[0], encoding, by_line=by_line)
    if missing := matched.missing:
        log.warning(
            "%s has nothing for %d of the ids, such as %s; they count as empty.",
            hypotheses,
            len(missing),
            missing[0],
        )
    language = language or language_of_file(references[0]) or language_of_file(hypotheses)
    # The files do not say which task they come from.
    return _Outputs(matched.ids, matched.hypotheses, matched.references, METRICS, language)


def _translated(
    translator: Any,
    searches: list[dict[str, Any]],
    files: tuple[list[str], list[str], list[str]],
    languages: tuple[str | None, str | None],
    encoding: str | None,
) -> list[_Outputs]:
    from dragoman.corpora.text.pairs import ParallelText
    from dragoman.text.units import split_units

    text = ParallelText(
        *files, encoding=encoding, keep_empty=True, source_lang=languages[0], target_lang=languages[1]
    )
    test = list(text)
    text.problems.warn()
    tokenizers, sources = translator._model.tokenizers, [pair.source for pair in test]
    ids, references = (
        [str(pair.line) for pair in test],
        [tokenizers.plain_reference(pair.target) for pair in test],
    )
    # The files may name the languages that a multilingual model needs.
    found, results = {"source_lang": text.source_lang, "target_lang": text.target_lang}, []
    for search in (each | found for each in searches):
        outputs = _Outputs(ids, [], references, ("bleu", "chrf"), text.target_lang)
        for source, each in zip(sources, translate_lines(translator, sources, search), strict=True):
            outputs.hypotheses.append(each.text)
            outputs.delays.append((each.delays, len(split_units(source, tokenizers.source.takes_raw_text))))
        results.append(outputs)
    return results


def _transcribed(
    recognizer: Any, searches: list[dict[str, Any]], audio: list[str], encoding: str | None
) -> list[_Outputs]:
    utterances, rows_dropped = listed_utterances(audio, encoding, need_text=True)
    ids, references = [each.id for each in utterances], [each.text or "" for each in utterances]
    inputs, language = (
        [(each.id, each.clip) for each in utterances],
        searches[0]["target_lang"] or recognizer._model.config.target_lang,
    )
    results = []
    for search in searches:
        outputs = _Outputs(ids, [], references, ("wer", "cer"), language, rows_dropped=rows_dropped)
        for each in transcribe_inputs(recognizer, inputs, search, outputs.unread):
            outputs.hypotheses.append(each.text)
            outputs.delays.append((each.delays, 1000 * each.seconds))
        results.append(outputs)
    return results


def _perplexity(model: Any, files: list[str], encoding: str | None) -> dict[str, Any]:
    from dragoman.corpora.text.corpus import plain_text

    return {"perplexity": model.perplexity(line.target for line in plain_text(files, encoding))}
