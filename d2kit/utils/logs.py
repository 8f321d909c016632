"""Messages on standard error, above any progress bar, and in a run's log.txt."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not (getattr(record, "progress", False) and sys.stderr.isatty()):
            prefix = "warning: " if record.levelno >= logging.WARNING else ""
            tqdm.write(prefix + record.getMessage(), sys.stderr)


@contextmanager
def logging_to(file: Path | None, enabled: bool = True) -> Iterator[None]:
    logger = logging.getLogger("d2kit")
    handlers: list[logging.Handler] = [_Console() if enabled else logging.NullHandler()]
    if enabled and file is not None:
        handlers.append(logging.FileHandler(file, encoding="utf-8", errors="backslashreplace"))
        handlers[-1].setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    previous, level, propagates = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = handlers, False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, logger.propagate = previous, propagates
        logger.setLevel(level)
        for handler in handlers:
            handler.close()
