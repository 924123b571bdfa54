"""Lets a run finish its step and save when it is told to stop."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from t0x.runtime import hosts

log = logging.getLogger(__name__)

_POLL_SECONDS = 2.0
_MOST_STEPS_UNASKED = 20


class StopPoll:
    """Whether any host was told to stop. Asking makes the hosts wait for each other, so short steps do not all ask."""

    def __init__(self, told: threading.Event) -> None:
        self._told, self._asked_at, self._steps, self._period = told, time.monotonic(), 0, 1

    def should_stop(self, is_urgent: bool) -> bool:
        """Every host calls this after each step, and all get the same answer."""
        self._steps += 1
        if hosts.are_several() and self._steps < self._period and not is_urgent:
            return False
        step_seconds = (time.monotonic() - self._asked_at) / self._steps
        told, seconds = zip(*hosts.gather([self._told.is_set(), step_seconds]), strict=True)
        self._period = int(_POLL_SECONDS / max(*seconds, _POLL_SECONDS / _MOST_STEPS_UNASKED))
        self._asked_at, self._steps = time.monotonic(), 0
        return any(told)


@contextlib.contextmanager
def deferred_stop() -> Iterator[threading.Event]:
    """Sets the event on SIGTERM or Ctrl-C, and delivers the signal as it would have been once the block has ended."""
    told, received = threading.Event(), signal.SIGTERM  # Which stands in for a signal that another host got.
    if threading.current_thread() is not threading.main_thread():  # Only that one can handle signals.
        yield told
        return

    def defer(number: int, _: Any) -> None:
        nonlocal received
        received = signal.Signals(number)
        told.set()
        if received == signal.SIGINT:
            signal.signal(received, previous[received])
            log.warning("\nStopping after this step, and saving it. Ctrl-C again stops at once.")

    heeded = [number for number in (signal.SIGTERM, signal.SIGINT) if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, defer) for number in heeded}
    try:
        yield told
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if told.is_set():
        signal.raise_signal(received)
