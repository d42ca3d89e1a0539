"""The options that several commands share. Each is declared once, as a flag and as a keyword in Python.

`dragoman --help` imports this file, so it must stay light.
"""

import inspect
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, ParamSpec, Protocol, TypedDict, TypeVar, get_args

File = str | os.PathLike[str]
Files = File | Sequence[File] | None
# Files; or terms, as a mapping or a list. A term with no target is kept as it is.
Terms = File | Mapping[str, str | None] | Iterable[File | tuple[str, str | None]] | None
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Part = TypeVar("Part")


class Loaded(Protocol):
    """A model from `dragoman.load`."""

    @property
    def task(self) -> str: ...


@dataclass(frozen=True)
class Flag:
    help: str
    metavar: str | None = None
    parsed_as: object = None  # the type on the command line, where it is not the keyword's
    key: str | None = None  # the recipe key that it sets, where that is not `data.NAME`
    only: str | None = None  # `speech`, `translation`, `offline` or `training`: it is left out elsewhere
    default: object = None
    is_on: bool = False  # unless turned off with --no-NAME


def _files(text: str, metavar: str, only: str | None = None) -> Flag:
    return Flag(text, metavar, list[str] | None, only=only)


class LanguageOptions(TypedDict, total=False):
    source_lang: Annotated[str | None, Flag("Default: from file suffixes or column names.", "CODE")]
    target_lang: Annotated[str | None, Flag("Default: from file suffixes or column names.", "CODE")]


class ReadOptions(TypedDict, total=False):
    """How files are read."""

    encoding: Annotated[str | None, Flag("Of input files that are not UTF-8, such as cp1252.", "NAME")]
    column: Annotated[
        str | Sequence[str] | Mapping[str, str] | None,
        Flag(
            "Say which column is which, as in source=English. Can be repeated.", "ROLE=NAME", list[str] | None
        ),
    ]


class DataOptions(LanguageOptions, ReadOptions, total=False):
    source: Annotated[Files, _files("Source text, a sentence a line. Can be repeated.", "FILE")]
    target: Annotated[Files, _files("Its translation, line for line.", "FILE")]
    pairs: Annotated[Files, _files("TSV, CSV, JSON Lines, TMX, PO, XLIFF, Parquet or XLSX.", "FILE_OR_GLOB")]
    audio: Annotated[Files, _files("Recordings with transcripts.", "MANIFEST_OR_FOLDER")]
    text: Annotated[Files, _files("Text for a language model, a sentence a line.", "FILE")]
    dev_source: Annotated[Files, _files("Development source. Default: hold some out.", "FILE", "training")]
    dev_target: Annotated[Files, _files("Development target.", "FILE", "training")]
    dev_pairs: Annotated[Files, _files("Development pairs.", "FILE_OR_GLOB", "training")]
    dev_audio: Annotated[Files, _files("Development recordings.", "MANIFEST_OR_FOLDER", "training")]
    dev_text: Annotated[Files, _files("Development text.", "FILE", "training")]


class TrainOptions(DataOptions, total=False):
    both_directions: Annotated[bool | None, Flag("Also learn to translate the other way.")]
    minutes: Annotated[
        float | None, Flag("Finish within this time, all included.", "M", key="budget.minutes")
    ]
    epochs: Annotated[float | None, Flag("Passes over the data. Default: chosen.", "N", key="budget.epochs")]
    steps: Annotated[int | None, Flag("Updates.", "N", key="budget.steps")]
    preset: Annotated[str | None, Flag("tiny, small, base or big. Default: chosen.", "NAME", key="preset")]
    init: Annotated[File | None, Flag("Fine-tune this model, run or hub id.", "MODEL", str | None, "init")]
    streaming: Annotated[bool | None, Flag("Make a model that also works live.", key="streaming.enabled")]
    lr: Annotated[float | None, Flag("The peak learning rate.", "X", key="optimizer.lr")]
    seed: Annotated[int | None, Flag("Default: 1.", "N", key="seed")]
    precision: Annotated[str | None, Flag("auto, fp32, bf16 or fp16.", "NAME", key="precision")]


