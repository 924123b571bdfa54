"""How an encoder-decoder model goes through prefix trees: each input encoded once, in packed rows."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from t0x.models.module import Hidden, Params
from t0x.models.network import Encoded, Network
from t0x.ops.batch import EncoderBatch
from t0x.ops.compute import Compute
from t0x.runtime.stages import Call
from t0x.scoring.output_layer import States
from t0x.scoring.planner import MAX_TREE_POSITIONS, PlannedBatch, plan_batches
from t0x.scoring.prefix_tree import Choices, trees_of
from t0x.scoring.rows import lay_out_trees
from t0x.scoring.steps import decode, encode


@dataclass(frozen=True)
class EncoderDecoderPasses:
    network: Network
    batch_tokens: int
    _prepared: set[tuple[int, ...]] = field(default_factory=set)  # A GPU would wait while they were laid out again.

    def plan(self, pairs: Choices) -> list[PlannedBatch]:
        return plan_batches(trees_of(pairs, True, MAX_TREE_POSITIONS), self.batch_tokens, self.network.compute)

    def prepare(self, prepare: Call, params: Params, batches: Sequence[PlannedBatch]) -> list[Hidden]:
        new = {batch.shape: batch for batch in batches if batch.shape not in self._prepared}
        self._prepared.update(new)
        return [piece for batch in new.values() for piece in self.states(prepare, params, batch)[0]]

    def states(self, call: Call, params: Params, batch: PlannedBatch) -> States:
        network, rows, place = self.network, batch.encoder_rows, self.network.compute.layout.place_rows
        inputs, targets = lay_out_trees(batch.rows, rows * batch.encoder_calls, batch.length, batch.positions)
        parts = [
            encode(call, network, params, place(EncoderBatch(*(x[first : first + rows] for x in inputs))))
            for first in range(0, len(batch.rows), rows)
        ]
        parts += parts[-1:] * (batch.encoder_calls - len(parts))  # Rows of padding can attend to anything.
        encoded = Encoded(call(_join, network.compute, parts), place(inputs.segments))
        hidden, _ = decode(call, network, params, place(targets), encoded, None, [])
        return [hidden], np.greater(targets.segments, 0)


@functools.partial(jax.jit, static_argnums=0)
def _join(compute: Compute, parts: list[Hidden]) -> Hidden:
    """Cast here and not in every layer, since it only ever enters matmuls."""
    return compute.layout.constrain(jnp.concatenate(parts, dtype=compute.dtype), "batch")
