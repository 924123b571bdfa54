"""How an encoder-decoder model goes through prefix trees: each input encoded once, in packed rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from t0x.models.stages import Hidden, Params, Run, Stage
from t0x.models.t5 import T5
from t0x.ops.batch import START_TOKEN, DecoderBatch, EncoderBatch, empty_decoder_batch, empty_encoder_batch
from t0x.scoring.planner import MAX_TREE_POSITIONS, Batch, plan_batches
from t0x.scoring.prefix_tree import build_trees
from t0x.tokens.vocabulary import Tokens


@dataclass(frozen=True)
class T5Passes:
    network: T5
    batch_tokens: int
    _prepared: set[tuple[int, ...]] = field(default_factory=set)

    def plan(self, continuations: Mapping[Tokens, Sequence[Tokens]]) -> list[Batch]:
        trees = [
            tree
            for context, own in continuations.items()
            for tree in build_trees((((START_TOKEN,), tokens) for tokens in own), MAX_TREE_POSITIONS, context)
        ]
        return plan_batches(trees, self.batch_tokens, self.network.compute)

    def prepare(self, params: Params, batches: Sequence[Batch], run: Run) -> None:
        for batch in batches:
            if batch.shape not in self._prepared:
                self.states(params, batch, run)
                self._prepared.add(batch.shape)

    def states(
        self, params: Params, batch: Batch, run: Run
    ) -> tuple[list[Float[Array, "rows positions emb"]], Bool[np.ndarray, "rows positions"]]:
        inputs, targets = _lay_out(batch)
        place = self.network.compute.layout.place_rows
        encoded = [
            self.network.encode(
                params, place(EncoderBatch(*(x[row : row + batch.encoder_rows] for x in inputs))), run=run
            )
            for row in range(0, len(batch.rows), batch.encoder_rows)
        ]
        encoded += encoded[-1:] * (batch.encoder_calls - len(encoded))  # Rows of padding can attend to anything.
        joined = run(_Join(self.network.config, self.network.compute), {}, encoded)
        hidden, _ = self.network.decode(params, place(targets), joined, place(inputs.segments), run=run)
        return [hidden], np.greater(targets.segments, 0)


class _Join(Stage):
    def __call__(self, pieces: list[Hidden]) -> Hidden:
        """Rounded here and not in every layer, since it only ever enters products."""
        return self.compute.layout.constrain(jnp.concatenate(pieces, dtype=self.compute.dtype), "batch")


def _lay_out(batch: Batch) -> tuple[EncoderBatch, DecoderBatch]:
    rows = batch.encoder_rows * batch.encoder_calls
    inputs, targets = empty_encoder_batch(rows, batch.length), empty_decoder_batch(rows, batch.positions)
    for number, row in enumerate(batch.rows):
        token = position = 0
        for segment, tree in enumerate(row, 1):
            inputs[:, number, token : token + len(tree.context)] = tree.context, [segment] * len(tree.context)
            ends = np.add(tree.subtree_ends, position)
            targets[:, number, position : position + len(tree)] = tree.tokens, [segment] * len(tree), tree.depths, ends
            token, position = token + len(tree.context), position + len(tree)
    return EncoderBatch(*inputs), DecoderBatch(*targets)
