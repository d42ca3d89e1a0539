"""`dragoman import` and `export`."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from dragoman.cli import options as o


class Format(enum.StrEnum):
    CTRANSLATE2 = "ctranslate2"
    ONNX = "onnx"


def export(
    model: o.Model,
    output_format: Annotated[
        Format, o.option("ctranslate2 for translators, onnx for recognisers.", None, "--format")
    ],
    out: Annotated[Path, o.option("The folder to make.", "FOLDER")],
    int8: Annotated[bool, o.option("Store and multiply in 8 bits.", None, "--int8")] = False,
) -> None:
    """Convert a model for a faster runtime, and check the result against it."""
    from dragoman.interop.export.exporting import export_model
    from dragoman.storage import user_path

    print(export_model(model, output_format.value, int8, user_path(out)))


def import_(
    source: Annotated[
        str,
        typer.Argument(metavar="HUB_ID_OR_FOLDER", help="A model saved by transformers.", show_default=False),
    ],
    out: Annotated[Path, o.option("The model folder to make.", "MODEL")],
    source_lang: Annotated[str | None, o.option("Fix a multilingual model to this language.", "CODE")] = None,
    target_lang: Annotated[str | None, o.option("And to this one.", "CODE")] = None,
) -> None:
    """Convert a Marian, M2M100, NLLB, T5, BART or Whisper model."""
    from dragoman.interop.hub.importing import import_model
    from dragoman.storage import user_path

    model = import_model(source, user_path(out), source_lang, target_lang)
    parameters = sum(weight.numel() for weight in model.network.parameters())
    print(f"Model: {out} ({parameters / 1e6:,.1f}M parameters)")
