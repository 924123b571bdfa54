"""Reading an Orbax checkpoint, whatever devices wrote it."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import jax
import orbax.checkpoint as ocp
from etils import epath
from flax import traverse_util

from t0x.checkpoints.placement import Placement
from t0x.runtime.paths import absolute


def stored_shapes(path: epath.Path) -> dict[str, Any]:
    """Something with a shape and a dtype, for each path in the checkpoint."""
    _hide_abandoned_reads()
    return dict(traverse_util.flatten_dict(ocp.PyTreeCheckpointHandler().metadata(absolute(path)).tree, sep="/"))


def restore(
    path: epath.Path, placement: Placement, is_wanted: Callable[[str], bool] = bool, keeps_dtypes: bool = False
) -> dict[str, jax.Array]:
    """Arrays by path. Each host reads only the parts that its devices hold."""

    def placed(name: str, stored: Any) -> ocp.ArrayRestoreArgs:
        # The moments of a T5X checkpoint end in their own name, and are small enough to be whole everywhere.
        sharding = placement.sharding(name, stored.shape) or jax.sharding.SingleDeviceSharding(jax.devices()[0])
        dtype = stored.dtype if keeps_dtypes or name == "state/step" else placement.dtype(name)
        return ocp.ArrayRestoreArgs(restore_type=jax.Array, sharding=sharding, dtype=dtype)

    wanted = {name: placed(name, stored) for name, stored in stored_shapes(path).items() if is_wanted(name)}
    nested = traverse_util.unflatten_dict(wanted, sep="/")
    # Not a checkpointer, which ends by waiting for all hosts. One whose read failed would never come.
    with contextlib.closing(ocp.PyTreeCheckpointHandler()) as handler:
        tree = handler.restore(absolute(path), args=ocp.args.PyTreeRestore(nested, nested, partial_restore=True))
    return dict(traverse_util.flatten_dict(tree, sep="/"))


@functools.cache
def _hide_abandoned_reads() -> None:
    """When a read fails, Orbax raises and closes its event loop. Each read still under way prints a traceback."""
    show = sys.unraisablehook

    def hook(unraisable: Any) -> None:
        error = unraisable.exc_value
        if not (isinstance(error, RuntimeError) and error.args == ("Event loop is closed",)):
            show(unraisable)

    sys.unraisablehook = hook
