"""Progress and warnings go to the `dragoman` logger, which prints them unless logging is set up."""

import logging
import sys

# Shows what INFO does, and can be told from a level that the caller has set.
_OUR_LEVEL = logging.INFO - 1

_logger = logging.getLogger("dragoman")


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if _give_way():
            # This record got past our level. The caller's handlers come next, and see it only at theirs.
            if not logging.getLogger(record.name).isEnabledFor(record.levelno):
                record.levelno = -1
            return
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # Looked up each time, since the progress bar swaps the stream while it is drawn.
        try:
            print(prefix + record.getMessage(), file=sys.stderr, flush=True)
        except OSError:
            self.handleError(record)


_handler = _StandardError()


def show_messages() -> None:
    if not _give_way():
        _logger.addHandler(_handler)
        _logger.setLevel(_logger.level or _OUR_LEVEL)


def _give_way() -> bool:
    """Whether the caller has set up logging, which may happen at any time. Their level then holds."""
    handlers = _logger.handlers + (logging.root.handlers if _logger.propagate else [])
    is_set_up = any(each is not _handler for each in handlers)
    if is_set_up and _logger.level == _OUR_LEVEL:
        _logger.setLevel(logging.NOTSET)
    return is_set_up


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}" if minutes >= 60 else f"{minutes}:{rest:02d}"
