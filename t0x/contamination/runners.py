"""Runs a search's jobs on this machine's cores, or on Apache Beam."""

import os
import re
import shlex
import threading
import time
from collections.abc import Sequence

import joblib

from t0x.contamination.shards import Job, Search
from t0x.errors import T0xError, first_line
from t0x.runtime.progress import shown


def run_locally(search: Search, jobs: Sequence[Job], workers: int) -> None:
    if sum(job.file.size for job in jobs) < search.shard_bytes / 4:  # Done before a process would start.
        workers = 1
    # Unlike multiprocessing, joblib neither forks a process that may hold JAX's threads nor reruns the caller's script.
    parallel = joblib.Parallel(
        min(workers, len(jobs)), return_as="generator_unordered", initializer=_exit_with, initargs=(os.getpid(),)
    )
    finished = parallel(joblib.delayed(search.run)(job) for job in jobs)
    for _ in shown(finished, "Scanning", "shard", len(jobs)):
        pass


def _exit_with(parent: int) -> None:
    """Ends this worker if the command is killed. It would otherwise scan on for as long as its file lasts."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def run_on_beam(search: Search, jobs: Sequence[Job], options: str) -> None:
    try:
        import apache_beam as beam
    except ImportError as error:
        raise T0xError("--beam needs the extra `beam`. Or: pip install apache-beam") from error
    try:
        with beam.Pipeline(argv=shlex.split(options)) as pipeline:
            _ = pipeline | beam.Create(jobs) | beam.Reshuffle() | "Scan" >> beam.Map(search.run)
    except Exception as error:  # Each runner wraps a worker's error in a type of its own, with the traceback as text.
        ours = re.findall(r"T0xError: (.*)", f"{type(error).__name__}: {error}")
        cause = ours[-1].partition(" [while running")[0] if ours else f"Beam failed: {first_line(error)}"
        raise T0xError(cause) from error
