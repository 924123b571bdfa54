"""Whether the weights that were read are those that a network needs."""

from collections.abc import Mapping
from typing import Any

from t0x.errors import T0xError
from t0x.models.module import Params
from t0x.models.weights import by_path


def check_weights(name: str, shapes: Params, weights: Mapping[str, Any]) -> None:
    """`weights` are keyed by path."""
    expected = by_path(shapes)
    faults = [f"{path} is missing" for path in expected if path not in weights]
    faults += [f"{path} is not part of the network" for path in weights if path not in expected]
    faults += [
        f"{path} has shape {weights[path].shape}, not {wanted.shape}"
        for path, wanted in expected.items()
        if path in weights and weights[path].shape != wanted.shape
    ]
    if faults:
        more = f"; and {len(faults) - 5} more" if len(faults) > 5 else ""
        raise T0xError(f"{name} does not match its architecture: {'; '.join(faults[:5])}{more}.")
