"""The `dragoman` command. Each subcommand imports what it needs when it runs, so `--help` is quick."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

import dragoman
from dragoman.cli.align import align
from dragoman.cli.demo import demo
from dragoman.cli.evaluate import evaluate
from dragoman.cli.options import EXIT_BAD_INPUT, EXIT_TRAINING_FAILED
from dragoman.cli.shipping import export, import_, serve
from dragoman.cli.train import check, report, train
from dragoman.cli.transcribe import transcribe
from dragoman.cli.translate import translate
from dragoman.messages import show_messages

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (demo, train, check, translate, transcribe, align, evaluate, report, export, serve):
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
    # Or Python would go through all of torch's objects once more as it exits.
    atexit.register(gc.freeze)
    # And many times while it imports them.
    gc.set_threshold(10_000)
    try:
        try:
            app(arguments, prog_name="dragoman")
        finally:
            _flush_output()
    except (dragoman.InputError, dragoman.TrainingError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(EXIT_TRAINING_FAILED if isinstance(error, dragoman.TrainingError) else EXIT_BAD_INPUT)


def _flush_output() -> None:
    try:
        sys.stdout.flush()
    except OSError as error:
        # Or Python would try again as it exits, and print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise dragoman.InputError(f"cannot be written: {error.strerror}", "standard output") from None
