"""What happened in a run, as a page and as a few lines. Nothing here needs torch."""

from __future__ import annotations

import logging
from pathlib import Path

from dragoman.storage import write_file
from dragoman.training.report.reading import read_run
from dragoman.training.report.summary import summary

__all__ = ["summarise", "write_report"]


def summarise(run: Path) -> str:
    return summary(read_run(run))


def write_report(run: Path) -> Path:
    """Write `report.html`. An `OSError` is left to the caller, since training has its own advice for it."""
    record = read_run(run)
    # On import, matplotlib warns about its font cache and a read-only home folder.
    logger = logging.getLogger("matplotlib")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        from dragoman.training.report.page import page

        content = page(record)
    finally:
        logger.setLevel(level)
    path = run / "report.html"
    write_file(path, content.encode())
    return path
