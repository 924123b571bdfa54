"""A profile for TensorBoard or Perfetto."""

import contextlib
import os
from typing import Any

import jax


def recording(directory: str | None) -> contextlib.AbstractContextManager[Any]:
    """Records what the block does on this host and its devices, if there is a directory."""
    if directory is None:
        return contextlib.nullcontext()
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # Tracing every Python call would make the host the bottleneck.
    return jax.profiler.trace(os.path.expanduser(directory), create_perfetto_trace=True, profiler_options=options)
