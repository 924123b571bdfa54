"""Packed rows as the arrays of a training step."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from t0x.errors import T0xError
from t0x.ops.batch import START_TOKEN, DecoderBatch, EncoderBatch, Ids, empty_decoder_batch, empty_encoder_batch
from t0x.runtime.mesh import Layout
from t0x.training.pipeline.examples import Example
from t0x.training.pipeline.packing import PackedRow, RowShape
from t0x.training.settings import TrainSettings

_POSITIONS = (64, 96, 128, 256, 512)


class Size(NamedTuple):
    """Of a row."""

    labels: int
    tokens: int


class Microbatch(NamedTuple):
    inputs: EncoderBatch  # Of length 0 for a decoder-only model, whose inputs are in `targets`.
    targets: DecoderBatch
    labels: Int[Ids, "rows positions"]
    label_positions: Int[Ids, "rows positions"]  # Where in `targets` each label is predicted.
    weights: Float[Ids, "rows positions"]  # Each label's share of the whole batch's loss.
    is_negative: Bool[Ids, " rows"]
    row_numbers: Int[Ids, " rows"]  # In the whole batch. They seed the dropout.


def check_sizes(settings: TrainSettings, layout: Layout) -> None:
    rest = settings.batch_size % layout.replicas
    if rest or (settings.microbatch_size or 0) % layout.replicas:
        name = "batch_size" if rest else "microbatch_size"
        raise T0xError(
            f"{settings.macro(name)} is {getattr(settings, name)}, but must be a multiple of {layout.replicas}, the "
            "number of ways in which MESH splits a batch."
        )


def microbatch_size(settings: TrainSettings, layout: Layout, tokens: int) -> int:
    """Rows over all replicas. By default, as many as divide the batch and give a replica no more than `tokens`."""
    check_sizes(settings, layout)
    if settings.microbatch_size:
        return min(settings.microbatch_size, settings.batch_size)
    per_replica = settings.batch_size // layout.replicas
    limit = max(1, tokens // max(settings.task_feature_lengths.inputs, settings.task_feature_lengths.targets))
    return layout.replicas * max(size for size in range(1, limit + 1) if per_replica % size == 0)


def lay_out(rows: Sequence[PackedRow], first_number: int, shape: RowShape, settings: TrainSettings) -> Microbatch:
    """All the rows at full width, the largest first, and with no denominator in their weights yet.

    A row's wrong-label examples make a twin row, numbered after the whole batch.
    """
    numbered = dict(enumerate(rows, first_number))
    for number, row in enumerate(rows, first_number + settings.batch_size):
        if twin := [Example(e.negative_inputs, e.negative_targets) for e in row if e.negative_targets]:
            numbered[number] = twin
    batch = empty_microbatch(len(numbered), shape, shape.lengths.targets)
    per_example = settings.loss_normalizing_factor == "AVERAGE_PER_SEQUENCE"

    def rounded_size(number: int) -> Size:
        tokens, labels, *_ = map(sum, zip(*map(shape.sizes, numbered[number]), strict=True))
        return _rounded(Size(labels, tokens), shape, settings)

    for slot, number in enumerate(sorted(numbered, key=rounded_size, reverse=True)):
        batch.row_numbers[slot], batch.is_negative[slot] = number, number >= settings.batch_size
        weight = settings.unlikelihood_weight if number >= settings.batch_size else 1
        _fill_row(batch, slot, numbered[number], shape, weight, per_example)
    return batch


def row_sizes(laid_out: Microbatch) -> list[Size]:
    tokens = (laid_out.inputs if laid_out.inputs.tokens.size else laid_out.targets).segments
    counts = (np.count_nonzero(x, axis=1).tolist() for x in (laid_out.weights, tokens))
    return list(map(Size, *counts))


def split(
    laid_out: Microbatch, rows: int, sizes: Sequence[Size], shape: RowShape, settings: TrainSettings, denominator: float
) -> list[Microbatch]:
    """Microbatches with their padding cut. `sizes` is the room that each row needs."""
    microbatches, start = [], 0
    while start < len(sizes):
        # Short rows go several times as many to a microbatch, in no more memory, if there are enough to fill some.
        for times in (4, 2, 1):
            size = _rounded(Size(*map(max, zip(*sizes[start : start + rows * times], strict=True))), shape, settings)
            fits = times * size.tokens <= shape.length and times * size.labels <= shape.lengths.targets
            if fits and not settings.microbatch_size and len(sizes) >= 4 * rows * times:
                break
        batch = empty_microbatch(rows * times, shape, size.labels, size.tokens)
        for part, whole in zip(jax.tree.leaves(batch), jax.tree.leaves(laid_out), strict=True):
            own = whole[(slice(start, start + len(part)), *map(slice, part.shape[1:]))]
            part[: len(own)] = own
        microbatches.append(batch._replace(weights=batch.weights / np.float32(denominator)))
        start += rows * times
    return microbatches


def _rounded(size: Size, shape: RowShape, settings: TrainSettings) -> Size:
    """Up to one of few sizes, because each is compiled."""
    widths, lengths = [*_POSITIONS], [128 * math.ceil(shape.length * quarters / 4 / 128) for quarters in (1, 2, 3)]
    if not settings.pack:
        widths, lengths = [32, *widths], [64, *lengths]
    return Size(
        min([shape.lengths.targets, *(width for width in widths if width >= size.labels)]),
        min([shape.length, *(length for length in lengths if length >= size.tokens)]),
    )


def denominator(settings: TrainSettings, examples: int, target_tokens: int) -> float:
    """One for the whole batch, with T5X's meanings, so that microbatching cannot change the gradient."""
    factor = settings.loss_normalizing_factor
    if isinstance(factor, str):
        return {
            "NUM_REAL_TARGET_TOKENS": target_tokens,
            "NUM_TOTAL_TARGET_TOKENS": settings.batch_size * settings.task_feature_lengths.targets,
            "AVERAGE_PER_SEQUENCE": examples,
        }[factor]
    return factor or 1.0


def empty_microbatch(rows: int, shape: RowShape, positions: int, length: int | None = None) -> Any:
    """A `Microbatch` of NumPy arrays, all padding."""
    length = length or shape.length
    return Microbatch(
        EncoderBatch(*empty_encoder_batch(rows, 0 if shape.joined else length)),
        DecoderBatch(*empty_decoder_batch(rows, length if shape.joined else positions)),
        *(np.zeros((rows, positions), dtype) for dtype in (np.int32, np.int32, np.float32)),
        *(np.zeros(rows, dtype) for dtype in (bool, np.int32)),
    )


def _fill_row(batch: Any, slot: int, row: PackedRow, shape: RowShape, weight: float, per_example: bool) -> None:
    def write(fields: Sequence[np.ndarray], start: int, *values: Any) -> int:
        end = start + len(values[0])
        for field, value in zip(fields, values, strict=True):
            field[slot, start:end] = value
        return end

    token = position = label = 0
    for segment, (inputs, targets, *_) in enumerate(row, 1):
        if not shape.joined:
            token = write(batch.inputs, token, inputs, segment)
        read = (inputs if shape.joined else (START_TOKEN,)) + targets[:-1]
        position = write(batch.targets, position, read, segment, range(len(read)), position + len(read))
        predicting, share = range(position - len(targets), position), weight / (len(targets) if per_example else 1)
        label = write([batch.labels, batch.label_positions, batch.weights], label, targets, predicting, share)
