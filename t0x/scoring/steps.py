"""The pure functions that run a network's stacks, in scoring and in generation."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from t0x.models.module import Hidden, Params
from t0x.models.network import Encoded, Network
from t0x.ops.attention import Cache, Past
from t0x.ops.batch import DecoderBatch, EncoderBatch
from t0x.runtime.stages import Call, in_stages


class Runner(NamedTuple):
    """A network, with what it takes to run it."""

    network: Network
    params: Params
    # For a step of so many positions: the weights for the stack, and those for the output layer.
    weights_for: Callable[[int], tuple[Params, Params]]
    call: Call
    batch_tokens: int


@in_stages
def encode(network: Network, params: Params, inputs: EncoderBatch) -> Hidden:
    return network.run("encode", params, inputs).states


@functools.partial(in_stages, donate=True)
def decode(
    network: Network,
    params: Params,
    targets: DecoderBatch,
    encoded: Encoded | None,
    past: Past | None,
    caches: Sequence[Cache],
) -> tuple[Hidden, list[Cache]]:
    return network.run("decode", params, targets, encoded, past, caches)
