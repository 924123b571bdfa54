"""The processes of one job: joining them, exchanging small values, and naming the phase in which one was lost."""

import contextlib
import importlib.util
import json
import os
import subprocess
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from t0x.errors import T0xError, first_line

_HEARTBEAT_SECONDS = 60
_JOINING_SECONDS = 300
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
    try:
        jax.distributed.initialize(
            coordinator_address,
            count,
            index,
            # JAX would give each process one GPU, and leave the node's others idle. With none named, it takes them all.
            local_device_ids=[] if _has_its_node() and not os.environ.get("JAX_LOCAL_DEVICE_IDS") else None,
            initialization_timeout=seconds or _JOINING_SECONDS,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    except (ValueError, RuntimeError, IndexError, OSError) as error:  # The last, with no metadata server.
        if is_named or is_launched or jax.process_count() > 1:  # Otherwise it is one TPU host, which needs no joining.
            raise T0xError(
                f"Could not join the other hosts: {first_line(error)} Outside Cloud TPU, Slurm and Open MPI, give "
                "--coordinator_address HOST:PORT, --process_count and --process_index."
            ) from error


def _may_be_a_tpu_pod() -> bool:
    """Not where the environment lists one host, as Kaggle's does: JAX would wait minutes for one named "local"."""
    listed = os.environ.get("TPU_PROCESS_ADDRESSES") or os.environ.get("TPU_WORKER_HOSTNAMES")
    is_alone = listed and "," not in listed and os.environ.get("MEGASCALE_NUM_SLICES", "1") == "1"
    return bool(importlib.util.find_spec("libtpu")) and not is_alone


def _has_its_node() -> bool:
    """Whether the launcher has put no other process of the job on this node."""
    if size := os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE"):
        return size == "1"
    return os.environ.get("SLURM_STEP_NUM_TASKS", "") == os.environ.get("SLURM_STEP_NUM_NODES")


def are_several() -> bool:
    return jax.distributed.is_initialized() and jax.process_count() > 1


def is_leader() -> bool:
    """Whether this is the one host that writes files and prints."""
    return not are_several() or jax.process_index() == 0


def gather(value: Any) -> list[Any]:
    """Every host's `value`, which must be JSON. All hosts call this at the same point, from their main threads."""
    if not are_several():
        return [value]
    own = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(own))).max())
    padded = np.frombuffer(own.ljust(1 << longest.bit_length()), np.uint8)  # Few sizes, because each is compiled.
    return [json.loads(text.tobytes()) for text in multihost_utils.process_allgather(padded)]


def from_leader(value: Any) -> Any:
    """The leader's `value`. No host goes on until all have come this far."""
    return gather(value if is_leader() else None)[0]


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
