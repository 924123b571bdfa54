"""An optimizer's state as a checkpoint holds it: nested dicts, whatever classes the optimizer keeps it in."""

from typing import Any

import jax

from t0x.models.module import Params
from t0x.models.weights import by_path, nested, path_of


def stored_state(state: Any) -> Params:
    return nested({path_of(keys): leaf for keys, leaf in jax.tree.leaves_with_path(state)})


def restored_state(stored: Params | None, shapes: Any) -> Any:
    """In the structure of `shapes`; or None if it is the state of another optimizer, or of other weights."""
    found, wanted = by_path(stored or {}), by_path(stored_state(shapes))
    if "count" in wanted:  # Adafactor's second moments hold with or without its momentum.
        found = {path: leaf for path, leaf in found.items() if path in wanted or not path.startswith("m/")}
    elif {f"0/{path}" for path in found} == wanted.keys():  # T5X puts no chain around a single Optax optimizer.
        found = {f"0/{path}": leaf for path, leaf in found.items()}
    if {path: leaf.shape for path, leaf in found.items()} != {path: leaf.shape for path, leaf in wanted.items()}:
        return None
    return jax.tree.map_with_path(lambda keys, like: found[path_of(keys)].astype(like.dtype), shapes)