class SearchOptions(LanguageOptions, total=False):
    """An option with the name of a key in the recipe's `search` section overrides what the model stores."""

    beam: Annotated[int | None, Flag("Beam width; 1 is greedy. Default: the model's.", "N")]
    n_best: Annotated[int | None, Flag("Give the N best outputs. Implies JSON Lines.", "N", only="offline")]
    ctc_weight: Annotated[
        float | None, Flag("CTC's share; 1 with --beam 1 is CTC greedy.", "X", only="speech")
    ]
    length_penalty: Annotated[float | None, Flag("Divide scores by length to this power.", "X")]
    max_length: Annotated[int | None, Flag("Most tokens a sentence. Default: by its source.", "N")]
    temperature: Annotated[float | None, Flag("Divide the logits by this.", "X")]
    ensemble: Annotated[
        Sequence[Loaded] | None,
        Flag("Also use this model. Can be repeated.", "MODEL", list[str] | None, default=()),
    ]
    lm: Annotated[Loaded | None, Flag("Also use this language model.", "MODEL", str | None)]
    lm_weight: Annotated[float | None, Flag("Its weight. Default: the model's.", "X")]
    glossary: Annotated[
        Terms,
        Flag("Terms and their translations, or words to expect. Can be repeated.", "FILE", list[Path] | None),
    ]
    vad: Annotated[
        bool | None,
        Flag("Leave out what the voice detector does not take for speech.", only="speech", is_on=True),
    ]
    protect: Annotated[
        bool | None, Flag("Keep placeholders, numbers and names intact.", only="translation", is_on=True)
    ]
    shortlist: Annotated[
        bool | None, Flag("Search only each sentence's likely tokens, which is quicker.", only="translation")
    ]
    batch_size: Annotated[int | None, Flag("Most inputs at a time. Default: by length.", "N", only="offline")]


class RecordingOptions(ReadOptions, total=False):
    track: Annotated[int | None, Flag("Of a file with several audio tracks, counted from 1.", "N")]


class TranscribeOptions(SearchOptions, RecordingOptions, total=False):
    channels: Annotated[str | None, Flag("mix, or split: each channel is a speaker. Default: mix.", "HOW")]


class EvaluateOptions(DataOptions, SearchOptions, total=False):
    hypotheses: Annotated[Files, _files("Score this output instead of a model's. Can be repeated.", "FILE")]
    references: Annotated[Files, _files("What it should be, by line or by id.", "FILE")]
    by_line: Annotated[bool | None, Flag("Never match those two by id.")]
    metric: Annotated[
        str | Sequence[str] | None,
        Flag("bleu, chrf, chrf++, wer or cer. Can be repeated.", "NAME", list[str] | None),
    ]
    bleu_tokenizer: Annotated[str | None, Flag("sacreBLEU's. Default: by language.", "NAME")]
    normalize: Annotated[bool | None, Flag("Fold case and punctuation first.")]
    errors: Annotated[File | None, Flag("Write the aligned errors here.", "FILE", Path | None)]
    wait_k: Annotated[
        int | str | Sequence[int] | None,
        Flag("Translate live at each k, such as 1,3,5.", "K,...", str | None),
    ]
    chunk_ms: Annotated[
        int | str | Sequence[int] | None, Flag("Transcribe live at each chunk size.", "N,...", str | None)
    ]
    plot: Annotated[File | None, Flag("Draw quality against latency: PNG, SVG or PDF.", "FILE", Path | None)]


def flags_of(options: type, without: Collection[str] = ()) -> Iterator[tuple[str, object, Flag]]:
    """Each option's name, type and flag. `without` holds names, or values of `Flag.only`."""
    for name, annotation in options.__annotations__.items():
        kind, flag = get_args(annotation)
        if name not in without and flag.only not in without:
            yield name, kind, flag


def part_of(options: Mapping[str, object], part: type[Part]) -> Part:
    """Those that were given and belong to a smaller set."""
    return part(
        **{
            name: value
            for name, value in options.items()
            if name in part.__annotations__ and value is not None
        }
    )


def keywords(
    options: type, *without: str
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Spell out a function's `**options`, so that `help` lists them and a misspelt one is a `TypeError`."""

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        *own, _ = inspect.signature(function).parameters.values()
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=flag.default, annotation=kind)
            for name, kind, flag in flags_of(options, without)
        ]
        signature = inspect.signature(function).replace(parameters=own + added)

        @wraps(function)
        def checked(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
            if unknown := min(named.keys() - signature.parameters.keys(), default=None):
                raise TypeError(f"{function.__qualname__}() got an unexpected keyword argument {unknown!r}")
            return function(*arguments, **named)

        vars(checked)["__signature__"] = signature
        return checked

    return decorate
