"""Options that several commands share, declared once."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


Recipe = Annotated[
    str | None,
    typer.Argument(
        metavar="[RECIPE]", help="A YAML file, or the name of a bundled recipe.", show_default=False
    ),
]
Model = Annotated[
    Path,
    typer.Argument(metavar="MODEL", help="A model or run folder, or a Hugging Face id.", show_default=False),
]
Output = Annotated[Path | None, option("Default: standard output.", "FILE", "--output", "-o")]
Assignments = Annotated[
    list[str] | None, option("Set any recipe key. Can be repeated.", "KEY=VALUE", "--set")
]

Source = Annotated[list[str] | None, option("Source text, a sentence a line. Can be repeated.", "FILE")]
Target = Annotated[list[str] | None, option("Its translation, line for line.", "FILE")]
Pairs = Annotated[list[str] | None, option("Pairs in TSV, CSV, JSON Lines or TMX.", "FILE_OR_GLOB")]
Audio = Annotated[list[str] | None, option("Recordings with transcripts.", "MANIFEST_OR_FOLDER")]
Text = Annotated[list[str] | None, option("Text for a language model, a sentence a line.", "FILE")]
DevSource = Annotated[list[str] | None, option("Development source. Default: hold some pairs out.", "FILE")]
DevTarget = Annotated[list[str] | None, option("Development target.", "FILE")]
DevPairs = Annotated[list[str] | None, option("Development pairs.", "FILE_OR_GLOB")]
DevAudio = Annotated[list[str] | None, option("Development recordings.", "MANIFEST_OR_FOLDER")]
DevText = Annotated[list[str] | None, option("Development text.", "FILE")]
SourceLang = Annotated[str | None, option("Default: from file suffixes or column names.", "CODE")]
TargetLang = Annotated[str | None, option("Default: from file suffixes or column names.", "CODE")]
Encoding = Annotated[str | None, option("Of input files that are not UTF-8, such as cp1252.", "NAME")]

Beam = Annotated[int | None, option("Beam width; 1 is greedy. Default: the model's.", "N")]
NBest = Annotated[int | None, option("Give the N best translations. Implies JSON Lines.", "N")]
LengthPenalty = Annotated[float | None, option("Divide scores by length to this power.", "X")]
MaxLength = Annotated[int | None, option("Most tokens a sentence. Default: by its source.", "N")]
Temperature = Annotated[float | None, option("Divide the logits by this.", "X")]
Ensemble = Annotated[list[Path] | None, option("Also use this model. Can be repeated.", "MODEL")]
Lm = Annotated[Path | None, option("Also use this language model.", "MODEL")]
LmWeight = Annotated[float | None, option("Its weight. Default: the model's.", "X")]
CtcWeight = Annotated[float | None, option("CTC's share; 1 with --beam 1 is CTC greedy.", "X")]
BatchSize = Annotated[int | None, option("Most inputs at a time. Default: by length.", "N")]
WaitK = Annotated[int | None, option("Translate live, K words behind the source.", "K")]
ChunkMs = Annotated[int | None, option("Transcribe live, in chunks of N milliseconds.", "N")]

Device = Annotated[str | None, option("cpu, cuda or cuda:N. Default: a GPU if there is one.", "NAME")]
Threads = Annotated[int | None, option("CPU threads. Default: one a core.", "N")]
