"""JAX's persistent compilation cache."""

import functools

import jax

from t0x.runtime.cache import cache_dir


@functools.cache
def enable_compilation_cache() -> None:
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "xla"))
    # Scoring compiles many programs of well under JAX's default of a second each.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
