"""Rows that are generated side by side, in slots. A finished row gives up its slot, and the pool shrinks at the end.

A slot has a row's branches, be they beams or samples, so they share the encoder's output and the context's cache.
"""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, UInt32

from t0x.errors import T0xError
from t0x.models.module import Params
from t0x.models.network import Encoded, Network
from t0x.ops.attention import Cache, Past
from t0x.ops.batch import DecoderBatch
from t0x.ops.cross_attention import PAGE
from t0x.runtime.stages import in_stages
from t0x.scoring.cached_tree import CachedTree
from t0x.scoring.contexts import Context, Reading, plan_readings
from t0x.scoring.decoding.base import Decoding, Search
from t0x.scoring.pool_shape import FEWEST_SLOTS, Needs, Shape, choose_shape
from t0x.scoring.slot_moves import copy_to_slots, on_each_replica, take_slots
from t0x.scoring.steps import Runner, decode
from t0x.tokens.vocabulary import Tokens

_SLOT_BYTES = 2 << 30  # The most that a replica's slots may take; on a GPU, an eighth of its memory.

Candidates = tuple[list[list[list[int]]], list[list[list[float]]]]  # Tokens and scores, by slot and branch.


@dataclass(eq=False)
class Row:
    encoded: Tokens  # What the encoder reads, if there is one.
    prefix: Tokens  # What the decoder reads before it writes.
    limit: int
    search: Search

    @property
    def context(self) -> Tokens:
        """What is read before the first step."""
        return self.encoded or self.prefix[:-1]


class _Slots(NamedTuple):
    """What the host knows of each slot, as arrays, so that a step takes little Python for each row."""

    tokens: Int[np.ndarray, "slots branches"]  # What each branch reads next.
    seeds: UInt32[np.ndarray, "slots branches 2"]
    depths: Int[np.ndarray, " slots"]  # Of those tokens.
    steps_left: Int[np.ndarray, " slots"]  # 0 if the slot has no row.
    most_places: Int[np.ndarray, " slots"]  # That the row could come to need in the caches.
    lengths: Int[np.ndarray, " slots"]  # Of the encoder's output.


