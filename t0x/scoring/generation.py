"""Greedy decoding. Rows share a pool of slots: a finished row gives up its slot, and the pool shrinks at the end."""

import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from t0x.errors import T0xError
from t0x.models.module import Params
from t0x.models.network import Encoded, Network
from t0x.ops.attention import Cache, Past
from t0x.ops.batch import START_TOKEN, DecoderBatch, EncoderBatch
from t0x.runtime.mesh import Layout
from t0x.runtime.stages import Call, in_stages
from t0x.scoring.planner import call_size, pack_rows, round_up
from t0x.scoring.prefix_tree import PrefixTree
from t0x.scoring.rows import lay_out_trees
from t0x.scoring.steps import decode, encode
from t0x.tokens.vocabulary import Tokens

_SLOT_BYTES = 2 << 30  # The most that a replica's slots may take; on a GPU, an eighth of its memory.
_FEWEST_SLOTS = 2
_CHEAP_SLOTS = 64  # On an accelerator, a step with fewer takes as long.
_HEADROOM = 32  # Positions by which a cache outgrows its deepest row.


class Continuation(NamedTuple):
    context: Tokens
    limit: int  # The most tokens to add.


@dataclass(eq=False)
class _Row:
    encoded: Tokens  # What the encoder reads, if there is one.
    decoded: list[int]  # What the decoder has read, and then the token that it reads next.
    limit: int
    output: list[int] = field(default_factory=list)


class _Shape(NamedTuple):
    slots: int
    depth: int  # Of the caches.
    length: int  # Of the encoder's output.


def generate(
    pool: "Pool",
    requests: Sequence[Continuation],
    is_finished: Callable[[Sequence[int]], bool],
    on_progress: Callable[[float], Any],
) -> list[Tokens]:
    rows = {
        request: _Row(request.context, [START_TOKEN], request.limit)
        if pool.has_encoder
        else _Row((), list(request.context), request.limit)
        for request in requests
    }
    # Longest first, so that the rows in the pool are alike in length.
    waiting = deque(sorted(rows.values(), key=lambda row: -len(row.encoded) - len(row.decoded)))
    capacity = pool.capacity(waiting) if waiting else 0
    while waiting or pool.rows:
        free = capacity - len(pool.rows)
        # Contexts are read more cheaply many at a time.
        pool.admit([waiting.popleft() for _ in range(min(free, len(waiting)) if 4 * free >= capacity else 0)])
        for row, token in pool.step().items():
            row.decoded.append(token)
            row.output.append(token)
            if len(row.output) == row.limit or is_finished(row.output):
                del pool.rows[row]
        on_progress(1 - (len(waiting) + len(pool.rows)) / len(rows))
    return [tuple(rows[request].output) for request in requests]


