"""How a decoder-only model goes through prefix trees: a piece at a time, with no padding and no token read twice.

All requests join one depth-first tree, so a context is read once for all its choices, and a few-shot prefix once for
all its rows. Between pieces, only the keys and values on the path to the next position are kept.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from t0x.errors import T0xError
from t0x.models.module import Hidden, Params
from t0x.models.network import Network
from t0x.ops.attention import Past
from t0x.ops.batch import DecoderBatch, empty_decoder_batch
from t0x.runtime.stages import Call
from t0x.scoring.output_layer import States
from t0x.scoring.planner import ATTENTION_BREAK_EVEN, round_up
from t0x.scoring.prefix_tree import Choices, PrefixTree, build_trees, count_positions
from t0x.scoring.steps import decode

_SEQUENCES_PER_TREE = 32  # The tree is cut so that parts can run at once. Each part reads its first sequence anew.
_READING_WEIGHTS = 64  # The positions that a CPU could compute in the time that a call spends on that.
_TREES_SIDE_BY_SIDE = 4


@dataclass(frozen=True)
class Walk:
    """Trees that are read in step, one in each row of a call."""

    trees: list[PrefixTree]
    cache_depth: int
    rows: int
    piece: int  # Positions of one tree in one call.

    @property
    def size(self) -> int:
        return sum(map(len, self.trees))

    @property
    def cost(self) -> float:
        """A CPU's time, in positions."""
        calls = math.ceil(max(map(len, self.trees)) / self.piece)
        return calls * (_READING_WEIGHTS + self.rows * self.piece * (1 + self.piece / ATTENTION_BREAK_EVEN))


@dataclass(frozen=True)
class DecoderPasses:
    network: Network
    positions: int  # Of one replica in one call.

    def plan(self, pairs: Choices) -> list[Walk]:
        longest = max((len(context) + len(tokens) - 1 for context, tokens in pairs), default=1)
        if longest > self.network.config.max_positions:
            raise T0xError(
                f"A request needs {longest:,} positions, and the model has {self.network.config.max_positions:,}."
            )
        total, layout = count_positions(pairs), self.network.compute.layout

        def walks(rows: int, piece: int) -> list[Walk]:
            at_once = rows * (2 if layout.replicas == 1 else 1)  # One device runs two walks at once.
            parts = at_once * math.ceil(total / (at_once * _SEQUENCES_PER_TREE * longest)) if total > 8 * longest else 1
            trees = list(build_trees(pairs, piece * math.ceil((total / parts + longest * (parts > 1) / rows) / piece)))
            return [Walk(trees[at : at + rows], round_up(longest), rows, piece) for at in range(0, len(trees), rows)]

        plans = [walks(layout.replicas, self.positions)]
        # More trees in shorter pieces make larger matmuls and less attention. But each has its own cache and prefix.
        if layout.platform == "cpu" and layout.mesh is None and longest <= 2 * self.positions:
            plans.append(walks(_TREES_SIDE_BY_SIDE, math.ceil(self.positions / 2)))
        return min(plans, key=lambda plan: sum(walk.cost for walk in plan))

    def prepare(self, prepare: Call, params: Params, walks: Sequence[Walk]) -> list[Hidden]:
        shapes = {past.subtree_ends.shape: (piece, past) for walk in walks for piece, past in self._pieces(walk)}
        caches = jax.eval_shape(lambda: self.network.empty_caches(walks[0].rows, walks[0].cache_depth)) if walks else []
        return [decode(prepare, self.network, params, piece, None, past, caches)[0] for piece, past in shapes.values()]

    def states(self, call: Call, params: Params, walk: Walk) -> States:
        layout, states = self.network.compute.layout, []
        caches = self.network.empty_caches(walk.rows, walk.cache_depth)
        for piece, past in map(layout.place_rows, self._pieces(walk)):
            hidden, caches = decode(call, self.network, params, piece, None, past, caches)
            states.append(hidden)
        sizes = [len(tree) for tree in self._rows(walk)]
        return states, np.arange(len(states) * walk.piece) < np.array(sizes)[:, None]

    def _rows(self, walk: Walk) -> list[PrefixTree]:
        return walk.trees + [PrefixTree(())] * (walk.rows - len(walk.trees))

    def _pieces(self, walk: Walk) -> Iterator[tuple[DecoderBatch, Past]]:
        rows = [np.array([tree.tokens, tree.depths, tree.subtree_ends], np.int32) for tree in self._rows(walk)]
        cached_ends = np.zeros((len(rows), walk.cache_depth), np.int32)  # Of the position cached at each depth.
        for start in range(0, max(map(len, walk.trees)), walk.piece):
            fields = empty_decoder_batch(len(rows), walk.piece)
            slots = np.full((len(rows), walk.piece), walk.cache_depth, np.int32)
            before = cached_ends - np.int32(start)
            for number, row in enumerate(rows):
                tokens, depths, ends = row[:, start : start + walk.piece]
                fields[:, number, : len(tokens)] = tokens, np.ones(len(tokens)), depths, ends - start
                is_needed = ends > start + len(tokens)
                slots[number, : len(tokens)][is_needed] = depths[is_needed]
                cached_ends[number, depths[is_needed]] = ends[is_needed]
            batch = DecoderBatch(*fields)
            yield batch, Past(before[:, : round_up(int(batch.depths[:, 0].max()))], slots)
