"""Packs an encoder's inputs and their prefix trees into batches of few shapes, with little padding."""

import bisect
import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from t0x.ops.compute import Compute
from t0x.scoring.prefix_tree import PrefixTree

MAX_TREE_POSITIONS = 512

Trees = list[PrefixTree]  # Of one row.

ATTENTION_BREAK_EVEN = 2000  # The row length at which attention costs as much as the rest of a layer.
_LENGTHS = (64, 192)  # Of rows, times any power of two.
_POSITIONS = (1, 3)  # Of the decoder's rows, likewise.
_FUSED_ROW = 1024  # Longer rows pack no better, and the decoder's own attention grows with them.
_NEW_SHAPE_PENALTY = 1.05  # A length not used yet must be this much cheaper, to pay for compiling it.
_ROW_POSITIONS = 128  # Trees stop joining a row beyond this.
_FEWEST_CALLS = 8
_ENCODER_CALLS = 8  # At most this many feed one decoder call.


@dataclass(frozen=True)
class PlannedBatch:
    """One decoder call, and the encoder calls that feed it. It may have fewer rows than its shape."""

    rows: Sequence[Trees]
    length: int
    positions: int
    encoder_rows: int
    encoder_calls: int

    @property
    def trees(self) -> list[PrefixTree]:
        return [tree for row in self.rows for tree in row]

    @property
    def size(self) -> int:
        return len(self.rows) * (self.length + self.positions)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.length, self.positions, self.encoder_rows, self.encoder_calls


def plan_batches(trees: Sequence[PrefixTree], batch_tokens: int, compute: Compute = Compute()) -> list[PlannedBatch]:
    """Per replica, an encoder call takes about `batch_tokens` tokens, and a decoder call a quarter as many."""
    replicas = compute.layout.replicas
    call_tokens = call_size(trees, batch_tokens, replicas)
    return [
        batch
        for length, encoder_rows, rows in pack_rows(trees, call_tokens, compute)
        for batch in _group_rows(rows, length, encoder_rows, call_tokens * replicas // 4)
    ]


def call_size(trees: Sequence[PrefixTree], batch_tokens: int, replicas: int, calls: int = _FEWEST_CALLS) -> int:
    """A small job gets smaller calls, or one call would be mostly padding, with none to run beside it."""
    share = sum(len(tree.context) for tree in trees) // (calls * replicas)
    return min(batch_tokens, max(batch_tokens // 4, 1 << share.bit_length()))


@functools.cache
def _ladder(*starts: int) -> list[int]:
    return sorted(start << power for start in starts for power in range(24))


def round_up(size: int, starts: tuple[int, ...] = _LENGTHS) -> int:
    """To one of `starts` times a power of two, so that few shapes are compiled."""
    ladder = _ladder(*starts)
    return ladder[bisect.bisect_left(ladder, size)]


def _row_lengths(shortest: int) -> list[int]:
    """The lengths worth trying for a row that holds `shortest` tokens: 64, 128, 192, 256, 384, 512, 768 and so on."""
    ladder = _ladder(*_LENGTHS)
    first = bisect.bisect_left(ladder, shortest)
    return ladder[first : first + 3]


def pack_rows(trees: Sequence[PrefixTree], batch_tokens: int, compute: Compute) -> list[tuple[int, int, list[Trees]]]:
    """Best fit, longest first, one encoder call at a time, at the row length that wastes least.

    Returns each length, the number of such rows in a call, and all its rows.
    """
    waiting = sorted(trees, key=lambda tree: (len(tree.context), tree.context))
    sizes = [len(tree.context) for tree in waiting]
    rows: dict[int, list[Trees]] = defaultdict(list)

    def rows_per_call(length: int) -> int:
        return compute.layout.replicas * max(1, round(batch_tokens / length))

    def cost_per_token(length: int, filled: list[list[int]]) -> float:
        cost = rows_per_call(length) * length * (1 + length / ATTENTION_BREAK_EVEN)
        return cost * (1 if length in rows else _NEW_SHAPE_PENALTY) / sum(sizes[i] for row in filled for i in row)

    while waiting:
        lengths = _row_lengths(sizes[-1])
        if compute.attention == "fused":  # It skips what a segment does not reach, so one long row suits all.
            lengths = [round_up(max(sizes[-1], min(batch_tokens, _FUSED_ROW)))]
        trials = [(length, _fill(waiting, sizes, length, rows_per_call(length))) for length in lengths]
        length, filled = min(trials, key=lambda trial: cost_per_token(*trial))
        rows[length] += [[waiting[index] for index in row] for row in filled]
        for index in sorted((index for row in filled for index in row), reverse=True):
            del waiting[index], sizes[index]
    return [(length, rows_per_call(length), own) for length, own in rows.items()]


def _fill(waiting: Sequence[PrefixTree], sizes: Sequence[int], length: int, count: int) -> list[list[int]]:
    """Indices into `waiting`, which is sorted by size, for up to `count` rows."""
    taken: set[int] = set()
    rows = []
    for _ in range(count):
        row: list[int] = []
        room, positions, index = length, 0, len(sizes)
        while (index := min(index, bisect.bisect_right(sizes, room)) - 1) >= 0:
            if index in taken:
                continue
            if row and positions + len(waiting[index]) > max(_ROW_POSITIONS, length):
                break
            row.append(index)
            taken.add(index)
            room, positions = room - sizes[index], positions + len(waiting[index])
        rows.append(row)
    return [row for row in rows if row]


def _group_rows(rows: list[Trees], length: int, encoder_rows: int, decoder_positions: int) -> Iterator[PlannedBatch]:
    """Joins encoder calls whose rows have about as many positions. A small decoder call is bound by reading weights."""
    rows = sorted(rows, key=_positions, reverse=True)
    start, previous = 0, 0
    while start < len(rows):
        positions = round_up(_positions(rows[start]), _POSITIONS)
        calls = min(max(1, decoder_positions // (encoder_rows * positions)), _ENCODER_CALLS)
        if positions != previous:  # Its shape is new in any case, so it need be no larger than the rows left.
            calls = min(calls, math.ceil((len(rows) - start) / encoder_rows))
        yield PlannedBatch(rows[start : start + encoder_rows * calls], length, positions, encoder_rows, calls)
        start, previous = start + encoder_rows * calls, positions


def _positions(row: Trees) -> int:
    return sum(map(len, row))
