"""Sets up other libraries for the length of a call, with their start-up notes out of sight."""

import contextlib
import functools
import logging
import os
from collections.abc import Iterator

from t0x.runtime.paths import own_bucket_access
from t0x.runtime.simulation import thread_settings

_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"  # Of TensorFlow and XLA. 0 shows everything, and 2 only errors.
# Each is read once, when its library is first imported or used.
_DEFAULTS = {
    _LOG_LEVEL: "2",
    "TF_ENABLE_ONEDNN_OPTS": "0",  # A data pipeline does not use oneDNN, which TensorFlow announces at any level.
    "EPATH_USE_TF": "0",  # Or a gs:// path would import TensorFlow.
}
_LOGGERS = ("absl", "tensorflow")


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Also a decorator. Errors still show, and with `TF_CPP_MIN_LOG_LEVEL=0` everything does."""
    with contextlib.ExitStack() as undo:
        defaults = _DEFAULTS | thread_settings()
        undo.enter_context(restored(*defaults))
        if os.environ.get(_LOG_LEVEL) == "1":  # JAX's own default, which it writes when it is imported.
            del os.environ[_LOG_LEVEL]
        os.environ.update({name: value for name, value in defaults.items() if name not in os.environ})
        undo.enter_context(own_bucket_access())
        if os.environ[_LOG_LEVEL] != "0":
            is_shown = functools.partial(_is_shown)  # Its own object, so that the end of an inner call leaves it on.
            for logger in map(logging.getLogger, _LOGGERS):
                logger.addFilter(is_shown)
                undo.callback(logger.removeFilter, is_shown)
            undo.enter_context(root_logger_kept())
        yield


def start_tensorflow() -> None:
    """For a data pipeline, which needs no GPU. TensorFlow logs the lack of one as an error, and raises real ones."""
    with restored(_LOG_LEVEL):
        os.environ[_LOG_LEVEL] = "0" if os.environ.get(_LOG_LEVEL) == "0" else "3"
        import tensorflow as tf

        with contextlib.suppress(RuntimeError):  # It is too late, in a notebook that has used TensorFlow.
            tf.config.set_visible_devices([], "GPU")  # Or it takes the memory that JAX needs.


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
def restored(*variables: str) -> Iterator[None]:
    """Puts environment variables back as they were when the block ends."""
    before = {name: os.environ.get(name) for name in variables}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _is_shown(record: logging.LogRecord) -> bool:
    """Orbax logs a traceback for every array of a failed save, and then raises the error, which t0x reports."""
    return record.levelno >= logging.ERROR and "orbax" not in record.pathname
