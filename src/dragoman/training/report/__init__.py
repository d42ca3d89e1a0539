"""What happened in a run, as a page and as a few lines. Nothing here needs torch."""

import logging
from pathlib import Path

import jinja2
from markupsafe import Markup

from dragoman.storage import REPORT, write_file
from dragoman.training.report import reading, summary


def summarise(run: Path) -> str:
    return summary.summary(reading.read_run(run))


def write_report(run: Path) -> Path:
    """Write `report.html`. An `OSError` is left to the caller, since training has its own advice for it."""
    run_log = reading.read_run(run)
    # On import, matplotlib warns about its font cache and a read-only home folder.
    logger = logging.getLogger("matplotlib")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        from dragoman.training.report import charts

        page = _template().render(run=run_log, summary=summary, charts=charts)
    finally:
        logger.setLevel(level)
    path = run / REPORT
    write_file(path, page.encode())
    return path


def _template() -> jinja2.Template:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else summary.printable(str(value)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    ).get_template("report.html.jinja")