class Pool:
    """One of `sharers` pools, which divide the memory. Call `plan`, `step` and `advance` in turn."""

    def __init__(self, runner: Runner, decoding: Decoding, rows: Sequence[Row], sharers: int) -> None:
        self._runner, self._decoding, self._branches = runner, decoding, decoding.branches
        self._network = network = runner.network
        self._layout = network.compute.layout
        self.unfinished = len(rows)
        self.rows: dict[Row, int] = {}  # With their slots.
        self._shape = Shape(self._layout.replicas, 1, 1, 0)
        slots, branches = self._shape.slots, self._branches
        self._tree = CachedTree(slots, branches) if branches > 1 else None  # One branch lies in order of depth.
        by_branch = np.zeros((slots, branches), np.int32), np.zeros((slots, branches, 2), np.uint32)
        self._slots = _Slots(*by_branch, *np.zeros((4, slots), np.int32))
        self._caches = network.empty_caches(slots, 1)
        empty = np.zeros((slots, 1, network.encoder_config.emb_dim), jnp.dtype(network.compute.dtype))
        self._encoded = self._layout.place_rows(empty)
        self._capacity = self._most_slots(rows, sharers)
        self._waiting = self._in_turn(rows)
        self._joining: deque[tuple[Row, Context | None]] = deque()

    def plan(self) -> Shape:
        """Picks the rows that join at the next step, and gives the least shape for it."""
        free, own, branches = self._capacity - len(self.rows), self._slots, self._branches
        # An idle slot costs a CPU as much as a busy one. An accelerator would lose more by filling one at a time.
        is_time = self._layout.platform == "cpu" or 4 * free >= self._capacity
        self._joining.extend(itertools.islice(self._waiting, free * is_time))
        is_live, joining = own.steps_left > 0, [row for row, _ in self._joining]
        places = self._tree.sizes() if self._tree else own.depths + 1
        needs = Needs(
            places=[*places[is_live].tolist(), *(len(row.prefix) - 1 + branches for row in joining)],
            most_places=[*own.most_places[is_live].tolist(), *map(self._most_places, joining)],
            lengths=[*own.lengths[is_live].tolist(), *(len(row.encoded) for row in joining)],
        )
        return choose_shape(self._layout, branches, needs, self._shape if self.rows else None)

    def step(self, shape: Shape) -> Candidates:
        """Copies in the contexts of the rows that join, and runs the model once."""
        self._reshape(shape)
        by_turns = np.arange(shape.slots).reshape(self._layout.replicas, -1).T  # So that the replicas fill evenly.
        free = by_turns[self._slots.steps_left[by_turns] == 0]
        for (row, _), slot in zip(self._joining, free.tolist(), strict=False):
            self._seat(row, slot)
        taken = (self._joining.popleft() for _ in range(len(self._joining)))  # So each reading is freed once copied.
        for reading, group in itertools.groupby(taken, lambda pair: pair[1] and pair[1].reading):
            if reading:
                self._copy_from(reading, {self.rows[row]: context.sources for row, context in group if context})
        return self._candidates()

    def _most_slots(self, rows: Sequence[Row], sharers: int) -> int:
        cache_bytes = sum(x.nbytes for x in jax.tree.leaves(self._caches)) // self._shape.slots
        encoded_bytes = self._encoded.nbytes // self._shape.slots
        largest = max(cache_bytes * (self._most_places(row) + 1) + encoded_bytes * len(row.encoded) for row in rows)
        room = (self._layout.gpu_bytes or 8 * _SLOT_BYTES) // 8 // sharers
        most = max(FEWEST_SLOTS, min(self._runner.batch_tokens // 8 // self._branches, room // largest))
        return self._layout.replicas << (most.bit_length() - 1)

    def _in_turn(self, rows: Sequence[Row]) -> Iterator[tuple[Row, Context | None]]:
        """A poolful is planned at a time, so that calls are full and rows stay roughly in order."""
        for start in range(0, len(rows), self._capacity):
            by_context = defaultdict(list)
            for row in rows[start : start + self._capacity]:
                by_context[row.context].append(row)
            yield from ((row, None) for row in by_context.pop((), ()))
            for tokens, context in plan_readings(self._runner, list(by_context)):
                yield from ((row, context) for row in by_context[tokens])

    def _copy_from(self, reading: Reading, sources: dict[int, Int[np.ndarray, " tokens"]]) -> None:
        moves = np.hstack([[own, np.full(len(own), slot), np.arange(len(own))] for slot, own in sources.items()])
        shape, has_encoder = reading.batch.tokens.shape, self._network.has_encoder
        arrays = [self._encoded] if has_encoder else jax.tree.leaves(self._caches)
        replicas = self._layout.replicas
        receivers, moves[1] = np.divmod(moves[1], self._shape.slots // replicas)
        # A shared prefix goes to several slots, so there may be more moves than the reading has tokens.
        for start in range(0, np.bincount(receivers).max(), size := math.prod(shape) // replicas):
            padded = np.full((3, replicas, size), self._shape.slots, np.int32)  # Padding goes to no slot.
            for replica in range(replicas):
                part = moves[:, receivers == replica][:, start : start + size]
                padded[:, replica, : part.shape[1]] = part
            where = self._layout.place_rows(tuple(padded.reshape(3, *shape)))
            for number, values in enumerate(reading.values):
                arrays[number] = self._runner.call(copy_to_slots, self._layout, arrays[number], values, *where)
        if has_encoder:
            self._encoded = arrays[0]
        else:
            self._caches = jax.tree.unflatten(jax.tree.structure(self._caches), arrays)

    def _seat(self, row: Row, slot: int) -> None:
        self.rows[row], depth = slot, len(row.prefix) - 1
        seeds = [divmod(seed, 1 << 32) for seed in self._padded(row.search.seeds)] if row.search.seeds else 0
        values = row.prefix[-1], seeds, depth, row.limit, self._most_places(row), len(row.encoded)
        for field, value in zip(self._slots, values, strict=True):
            field[slot] = value
        if self._tree:
            self._tree.start(slot, depth)

    def advance(self, tokens: list[list[list[int]]], scores: list[list[list[float]]]) -> None:
        """Advances every row's search by a token, and lets go of those that end."""
        own = self._slots
        chosen: list[int] = []
        for row, slot in list(self.rows.items()):
            (search := row.search).advance(tokens[slot], scores[slot])
            if search.outputs:
                del self.rows[row]
                own.steps_left[slot] = 0
                self.unfinished -= 1
            else:
                chosen += self._padded(search.last_tokens) if self._tree else search.last_tokens
        live = np.fromiter(self.rows.values(), int)
        own.tokens[live] = np.reshape(chosen, (-1, self._branches))
        own.depths[live] += 1
        own.steps_left[live] -= 1
        if not own.steps_left[live].all():
            raise T0xError(f"A search of {self._decoding} has reached its limit, and has no outputs.")
        if self._tree:
            self._tree.branch({slot: row.search.parents for row, slot in self.rows.items() if row.search.parents})

    def _candidates(self) -> Candidates:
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
        runner, network = self._runner, self._network
        params, output_params = runner.weights_for(tokens.size)
        encoded = self._memory(lengths * is_live) if network.has_encoder else None
        hidden, self._caches = decode(runner.call, network, params, batch, encoded, past, self._caches)
        chosen = _choose(runner.call, (network, self._decoding), output_params, hidden, key_data)
        best = self._layout.to_host(chosen[0])
        if (best[is_live] < 0).any():
            raise T0xError(
                "The model gave non-finite logits: its weights hold NaN or infinity, or its activations overflow."
            )
        if not chosen[1].size:
            return best.tolist(), [[[]] * self._branches] * len(best)
        return best.tolist(), self._layout.to_host(chosen[1]).tolist()

    def _memory(self, lengths: Int[np.ndarray, " slots"]) -> Encoded:
        segments = (np.arange(self._shape.length) < lengths[:, None]).astype(np.int32)
        encoded = Encoded(self._encoded, self._layout.place_rows(segments))
        if not self._shape.is_paged:
            return encoded
        used = np.flatnonzero(is_used := segments[:, ::PAGE]).astype(np.int32)
        return encoded._replace(pages=np.pad(used, (0, self._shape.pages - len(used)), constant_values=is_used.size))

    def _padded(self, values: Sequence[int]) -> Sequence[int]:
        """The last stands in for the branches that have none."""
        missing = self._branches - len(values)
        return [*values, *[values[-1]] * missing] if missing else values

    def _most_places(self, row: Row) -> int:
        return len(row.prefix) - 1 + self._branches * row.limit

    def _reshape(self, shape: Shape) -> None:
        old, self._shape = self._shape, shape
        if shape._replace(pages=0) == old._replace(pages=0):
            return
        call, kept = self._runner.call, np.zeros(shape.slots, np.int32)
        kept[: len(self.rows)] = list(self.rows.values())
        if self.rows:
            for layer, cache in enumerate(self._caches):  # One by one, so that old and new are never both whole.
                self._caches[layer] = Cache(*(call(take_slots, (self._layout, shape.depth), x, kept) for x in cache))
        else:
            self._caches.clear()
            self._caches = self._network.empty_caches(shape.slots, shape.depth)
        self._slots = _Slots(*(field[kept] for field in self._slots))
        self._slots.steps_left[len(self.rows) :] = 0
        if self._tree:
            self._tree.take(kept, shape.depth)
        if self._network.has_encoder:
            self._encoded = call(take_slots, (self._layout, shape.length), self._encoded, kept)
        self.rows = {row: slot for slot, row in enumerate(self.rows)}


@in_stages
def _choose(
    static: tuple[Network, Decoding],
    params: Params,
    hidden: Float[Array, "slots branches emb"],
    key_data: UInt32[Array, "slots branches 3"],
) -> tuple[Int[Array, "slots branches candidates"], Float[Array, "slots branches scores"]]:
    """Tokens are negative where the logits are not finite. A key is made of a branch's seed and its depth."""
    network, decoding = static

    def candidates(logits: Array, key_data: Array) -> tuple[Array, Array]:
        seeds = jax.random.wrap_key_data(key_data[:, :2], impl="threefry2x32")
        return decoding.candidates(logits, jax.vmap(jax.random.fold_in)(seeds, key_data[:, 2]))

    logits = network.run("logits", params, hidden.reshape(-1, hidden.shape[-1]))
    tokens, scores = on_each_replica(network.compute.layout, candidates, logits, key_data.reshape(-1, 3))
    is_sound = jnp.isfinite(logits.max(axis=-1, keepdims=True)) & ~jnp.isnan(scores).any(axis=-1, keepdims=True)
    tokens, scores = (x.reshape(*hidden.shape[:2], x.shape[-1]) for x in (jnp.where(is_sound, tokens, -1), scores))
    return tokens, scores
