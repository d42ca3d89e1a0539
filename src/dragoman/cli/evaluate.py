"""`dragoman evaluate`."""

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from dragoman.cli import options as o
from dragoman.cli.translate import input_lines, load_with_search, translate_lines
from dragoman.errors import InputError

_LABELS = {"bleu": "BLEU", "chrf": "chrF"}

log = logging.getLogger(__name__)


def evaluate(
    model: Annotated[
        Path | None, typer.Argument(metavar="[MODEL]", help="A model or run folder.", show_default=False)
    ] = None,
    source: o.Source = None,
    target: o.Target = None,
    pairs: o.Pairs = None,
    hypotheses: Annotated[str | None, o.option("Score this output instead of a model's.", "FILE")] = None,
    references: Annotated[list[str] | None, o.option("What it should be, line for line.", "FILE")] = None,
    source_lang: o.SourceLang = None,
    target_lang: o.TargetLang = None,
    encoding: o.Encoding = None,
    metric: Annotated[list[str] | None, o.option("bleu or chrf. Default: both.", "NAME")] = None,
    bleu_tokenizer: Annotated[str | None, o.option("sacreBLEU's. Default: by language.", "NAME")] = None,
    as_json: Annotated[bool, o.option("Print one JSON object.", None, "--json")] = False,
    beam: o.Beam = None,
    length_penalty: o.LengthPenalty = None,
    max_length: o.MaxLength = None,
    temperature: o.Temperature = None,
    ensemble: o.Ensemble = None,
    batch_size: o.BatchSize = None,
    device: o.Device = None,
    threads: o.Threads = None,
) -> None:
    """Score a model on test data, or a file of translations against references."""
    from dragoman.data.languages import language_of_file
    from dragoman.data.pairs import ParallelText
    from dragoman.tasks.translation.scoring import score

    # A mistyped name should not wait for the decoding.
    score(["a"], ["a"], metric or (), None, bleu_tokenizer)
    has_data = bool(source or target or pairs)
    if hypotheses and references and not (model or has_data):
        if len(references) > 1:
            raise InputError("--references takes one file; for several references, use sacreBLEU itself")
        outputs, wanted = _aligned_lines(hypotheses, references[0], encoding)
        language = target_lang or language_of_file(references[0]) or language_of_file(hypotheses)
    elif model and has_data and not (hypotheses or references):
        translator, search = load_with_search(
            model, ensemble, device, threads, beam=beam, length_penalty=length_penalty,
            max_length=max_length, temperature=temperature, batch_size=batch_size,
        )  # fmt: skip
        translator._model.check_direction(source_lang, target_lang)
        text = ParallelText(
            source or (), target or (), pairs or (), encoding=encoding, keep_empty=True,
            source_lang=source_lang or translator.source_lang,
            target_lang=target_lang or translator.target_lang,
        )  # fmt: skip
        test = list(text)
        for message in text.problems.messages():
            log.warning("%s", message)
        outputs = [each.text for each in translate_lines(translator, (pair.source for pair in test), search)]
        wanted, language = (
            [translator._model.tokenizers.plain_reference(pair.target) for pair in test],
            text.target_lang,
        )
    else:
        raise InputError(
            "give a MODEL with --source and --target or with --pairs, or else --hypotheses and --references"
        )

    scores = score(outputs, wanted, metric or (), language, bleu_tokenizer)
    if as_json:
        print(json.dumps(scores))
    else:
        print("\n".join(f"{_LABELS[name]} {scores[name]:.2f}" for name in _LABELS if name in scores))
        print(f"Signature: {scores['signature']}")


def _aligned_lines(hypotheses: str, references: str, encoding: str | None) -> tuple[list[str], list[str]]:
    from dragoman.data.lines import clean

    outputs, wanted = (list(map(clean, input_lines(file, encoding))) for file in (hypotheses, references))
    count = min(len(outputs), len(wanted))
    if any(outputs[count:] + wanted[count:]):
        raise InputError(f"{hypotheses} has {len(outputs)} lines, but {references} has {len(wanted)}")
    return outputs[:count], wanted[:count]
