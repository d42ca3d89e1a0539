"""Progress and warnings go to the `dragoman` logger, which prints them unless logging is set up."""

from __future__ import annotations

import logging
import sys


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # Looked up each time, since the progress bar swaps the stream while it is drawn.
        try:
            print(prefix + record.getMessage(), file=sys.stderr, flush=True)
        except OSError:
            self.handleError(record)


def show_messages() -> None:
    logger = logging.getLogger("dragoman")
    if not logger.hasHandlers():
        logger.addHandler(_StandardError())
        logger.setLevel(logger.level or logging.INFO)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}" if minutes >= 60 else f"{minutes}:{rest:02d}"
