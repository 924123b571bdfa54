"""One job at a time in an output folder."""

import contextlib
import errno
import fcntl
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator

from etils import epath

from t0x.errors import T0xError, first_line
from t0x.runtime.paths import is_remote

CLAIM_FILE = ".t0x-job"
_HEARTBEAT_SECONDS = 5.0
_MISSED_HEARTBEATS = 4


@contextlib.contextmanager
def claimed(directory: epath.Path) -> Iterator[None]:
    """Makes the folder and holds it for the block. Refuses one that cannot be written, or that another job holds.

    A killed job leaves no claim that stands: the system drops its lock, or its heartbeat stops. One host calls this.
    """
    path, job = directory / CLAIM_FILE, f"process {os.getpid()} on {socket.gethostname()}"
    with contextlib.ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            if is_remote(directory) or not stack.enter_context(_lock(path, job)):
                stack.enter_context(_heartbeat(path, job))
        except OSError as error:
            raise T0xError(f"Cannot write to {directory}: {error.strerror or first_line(error)}.") from error
        yield


def _in_use(path: epath.Path, note: str | None) -> T0xError:
    job = (note or "").partition("\n")[0] or "which is just starting"
    return T0xError(f"{path.parent} is in use by another job ({job}). Wait for that to end, or choose another folder.")


@contextlib.contextmanager
def _lock(path: epath.Path, job: str) -> Iterator[bool]:
    """Gives False on a file system that has no locks."""
    with open(path, "a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            can_lock = True
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                raise _in_use(path, _read(path)) from error
            can_lock = False
        if not can_lock:
            yield False
            return
        if os.fstat(file.fileno()).st_nlink == 0:  # Its holder removed it between our opening and locking it.
            with _lock(path, job) as can_lock:
                yield can_lock
            return
        file.truncate(0)
        print(job, file=file, flush=True)
        try:
            yield True
        finally:
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def _heartbeat(path: epath.Path, job: str) -> Iterator[None]:
    """A job is alive while its note keeps changing, which takes no agreement between clocks."""
    found = _read(path)
    for _ in range(_MISSED_HEARTBEATS if found else 0):
        time.sleep(_HEARTBEAT_SECONDS)
        if (now := _read(path)) and now != found:
            raise _in_use(path, now)
    ours, has_ended = f"{job}\n{uuid.uuid4().hex}\n", threading.Event()
    path.write_text(ours)
    time.sleep(_HEARTBEAT_SECONDS / 5)  # Of two jobs that start together, the later writer wins.
    if (now := _read(path)) != ours:
        raise _in_use(path, now)

    def beat() -> None:
        while not has_ended.wait(_HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):  # The next one may get through.
                path.write_text(f"{ours}{time.time()}\n")

    (thread := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
        path.unlink(missing_ok=True)


def _read(path: epath.Path) -> str | None:
    try:
        return path.read_text()
    except FileNotFoundError:
        return None
