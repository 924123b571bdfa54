"""Reads the contexts from which generation starts: in full calls, and a prefix that several share only once."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from t0x.ops.attention import Past
from t0x.ops.batch import DecoderBatch, EncoderBatch
from t0x.scoring.planner import call_size, pack_rows, round_up
from t0x.scoring.prefix_tree import PrefixTree, build_trees, count_positions
from t0x.scoring.rows import lay_out_trees
from t0x.scoring.steps import Runner, decode, encode
from t0x.tokens.vocabulary import Tokens

_FEWEST_CALLS = 4
_WORTH_SHARING = 0.85  # Of the tokens. Trees pack less tightly than single contexts, so they must save more than that.


@dataclass(eq=False)
class Reading:
    """One call. It runs when its first context is needed, and its values are freed with the last."""

    runner: Runner
    batch: DecoderBatch

    @functools.cached_property
    def values(self) -> list[Float[Array, "rows ... length dim"]]:
        """The encoder's output; or with no encoder, each layer's keys and values."""
        call, network, params = self.runner.call, self.runner.network, self.runner.params
        place, (rows, length) = network.compute.layout.place_rows, self.batch.tokens.shape
        if network.has_encoder:
            return [encode(call, network, params, place(EncoderBatch(self.batch.tokens, self.batch.segments)))]
        index = np.broadcast_to(np.arange(length, dtype=np.int32), (rows, length))
        batch, keep_all = place((self.batch, Past(index[:, :0], index)))
        return jax.tree.leaves(
            decode(call, network, params, batch, None, keep_all, network.empty_caches(rows, length))[1]
        )


class Context(NamedTuple):
    reading: Reading
    sources: Int[np.ndarray, " tokens"]  # Where each token is, counting through the reading's rows.


def plan_readings(runner: Runner, contexts: Sequence[Tokens]) -> Iterator[tuple[Tokens, Context]]:
    """Each distinct context, in the order of the calls. None may be empty."""
    distinct, compute = list(dict.fromkeys(contexts)), runner.network.compute
    pairs: list[tuple[Tokens, Tokens]] = [((), (*context, 0)) for context in distinct]  # A last token is not read.
    if runner.network.has_encoder or count_positions(pairs) > _WORTH_SHARING * sum(map(len, distinct)):
        trees = [tree for pair in pairs for tree in build_trees([pair], 0)]
    else:
        trees = list(build_trees(pairs, round_up(max(128, 3 * max(map(len, distinct)) // 2))))
    # The planner packs by the length of a tree's context.
    stand_ins = {id(stand_in := PrefixTree(tuple(tree.tokens))): (stand_in, tree) for tree in trees}
    sizes = [stand_in for stand_in, _ in stand_ins.values()]
    call_tokens = call_size(sizes, runner.batch_tokens, compute.layout.replicas, _FEWEST_CALLS)
    for length, count, packed in pack_rows(sizes, call_tokens, compute):
        for first in range(0, len(packed), count):
            rows = [[stand_ins[id(stand_in)][1] for stand_in in row] for row in packed[first : first + count]]
            reading = Reading(runner, lay_out_trees(rows, count, 0, length)[1])
            for number, row in enumerate(rows):
                start = number * length
                for tree in row:
                    for (_, tokens), path in tree.paths.items():
                        yield tokens[:-1], Context(reading, np.add(path, start))
                    start += len(tree)
