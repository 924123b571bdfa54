"""`PjitPartitioner`, which decides where arrays live and so cannot change a result."""

import math
from collections.abc import Sequence
from typing import Any

import jax

from t0x.config.t5x.bindings import Call

_WAYS = ("num_partitions", "model_parallel_submesh")


def mesh_settings(job: Call, devices: int | None) -> dict[str, Any]:
    """The model's partitions become the tensor axis, if the devices allow. Weights are sharded over the others too."""
    job.pass_over("partitioner")
    if "partitioner" not in job.bound:
        return {}
    partitioner = job.part("partitioner", "partitioning.PjitPartitioner")
    partitioner.pass_over("params_on_devices", "backend", "ici_mesh_shape", "dcn_mesh_shape", "logical_axis_rules")
    partitioner.pass_over(*_WAYS)
    used_before = set(job.bindings.used)
    submesh = partitioner.get("model_parallel_submesh", Sequence | None, None)
    parts = math.prod(submesh) if submesh else partitioner.get("num_partitions", int | None, None) or 1
    if parts > 1 and (devices or jax.device_count()) % parts:
        job.bindings.used = used_before
        return {}
    return {"mesh": {"data": 1, "fsdp": -1, "tensor": parts}}