class Pool:
    def __init__(self, network: Network, params: Params, output_params: Params, call: Call, batch_tokens: int) -> None:
        self.has_encoder, self._output_params, self._call = network.has_encoder, output_params, call
        self._network, self._params, self._batch_tokens = network, params, batch_tokens
        self._layout = network.compute.layout
        self.rows: dict[_Row, int] = {}  # With their slots.
        self._shape = _Shape(self._layout.replicas, 1, 1)
        self._caches = network.empty_caches(self._shape.slots, 1)
        empty = np.zeros((self._shape.slots, 1, network.config.emb_dim), jnp.dtype(network.compute.dtype))
        self._encoded = self._layout.place_rows(empty)

    def capacity(self, rows: Sequence[_Row]) -> int:
        cache_bytes = sum(x.nbytes for x in jax.tree.leaves(self._caches)) // self._shape.slots
        encoded_bytes = self._encoded.nbytes // self._shape.slots
        largest = max(cache_bytes * (len(row.decoded) + row.limit) + encoded_bytes * len(row.encoded) for row in rows)
        room = (self._layout.gpu_bytes or 8 * _SLOT_BYTES) // 8
        most = max(_FEWEST_SLOTS, min(self._batch_tokens // 8, room // largest))
        return self._layout.replicas << (most.bit_length() - 1)

    def admit(self, joining: Sequence[_Row]) -> None:
        """Makes room for the next step of every row, and reads the contexts of those that join."""
        everyone = [*self.rows, *joining]
        self._reshape(
            _Shape(
                self._slots_for(len(everyone)),
                self._depth_for(everyone),
                round_up(max(len(row.encoded) for row in everyone), (16, 24)),
            )
        )
        self.rows |= zip(joining, sorted({*range(self._shape.slots)} - {*self.rows.values()}), strict=False)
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

    def step(self) -> dict[_Row, int]:
        """Each row's next token."""
        tokens, depths, lengths = fields = np.zeros((3, self._shape.slots, 1), np.int32)
        for row, slot in self.rows.items():
            fields[:, slot, 0] = row.decoded[-1], len(row.decoded) - 1, len(row.encoded)
        ones, is_cached = np.ones_like(tokens), np.arange(self._shape.depth) < depths
        batch, past = self._layout.place_rows(
            (DecoderBatch(tokens, ones, depths, ones), Past(is_cached.astype(np.int32), depths))
        )
        segments = (np.arange(self._shape.length) < lengths).astype(np.int32)
        encoded = Encoded(self._encoded, self._layout.place_rows(segments)) if self.has_encoder else None
        hidden, self._caches = decode(self._call, self._network, self._params, batch, encoded, past, self._caches)
        best = self._layout.to_host(_most_likely(self._call, self._network, self._output_params, hidden))
        if (best[list(self.rows.values())] < 0).any():
            raise T0xError(
                "The model gave non-finite logits: its weights hold NaN or infinity, or its activations overflow."
            )
        return {row: int(best[slot]) for row, slot in self.rows.items()}

    def _slots_for(self, rows: int) -> int:
        """An empty pool is made to measure. One in use changes only by a power of two, since that copies its caches."""
        replicas = self._layout.replicas
        needed, now = -(-rows // replicas), self._shape.slots // replicas
        if not self.rows:
            return replicas * round_up(needed, (_FEWEST_SLOTS, 12, 20, 28))
        fewest = round_up(needed, (_FEWEST_SLOTS if self._layout.platform == "cpu" else _CHEAP_SLOTS,))
        return replicas * (now if needed <= now < 1.5 * fewest else fewest)

    def _depth_for(self, rows: Sequence[_Row]) -> int:
        deepest = max(len(row.decoded) for row in rows)
        final = max(len(row.decoded) + row.limit - len(row.output) - 1 for row in rows)
        wanted = round_up(min(final, max(deepest + _HEADROOM - 1, deepest * 5 // 4)), (32, 40, 48, 56))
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
        if self.has_encoder:
            self._encoded = self._call(_take, (self._layout, shape.length), self._encoded, kept)
        self._shape, self.rows = shape, {row: slot for slot, row in enumerate(self.rows)}

    def _packed(self, rows: Sequence[_Row]) -> Iterator[tuple[DecoderBatch, Int[Array, "rows length"]]]:
        """The contexts end to end, each as a tree of one branch, and the slot of each token's row."""
        slots = {id(tree := PrefixTree(row.encoded or tuple(row.decoded[:-1]))): (tree, self.rows[row]) for row in rows}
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
def _most_likely(network: Network, params: Params, hidden: Float[Array, "slots 1 emb"]) -> Int[Array, " slots"]:
    """Negative where the logits are not finite. Two plain reductions are faster than an argmax."""
    logits = network.run("logits", params, hidden[:, 0])
    highest, size = logits.max(axis=-1, keepdims=True), logits.shape[-1]
    first = jnp.where(logits == highest, jnp.arange(size, dtype=jnp.float32), size).min(axis=-1).astype(jnp.int32)
    return jnp.where(jnp.isfinite(highest[:, 0]) & (first < size), first, -1)
