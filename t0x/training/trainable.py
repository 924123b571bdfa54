"""Which weights train, and the form in which a step reads the weights."""

import re
from collections import Counter

from t0x.errors import T0xError
from t0x.models.adapters import ADAPTER_WEIGHTS
from t0x.models.adapting import is_adapters, matching
from t0x.models.module import Params
from t0x.models.network import Network
from t0x.models.weights import by_path, constrain_weights, joined, split, stacked, stacked_path
from t0x.ops.matmul import cast_kernels
from t0x.training.settings import TrainSettings


def split_trainable(params: Params, settings: TrainSettings) -> tuple[Params, Params]:
    """The weights that train, and the frozen ones."""
    if settings.adapter:
        return split(params, is_adapters)
    if settings.trainable is None:
        return params, {}
    return split(params, set(matching(settings.trainable, by_path(params), "TRAINABLE")).__contains__)


def can_scan(trainable: Params, frozen: Params, is_asked: bool) -> bool:
    """A loop over layers needs them alike: in which of their weights train, and in having an adapter."""
    stacks = Counter(stacked_path(path) for path in by_path(trainable) if stacked_path(path) != path)
    layers = Counter(stacked_path(path) for path in by_path(joined(trainable, frozen)))
    # An adapter's weight is counted against the kernel that it lies beside.
    if all(count == layers[re.sub(f"/{ADAPTER_WEIGHTS}/.*", "/kernel", path)] for path, count in stacks.items()):
        return True
    if is_asked:
        raise T0xError("SCAN_LAYERS needs the same weights to train in every layer of a stack. Set it to False.")
    return False


def for_step(network: Network, params: Params) -> Params:
    """With kernels in the dtype of the matmuls, and layers stacked if they are scanned."""
    cast = cast_kernels(params, network.compute.dtype)
    return constrain_weights(network, stacked(cast) if network.compute.scan_layers else cast)
