"""The decoding loop. Rows share a pool of slots: a finished row gives up its slot, and the pool shrinks at the end.

A slot has a row's branches, be they beams or samples, so they share the encoder's output and the context's cache.
"""

import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, UInt32

from t0x.errors import T0xError
from t0x.models.module import Params
from t0x.models.network import Encoded, Network
from t0x.ops.attention import Cache, Past
from t0x.ops.batch import START_TOKEN, DecoderBatch, EncoderBatch
from t0x.runtime.mesh import Layout
from t0x.runtime.stages import Call, in_stages
from t0x.scoring.cached_tree import CachedTree
from t0x.scoring.decoding.base import Continuation, Decoding, Generated, IsFinished, Search
from t0x.scoring.planner import call_size, pack_rows, round_up
from t0x.scoring.prefix_tree import PrefixTree
from t0x.scoring.rows import lay_out_trees
from t0x.scoring.steps import decode, encode
from t0x.tokens.vocabulary import Tokens

_SLOT_BYTES = 2 << 30  # The most that a replica's slots may take; on a GPU, an eighth of its memory.
_FEWEST_SLOTS = 2
_CHEAP_SLOTS = 64  # On an accelerator, a step with fewer takes as long.
_HEADROOM = 32  # Positions by which a cache outgrows its deepest row.


@dataclass(eq=False)
class _Row:
    encoded: Tokens  # What the encoder reads, if there is one.
    prefix: Tokens  # What the decoder reads before it writes.
    limit: int
    search: Search


class _Slots(NamedTuple):
    """What the host knows of each slot, as arrays, so that a step takes little Python for each row."""

    tokens: Int[np.ndarray, "slots branches"]  # What each branch reads next.
    seeds: UInt32[np.ndarray, "slots branches 2"]
    depths: Int[np.ndarray, " slots"]  # Of those tokens.
    steps_left: Int[np.ndarray, " slots"]  # 0 if the slot has no row.
    most_places: Int[np.ndarray, " slots"]  # That the row could come to need in the caches.
    lengths: Int[np.ndarray, " slots"]  # Of the encoder's output.


class _Shape(NamedTuple):
    slots: int
    depth: int  # Of the caches.
    length: int  # Of the encoder's output.


def generate(
    pool: "Pool", requests: Sequence[Continuation], is_finished: IsFinished, on_progress: Callable[[float], Any]
) -> list[list[Generated]]:
    decoding = pool.decoding
    requests = requests if decoding.is_random else [request._replace(key=None) for request in requests]
    searches = {request: decoding.searches(request, is_finished) for request in requests}
    rows = [
        _Row(context, (START_TOKEN,), limit, search) if pool.has_encoder else _Row((), context, limit, search)
        for (context, limit, _), own in searches.items()
        for search in own
    ]
    # Longest first, so that the rows in the pool are alike in length.
    waiting = deque(sorted(rows, key=lambda row: -len(row.encoded) - len(row.prefix)))
    capacity = pool.capacity(waiting) if waiting else 0
    while waiting or pool.rows:
        free = capacity - len(pool.rows)
        # Contexts are read more cheaply many at a time.
        pool.admit([waiting.popleft() for _ in range(min(free, len(waiting)) if 4 * free >= capacity else 0)])
        pool.step()
        on_progress(1 - (len(waiting) + len(pool.rows)) / len(rows))
    return [decoding.ordered([one for search in searches[request] for one in search.outputs]) for request in requests]


