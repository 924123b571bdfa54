"""Keeps each contestant in a process of its own, so that none inherits another's threads, memory or caches."""

import importlib
import multiprocessing
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The contestants share a GPU.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

_contestant = None


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def call(name, *arguments):
    """Calls `module.function` of this package in a new process."""
    with new_process() as process:
        return process.submit(_call, name, *arguments).result()


def measure(name, *arguments):
    """Likewise, and adds the process's peak memory to the dict that the function returns."""
    return call("process._with_memory", name, *arguments)


def enter(name, model, dtype):
    global _contestant
    _contestant = _call(f"contestants.{name}", model, dtype)


def take_turn(job, arguments):
    compiled, started = getattr(_contestant, "compile_seconds", 0), time.perf_counter()
    answer = getattr(_contestant, job)(*arguments)
    seconds, compiling = time.perf_counter() - started, getattr(_contestant, "compile_seconds", 0) - compiled
    return {"answer": answer, "seconds": seconds - compiling, "compile_seconds": compiling, "peak_gb": _peak_gb()}


def _call(name, *arguments):
    module, _, function = name.rpartition(".")
    return getattr(importlib.import_module(f"benchmarks.{module}"), function)(*arguments)


def _with_memory(name, *arguments):
    return _call(name, *arguments) | {"peak_gb": _peak_gb()}


def _peak_gb():
    """On the GPU, if the contestant uses one. Otherwise not `ru_maxrss`, which starts at the parent's."""
    if on_device := getattr(_contestant, "peak_device_bytes", None):
        return on_device / 1e9
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e6
