"""The processes of one job: joining them, exchanging small values, and naming the phase in which one was lost."""

import contextlib
import importlib.util
import itertools
import json
import os
import subprocess
import sys
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import jax
from jax._src.distributed import global_state  # JAX has no public name for its key-value store.

from t0x.errors import T0xError, first_line
from t0x.runtime.gpus import own_gpus, visible_gpus

_HEARTBEAT_SECONDS = 60
_JOINING_SECONDS = 300
_WAITING_MILLISECONDS = 20 * 24 * 3600 * 1000  # For a host that is alive. The heartbeat finds one that is not.
_LONGEST_POLL_SECONDS = 0.5
_LAUNCHER_SIZES = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")

# JAX aborts a process whose peer is lost, before Python can say anything. This child outlives it, and says it.
_WITNESS = """
import signal, sys
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
last = ""
for last in sys.stdin:
    pass
if last.strip():
    print("t0x: error:", last.strip(), file=sys.stderr)
"""

_witness: subprocess.Popen[bytes] | None = None
_phases: list[str] = []
_rounds: dict[str, Iterator[int]] = defaultdict(itertools.count)  # Of each kind of exchange.


def join(
    coordinator_address: str | None = None,
    count: int | None = None,
    index: int | None = None,
    is_required: bool = False,
    seconds: int | None = None,
) -> None:
    """Joins the job's other processes, if it has any. On Cloud TPU, Slurm and Open MPI, JAX finds them itself."""
    is_named = is_required or (coordinator_address, count, index) != (None, None, None)
    is_launched = any(int(os.environ.get(name, 1)) > 1 for name in _LAUNCHER_SIZES)
    if jax.distributed.is_initialized() or not (is_named or is_launched or _may_be_a_tpu_pod()):
        return
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    gpus = [] if os.environ.get("JAX_LOCAL_DEVICE_IDS") else visible_gpus()
    try:
        jax.distributed.initialize(
            coordinator_address,
            count,
            index,
            local_device_ids=[] if gpus else None,  # They are chosen below.
            initialization_timeout=seconds or _JOINING_SECONDS,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    except (ValueError, RuntimeError, IndexError, OSError) as error:  # The last, with no metadata server.
        if is_named or is_launched or jax.process_count() > 1:  # Otherwise it is one TPU host, which needs no joining.
            raise T0xError(
                f"Could not join the other hosts: {first_line(error)} Outside Cloud TPU, Slurm and Open MPI, give "
                "--coordinator_address HOST:PORT, --process_count and --process_index."
            ) from error
        return
    if own := own_gpus(gpus, global_state.process_id, _store(), seconds or _JOINING_SECONDS):
        jax.config.update("jax_cuda_visible_devices", ",".join(map(str, own)))


def _may_be_a_tpu_pod() -> bool:
    """Not where the environment lists one host, as Kaggle's does: JAX would wait minutes for one named "local"."""
    listed = os.environ.get("TPU_PROCESS_ADDRESSES") or os.environ.get("TPU_WORKER_HOSTNAMES")
    is_alone = listed and "," not in listed and os.environ.get("MEGASCALE_NUM_SLICES", "1") == "1"
    return bool(importlib.util.find_spec("libtpu")) and not is_alone


def _store() -> Any:
    return global_state.client


def are_several() -> bool:
    return jax.distributed.is_initialized() and jax.process_count() > 1


def are_in_step() -> bool:
    """Whether all hosts are running this same code, so that they may exchange values."""
    return bool(_phases) and threading.current_thread() is threading.main_thread()


def is_leader() -> bool:
    """Whether this is the one host that writes files and prints."""
    return not are_several() or jax.process_index() == 0


def gather(value: Any, among: tuple[int, ...] | None = None) -> list[Any]:
    """The `value` of every host, or of those `among`. It must be JSON, and they all call this at the same point.

    Values go through the coordinator and not the devices, so this neither waits for those nor leaves them idle.
    """
    first, *others = among or range(jax.process_count() if are_several() else 1)
    if not others:
        return [value]
    store, own = _store(), json.dumps(value)
    number = next(_rounds[name := f"t0x/gather/{first}-{others[-1]}"])
    if jax.process_index() != first:
        store.key_value_set(f"{name}/{number}/{jax.process_index()}", own)
        return list(json.loads(store.blocking_key_value_get(f"{name}/{number}/all", _WAITING_MILLISECONDS)))
    theirs = (store.blocking_key_value_get(f"{name}/{number}/{host}", _WAITING_MILLISECONDS) for host in others)
    store.key_value_set(f"{name}/{number}/all", joined := f"[{','.join([own, *theirs])}]")
    store.key_value_delete(f"{name}/{number - 1}")  # All have read that, since they have come to this.
    return list(json.loads(joined))


class Exchange:
    """`gather` in two halves, so that a host that collects long after the others have posted waits for none.

    Every host makes these at the same points, and may post to one only when it has collected from the last but one.
    """

    def __init__(self) -> None:
        self._number, self._own = next(_rounds["exchange"]), None

    def post(self, value: Any) -> None:
        """From any thread."""
        self._own = value
        if are_several():
            _store().key_value_set(f"t0x/exchange/{self._number}/{jax.process_index()}", json.dumps(value))

    def collect(self) -> list[Any]:
        if not are_several():
            return [self._own]
        store, folder = _store(), f"t0x/exchange/{self._number}"
        posted = dict(store.key_value_dir_get(folder))
        keys = (f"{folder}/{host}" for host in range(jax.process_count()))
        values = [posted.get(key) or store.blocking_key_value_get(key, _WAITING_MILLISECONDS) for key in keys]
        if is_leader():
            store.key_value_delete(f"t0x/exchange/{self._number - 2}")
        return list(map(json.loads, values))


def from_leader(value: Any, among: tuple[int, ...] | None = None) -> Any:
    """The first host's `value`. No host goes on until all have come this far."""
    return gather(value if (jax.process_index() == among[0] if among else is_leader()) else None, among)[0]


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """For work that differs between hosts. One that fails raises at once, and the others when they end the block."""
    if not are_several():
        yield
        return
    store, folder = _store(), f"t0x/outcomes/{next(_rounds['outcomes'])}"
    try:
        yield
    except Exception as error:
        fault = str(error) if isinstance(error, T0xError) else f"Host {jax.process_index()} failed: {error!r}"
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # The coordinator may have left for the same cause.
            store.key_value_set(f"{folder}/{jax.process_index()}", json.dumps(fault))
        raise
    store.key_value_set(f"{folder}/{jax.process_index()}", json.dumps(None))
    for polls in itertools.count(1):
        outcomes = [json.loads(outcome) for _, outcome in store.key_value_dir_get(folder)]
        for fault in (fault for fault in outcomes if fault is not None):
            raise T0xError(fault)
        if len(outcomes) == jax.process_count():
            return
        time.sleep(min(polls / 200, _LONGEST_POLL_SECONDS))


@contextlib.contextmanager
def phase(doing: str) -> Iterator[None]:
    """Names what the job is doing, in case another host is lost meanwhile."""
    if not are_several():
        yield
        return
    _phases.append(
        f"Host {jax.process_index()} of {jax.process_count()} stopped while {doing}: it was killed, or lost touch "
        "with another host. Run the same command again on every host to continue."
    )
    _tell_witness()
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # Which one a broken connection raises varies.
        raise T0xError(
            f"Host {jax.process_index()} failed while {doing}, perhaps because another was lost: {first_line(error)}"
        ) from error
    finally:
        _phases.pop()
        _tell_witness()


@contextlib.contextmanager
def leaving_at_once_on_error() -> Iterator[None]:
    """At a normal exit JAX waits for the other hosts, which are themselves waiting for this one."""
    try:
        yield
    except BaseException as error:
        if not are_several():
            raise
        cause = str(error) if isinstance(error, T0xError | OSError) else traceback.format_exc()
        print(f"t0x: error: {cause}", file=sys.stderr, flush=True)
        os._exit(1)


def _tell_witness() -> None:
    global _witness
    _witness = _witness or subprocess.Popen([sys.executable, "-I", "-c", _WITNESS], stdin=subprocess.PIPE, bufsize=0)
    assert _witness.stdin
    _witness.stdin.write(f"{_phases[-1] if _phases else ''}\n".encode())
