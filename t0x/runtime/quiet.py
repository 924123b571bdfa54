"""Keeps other libraries' start-up notes out of sight during a call, and leaves the caller's logging as it was."""

import contextlib
import logging
import os
from collections.abc import Iterator

_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"  # Of TensorFlow and XLA. 0 shows everything, and 3 only what is fatal.
_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"
_LOGGERS = ("absl", "asyncio", "tensorflow")  # Orbax logs a traceback for every array of a failed save, then raises.


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Also a decorator. `TF_CPP_MIN_LOG_LEVEL=0` turns it off."""
    if os.environ.get(_LOG_LEVEL) == "0":
        yield
        return
    with contextlib.ExitStack() as undo:
        # TensorFlow reads these when it is imported. It calls the lack of a GPU an error, and announces oneDNN, which
        # a data pipeline does not use, at any level.
        for name, value in {_LOG_LEVEL: "3", _ONEDNN: os.environ.get(_ONEDNN, "0")}.items():
            undo.enter_context(restored(name))
            os.environ[name] = value
        for logger in map(logging.getLogger, _LOGGERS):
            logger.addFilter(_is_critical)
            undo.callback(logger.removeFilter, _is_critical)
        undo.enter_context(root_logger_kept())
        yield


@contextlib.contextmanager
def root_logger_kept() -> Iterator[None]:
    """absl gives a root logger with no handler one for good, after which the caller's `basicConfig` does nothing."""
    if logging.root.handlers:
        yield
        return
    logging.root.addHandler(stand_in := _LastResort())
    try:
        yield
    finally:
        logging.root.removeHandler(stand_in)


class _LastResort(logging.Handler):
    """Does what logging does when the root has no handler: shows a warning that no other handler has seen."""

    def emit(self, record: logging.LogRecord) -> None:
        logger = logging.getLogger(record.name)
        while logger.parent and not logger.handlers:
            logger = logger.parent
        if logger is logging.root and logging.lastResort and record.levelno >= logging.lastResort.level:
            logging.lastResort.handle(record)


@contextlib.contextmanager
def restored(variable: str) -> Iterator[None]:
    """Puts an environment variable back as it was when the block ends."""
    before = os.environ.get(variable)
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(variable, None)
        else:
            os.environ[variable] = before


def _is_critical(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.CRITICAL
