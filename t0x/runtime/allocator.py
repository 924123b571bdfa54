"""Makes glibc keep freed memory, on machines where JAX computes on the CPU.

XLA allocates scratch space for every call. If glibc hands it back each time, page faults take a fifth of a
training step.
"""

import ctypes
import importlib.util
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Makes glibc keep freed memory, for the whole process, which speeds up JAX on a CPU. The commands call it.

    It has its full effect only before threads start, so in Python call it first. With an accelerator it does nothing.
    """
    has_accelerator = any(map(importlib.util.find_spec, ("libtpu", "jax_plugins")))
    if platform.libc_ver()[0] == "glibc" and not has_accelerator and "MALLOC_ARENA_MAX" not in os.environ:
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(option, value)


def release_freed_memory() -> None:
    """Hands free pages back. Loading and compiling leave gaps in the heap that are too small for later arrays."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
