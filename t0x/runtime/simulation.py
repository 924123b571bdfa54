"""CPU devices that JAX simulates, to rehearse a sharded job on one machine."""

import os
import re
import sys

_THREADS_PER_DEVICE, _FEWEST_THREADS = 8, 64


def thread_settings() -> dict[str, str]:
    """A device holds a thread for each collective that it waits in, so XLA's own one for each can deadlock."""
    flag = re.search(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    configured = getattr(getattr(sys.modules.get("jax"), "config", None), "jax_num_cpu_devices", 0)  # If imported.
    devices = max(configured, int(os.environ.get("JAX_NUM_CPU_DEVICES") or (flag[1] if flag else 1)))
    return {"PJRT_NPROC": str(max(_FEWEST_THREADS, _THREADS_PER_DEVICE * devices))} if devices > 1 else {}
