"""The pure functions that run a network's stacks, in scoring and in generation."""

import functools
from collections.abc import Sequence

from t0x.models.module import Hidden, Params
from t0x.models.network import Encoded, Network
from t0x.ops.attention import Cache, Past
from t0x.ops.batch import DecoderBatch, EncoderBatch
from t0x.runtime.stages import in_stages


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
