"""The `dragoman` command. Each subcommand imports what it needs when it runs, so `--help` is quick."""

import io
import sys
from typing import Annotated

import typer

import dragoman
from dragoman.cli.demo import demo
from dragoman.cli.evaluate import evaluate
from dragoman.cli.interop import export, import_
from dragoman.cli.serve import serve
from dragoman.cli.train import check, report, train
from dragoman.cli.transcribe import transcribe
from dragoman.cli.translate import translate
from dragoman.messages import show_messages

EXIT_BAD_INPUT = 2
EXIT_TRAINING_FAILED = 3

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (demo, train, check, translate, transcribe, evaluate, report, export, serve):
    app.command()(command)
app.command("import")(import_)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"dragoman {dragoman.__version__}")
        raise typer.Exit


@app.callback()
def _dragoman(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train and run translation and speech recognition models. Start with `dragoman demo`."""


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    show_messages()
    try:
        app(arguments, prog_name="dragoman")
    except (dragoman.InputError, dragoman.TrainingError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT if isinstance(error, dragoman.InputError) else EXIT_TRAINING_FAILED)
