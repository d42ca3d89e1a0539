"""`dragoman evaluate`."""

import json
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer

from dragoman.cli import options as o
from dragoman.cli.models import load_for, load_with_search
from dragoman.cli.output import refuse_overwriting, write, writing
from dragoman.cli.transcribe import EXIT_SOME_UNREAD, listed_utterances, transcribe_utterances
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


def evaluate(
    model: Annotated[
        Path | None, typer.Argument(metavar="[MODEL]", help="A model or run folder.", show_default=False)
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
        outputs = _from_files(hypotheses, references, by_line, encoding, target_lang)
    elif model:
        loaded, search = load_with_search(
            "speech" if audio else "translation", model, ensemble, lm, device, threads, beam=beam,
            length_penalty=length_penalty, max_length=max_length, temperature=temperature,
            lm_weight=lm_weight, batch_size=batch_size,
        )  # fmt: skip
        loaded._model.check_direction(source_lang, target_lang)
        if audio:
            outputs = _transcribed(loaded, search | {"ctc_weight": ctc_weight}, audio, encoding)
        else:
            languages = (source_lang or loaded.source_lang, target_lang or loaded.target_lang)
            outputs = _translated(
                loaded, search, (source or [], target or [], pairs or []), languages, encoding
            )

    scores = scoring.scores(outputs.hypotheses, outputs.references, outputs.usual_metrics, outputs.language)
    print(json.dumps(scores) if as_json else describe(scores))
    if errors:
        with writing(errors) as sink:
            write(sink, scoring.error_report(outputs.ids, outputs.hypotheses, outputs.references))
    if outputs.unread or outputs.rows_dropped:
        raise typer.Exit(EXIT_SOME_UNREAD)


def _from_files(
    hypotheses: str, references: list[str], by_line: bool, encoding: str | None, language: str | None
) -> _Outputs:
    from dragoman.data.languages import language_of_file
    from dragoman.data.transcripts import matched_transcripts
    from dragoman.metrics.scoring import METRICS

    if len(references) > 1:
        raise InputError("--references takes one file; for several references, use sacreBLEU itself")
    matched = matched_transcripts(hypotheses, references[0], encoding, False if by_line else None)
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
    search: dict[str, Any],
    files: tuple[list[str], list[str], list[str]],
    languages: tuple[str | None, str | None],
    encoding: str | None,
) -> _Outputs:
    from dragoman.data.pairs import ParallelText

    text = ParallelText(
        *files, encoding=encoding, keep_empty=True, source_lang=languages[0], target_lang=languages[1]
    )
    test = list(text)
    text.problems.warn()
    hypotheses = [each.text for each in translate_lines(translator, (pair.source for pair in test), search)]
    references = [translator._model.tokenizers.plain_reference(pair.target) for pair in test]
    return _Outputs(
        [str(pair.line) for pair in test], hypotheses, references, ("bleu", "chrf"), text.target_lang
    )


def _transcribed(recognizer: Any, search: dict[str, Any], audio: list[str], encoding: str | None) -> _Outputs:
    utterances, rows_dropped = listed_utterances(audio, encoding, need_text=True)
    ids, references = [each.id for each in utterances], [each.text or "" for each in utterances]
    outputs = _Outputs(ids, [], references, ("wer", "cer"), recognizer._model.config.target_lang)
    outputs.rows_dropped = rows_dropped
    outputs.hypotheses += (
        each.text for each in transcribe_utterances(recognizer, utterances, search, outputs.unread)
    )
    return outputs


def _perplexity(model: Any, files: list[str], encoding: str | None) -> dict[str, Any]:
    from dragoman.tasks.text.corpus import plain_text

    return {"perplexity": model.perplexity(line.target for line in plain_text(files, encoding))}