class Pool:
    def __init__(
        self, network: Network, params: Params, output_params: Params, call: Call, batch_tokens: int, decoding: Decoding
    ) -> None:
        self.has_encoder, self._output_params, self._call = network.has_encoder, output_params, call
        self.decoding, self._branches = decoding, decoding.branches
        self._network, self._params, self._batch_tokens = network, params, batch_tokens
        self._layout = network.compute.layout
        self.rows: dict[_Row, int] = {}  # With their slots.
        self._shape = _Shape(self._layout.replicas, 1, 1)
        slots, branches = self._shape.slots, self._branches
        self._tree = CachedTree(slots, branches) if branches > 1 else None  # One branch lies in order of depth.
        by_branch = np.zeros((slots, branches), np.int32), np.zeros((slots, branches, 2), np.uint32)
        self._slots = _Slots(*by_branch, *np.zeros((4, slots), np.int32))
        self._caches = network.empty_caches(self._shape.slots, 1)
        empty = np.zeros((self._shape.slots, 1, network.encoder_config.emb_dim), jnp.dtype(network.compute.dtype))
        self._encoded = self._layout.place_rows(empty)

    def capacity(self, rows: Sequence[_Row]) -> int:
        cache_bytes = sum(x.nbytes for x in jax.tree.leaves(self._caches)) // self._shape.slots
        encoded_bytes = self._encoded.nbytes // self._shape.slots
        largest = max(cache_bytes * (self._most_places(row) + 1) + encoded_bytes * len(row.encoded) for row in rows)
        room = (self._layout.gpu_bytes or 8 * _SLOT_BYTES) // 8
        most = max(_FEWEST_SLOTS, min(self._batch_tokens // 8 // self._branches, room // largest))
        return self._layout.replicas << (most.bit_length() - 1)

    def admit(self, joining: Sequence[_Row]) -> None:
        """Makes room for the next step of every row, and reads the contexts of those that join."""
        is_live = self._slots.steps_left > 0
        length = max([int(self._slots.lengths.max(where=is_live, initial=0)), *(len(row.encoded) for row in joining)])
        count = self._slots_for(len(self.rows) + len(joining))
        self._reshape(_Shape(count, self._depth_for(joining, is_live), round_up(length, (16, 24))))
        if not joining:
            return
        for row, slot in zip(joining, np.flatnonzero(self._slots.steps_left == 0).tolist(), strict=False):
            self._seat(row, slot)
        for batch, slots in self._packed(joining):
            places = batch.depths
            if self.has_encoder:
                encoded = encode(self._call, self._network, self._params, EncoderBatch(batch.tokens, batch.segments))
                self._encoded = self._call(_scatter, self._layout, self._encoded, encoded, slots, places)
                continue
            rows, length = batch.tokens.shape
            index = np.broadcast_to(np.arange(length, dtype=np.int32), (rows, length))
            keep_all, empty = (
                self._layout.place_rows(Past(index[:, :0], index)),
                self._network.empty_caches(rows, length),
            )
            _, read = decode(self._call, self._network, self._params, batch, None, keep_all, empty)
            self._caches = jax.tree.map(
                lambda old, new, at=(slots, places): self._call(_scatter, self._layout, old, new, *at),
                self._caches,
                read,
            )

    def _seat(self, row: _Row, slot: int) -> None:
        self.rows[row], depth = slot, len(row.prefix) - 1
        seeds = [divmod(seed, 1 << 32) for seed in self._padded(row.search.seeds)] if row.search.seeds else 0
        values = row.prefix[-1], seeds, depth, row.limit, self._most_places(row), len(row.encoded)
        for field, value in zip(self._slots, values, strict=True):
            field[slot] = value
        if self._tree:
            self._tree.start(slot, depth)

    def step(self) -> None:
        """Advances every row's search by a token, and lets go of those that end."""
        (tokens, scores), own = self._candidates(), self._slots
        chosen: list[int] = []
        for row, slot in list(self.rows.items()):
            (search := row.search).advance(tokens[slot], scores[slot])
            if search.outputs:
                del self.rows[row]
                own.steps_left[slot] = 0
            else:
                chosen += self._padded(search.last_tokens) if self._tree else search.last_tokens
        live = np.fromiter(self.rows.values(), int)
        own.tokens[live] = np.reshape(chosen, (-1, self._branches))
        own.depths[live] += 1
        own.steps_left[live] -= 1
        if not own.steps_left[live].all():
            raise T0xError(f"A search of {self.decoding} has reached its limit, and has no outputs.")
        if self._tree:
            self._tree.branch({slot: row.search.parents for row, slot in self.rows.items() if row.search.parents})

    def _candidates(self) -> tuple[list[list[list[int]]], list[list[list[float]]]]:
        """By slot and branch."""
        tokens, seeds, depths, steps_left, _, lengths = self._slots
        is_live = steps_left > 0
        depths = np.repeat((depths * is_live)[:, None], self._branches, axis=1)
        ones = np.ones_like(tokens)
        past = (
            self._tree.grow(depths)
            if self._tree
            else Past((np.arange(self._shape.depth) < depths).astype(np.int32), depths)
        )
        batch = DecoderBatch(tokens.copy(), ones, depths, ones.cumsum(axis=1, dtype=np.int32))
        key_data = np.concatenate([seeds, depths[..., None].astype(np.uint32)], axis=-1)
        batch, past, key_data = self._layout.place_rows((batch, past, key_data))
        segments = (np.arange(self._shape.length) < lengths[:, None]).astype(np.int32)
        encoded = Encoded(self._encoded, self._layout.place_rows(segments)) if self.has_encoder else None
        hidden, self._caches = decode(self._call, self._network, self._params, batch, encoded, past, self._caches)
        chosen = _choose(self._call, (self._network, self.decoding), self._output_params, hidden, key_data)
        best = self._layout.to_host(chosen[0])
        if (best[is_live] < 0).any():
            raise T0xError(
                "The model gave non-finite logits: its weights hold NaN or infinity, or its activations overflow."
            )
        if not chosen[1].size:
            return best.tolist(), [[[]] * self._branches] * len(best)
        return best.tolist(), self._layout.to_host(chosen[1]).tolist()

    def _padded(self, values: Sequence[int]) -> Sequence[int]:
        """The last stands in for the branches that have none."""
        missing = self._branches - len(values)
        return [*values, *[values[-1]] * missing] if missing else values

    def _slots_for(self, rows: int) -> int:
        """An empty pool is made to measure. One in use changes only by a power of two, since that copies its caches."""
        replicas = self._layout.replicas
        needed, now = -(-rows // replicas), self._shape.slots // replicas
        if not self.rows:
            return replicas * round_up(needed, (_FEWEST_SLOTS, 12, 20, 28))
        cheap = _FEWEST_SLOTS if self._layout.platform == "cpu" else round_up(_CHEAP_SLOTS // self._branches, (2,))
        fewest = round_up(needed, (cheap,))
        return replicas * (now if needed <= now < 1.5 * fewest else fewest)

    def _most_places(self, row: _Row) -> int:
        return len(row.prefix) - 1 + self._branches * row.limit

    def _depth_for(self, joining: Sequence[_Row], is_live: Bool[np.ndarray, " slots"]) -> int:
        branches = self._branches
        sizes = self._tree.sizes() if self._tree else self._slots.depths + 1
        deepest = max([int(sizes.max(where=is_live, initial=0)), *(len(row.prefix) - 1 + branches for row in joining)])
        final = max([int(self._slots.most_places.max(where=is_live, initial=0)), *map(self._most_places, joining)])
        roomy = max(deepest + _HEADROOM * min(branches, 2) - 1, deepest * 5 // 4)
        wanted = round_up(min(final, roomy), (32, 40, 48, 56))
        return self._shape.depth if self.rows and deepest <= self._shape.depth < 2 * wanted else wanted

    def _reshape(self, shape: _Shape) -> None:
        if shape == self._shape:
            return
        kept = np.zeros(shape.slots, np.int32)
        kept[: len(self.rows)] = list(self.rows.values())
        if self.rows:
            for layer, cache in enumerate(self._caches):  # One by one, so that old and new are never both whole.
                self._caches[layer] = Cache(*(self._call(_take, (self._layout, shape.depth), x, kept) for x in cache))
        else:
            self._caches.clear()
            self._caches = self._network.empty_caches(shape.slots, shape.depth)
        self._slots = _Slots(*(field[kept] for field in self._slots))
        self._slots.steps_left[len(self.rows) :] = 0
        if self._tree:
            self._tree.take(kept, shape.depth)
        if self.has_encoder:
            self._encoded = self._call(_take, (self._layout, shape.length), self._encoded, kept)
        self._shape, self.rows = shape, {row: slot for slot, row in enumerate(self.rows)}

    def _packed(self, rows: Sequence[_Row]) -> Iterator[tuple[DecoderBatch, Int[Array, "rows length"]]]:
        """The contexts end to end, each as a tree of one branch, and the slot of each token's row."""
        slots = {id(tree := PrefixTree(row.encoded or row.prefix[:-1])): (tree, self.rows[row]) for row in rows}
        trees = [tree for tree, _ in slots.values() if tree.context]
        call_tokens = call_size(trees, self._batch_tokens, self._layout.replicas)
        for length, count, packed in pack_rows(trees, call_tokens, self._network.compute):
            for start in range(0, len(packed), count):
                own = packed[start : start + count]
                _, batch = lay_out_trees([[PrefixTree.of(t.context) for t in row] for row in own], count, 0, length)
                by_token = np.full((count, length), self._shape.slots, np.int32)  # Padding goes to no slot.
                for row, segments, of_tokens in zip(own, batch.segments, by_token, strict=False):
                    of_tokens[:] = np.take([self._shape.slots, *(slots[id(tree)][1] for tree in row)], segments)
                yield self._layout.place_rows((batch, by_token))


def _split_by_slot(layout: Layout, x: Array) -> Array:
    return layout.constrain(x, "batch", "heads" if x.ndim == 4 else None)


@functools.partial(jax.jit, static_argnums=0)
def _take(target: tuple[Layout, int], x: Float[Array, "slots ... length dim"], kept: Int[Array, " new_slots"]) -> Array:
    layout, length = target
    taken = x[kept, ..., :length, :]
    return _split_by_slot(layout, jnp.pad(taken, [(0, 0)] * (x.ndim - 2) + [(0, length - taken.shape[-2]), (0, 0)]))


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _scatter(
    layout: Layout,
    x: Float[Array, "slots ... depth dim"],
    values: Float[Array, "rows ... length dim"],
    slots: Int[Array, "rows length"],
    places: Int[Array, "rows length"],
) -> Array:
    values = jnp.moveaxis(values, -2, 1).astype(x.dtype)
    return _split_by_slot(layout, x.at[slots, ..., places, :].set(values, mode="drop", unique_indices=True))


@in_stages
def _choose(
    static: tuple[Network, Decoding],
    params: Params,
    hidden: Float[Array, "slots branches emb"],
    key_data: UInt32[Array, "slots branches 3"],
) -> tuple[Int[Array, "slots branches candidates"], Float[Array, "slots branches scores"]]:
    """Tokens are negative where the logits are not finite. A key is made of a branch's seed and its depth."""
    network, decoding = static
    logits, key_data = network.run("logits", params, hidden.reshape(-1, hidden.shape[-1])), key_data.reshape(-1, 3)
    keys = jax.vmap(jax.random.fold_in)(jax.random.wrap_key_data(key_data[:, :2], impl="threefry2x32"), key_data[:, 2])
    tokens, scores = decoding.candidates(logits, keys)
    is_sound = jnp.isfinite(logits.max(axis=-1, keepdims=True)) & ~jnp.isnan(scores).any(axis=-1, keepdims=True)
    tokens, scores = (x.reshape(*hidden.shape[:2], x.shape[-1]) for x in (jnp.where(is_sound, tokens, -1), scores))
    return tokens, scores
