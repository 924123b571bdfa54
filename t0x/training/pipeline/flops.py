"""The arithmetic that training needs: matmuls on real tokens, with no padding and nothing recomputed."""

from collections.abc import Iterable

from t0x.models.network import Network
from t0x.training.pipeline.examples import Example


def training_flops(network: Network, examples: Iterable[Example]) -> int:
    """The gradient costs twice the forward pass; or once more, for an adapter, since the kernels get none."""
    sizes = [((len(e.inputs), e.label_count), (len(e.negative_inputs), len(e.negative_targets))) for e in examples]
    passes = 2 if network.adapter else 3
    return passes * sum(network.forward_flops(*size) for own in sizes for size in own if size[1])
