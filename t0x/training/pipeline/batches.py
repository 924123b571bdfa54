"""Packed rows as the arrays of a training step."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from t0x.errors import T0xError
from t0x.ops.batch import empty_batch
from t0x.runtime.mesh import Layout
from t0x.scoring.rows import lay_out_examples
from t0x.training.microbatch import Microbatch, Totals
from t0x.training.pipeline.examples import Example
from t0x.training.pipeline.packing import PackedRow, RowShape
from t0x.training.settings import TrainSettings

_POSITIONS = (64, 96, 128, 256, 512)


class Size(NamedTuple):
    """Of a row."""

    labels: int
    tokens: int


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


def count(examples: Sequence[Example]) -> Counter[str]:
    """The fields of `Totals`."""
    target_tokens = sum(len(example.targets) for example in examples)
    wrong = sum(example.label_count for example in examples) - target_tokens
    return Counter(examples=len(examples), target_tokens=target_tokens, wrong_choice_tokens=wrong)


def count_by_group(rows: Sequence[PackedRow], first_number: int, settings: TrainSettings) -> Counter[str]:
    """The same for each of the LOSS_NORMALIZING_GROUPS, if there are several, under `<group>/<field>`."""
    counts, size = Counter[str](), settings.batch_size // settings.loss_normalizing_groups
    for number, row in enumerate(rows, first_number) if size < settings.batch_size else ():
        counts.update({f"{number // size}/{name}": own for name, own in count(row).items()})
    return counts


def lay_out(rows: Sequence[PackedRow], first_number: int, shape: RowShape, settings: TrainSettings) -> Microbatch:
    """All the rows at full width, the largest first, and with no denominator in their weights yet.

    A row's wrong-label examples make a negative row, numbered after the whole batch.
    """
    numbered = dict(enumerate(rows, first_number))
    for number, row in enumerate(rows, first_number + settings.batch_size):
        if negative := [Example(e.negative_inputs, e.negative_targets) for e in row if e.negative_targets]:
            numbered[number] = negative
    if len(numbered) > len(rows) and not settings.objective_used.takes_negatives:
        raise T0xError(
            "The mixture has examples with wrong labels, which OBJECTIVE would learn as if they were right. Set "
            "UNLIKELIHOOD_WEIGHT = 0, or heed `batch.is_negative` and set `takes_negatives = True` in its class."
        )

    def padded_size(number: int) -> Size:
        tokens, labels, *_ = map(sum, zip(*map(shape.sizes, numbered[number]), strict=True))
        return _padded(Size(labels, tokens), shape, settings)

    numbers = np.array(sorted(numbered, key=padded_size, reverse=True), np.int32)
    choices = [[[*e.pairs, *((e.inputs, own) for own in e.wrong_choices)] for e in numbered[n]] for n in numbers]
    sizes = _sizes(shape, shape.lengths.targets, shape.length)
    batch = _as_microbatch(lay_out_examples(choices, not shape.joined, *sizes), shape, settings)
    batch.row_numbers[:], batch.is_negative[:] = numbers, numbers >= settings.batch_size
    for slot, number in enumerate(numbers):
        if not any(example.wrong_choices for example in numbered[number]):
            batch.label_choices[slot] = 0  # Every answer of a conversation is a right one.
        weight = settings.unlikelihood_weight if batch.is_negative[slot] else 1
        is_mean = settings.loss_normalizing_factor == "AVERAGE_PER_SEQUENCE"
        shares = [weight / (len(example.targets) if is_mean else 1) for example in numbered[number]]
        batch.weights[slot] = np.take([*shares, 0], batch.label_examples[slot]) * (batch.label_choices[slot] == 0)
    return batch


def row_sizes(laid_out: Microbatch) -> list[Size]:
    tokens = (laid_out.inputs if laid_out.inputs.tokens.size else laid_out.targets).segments
    counts = (np.count_nonzero(x, axis=1).tolist() for x in (laid_out.is_label, tokens))
    return list(map(Size, *counts))


def split(
    laid_out: Microbatch,
    rows: int,
    sizes: Sequence[Size],
    shape: RowShape,
    settings: TrainSettings,
    totals: Mapping[str, int],
) -> list[Microbatch]:
    """Microbatches with their padding cut. `sizes` is the room that each row needs."""
    microbatches, start = [], 0
    counts = Totals(*(np.float32(totals[name]) for name in Totals._fields))
    denominators = _denominators(settings, totals)
    while start < len(sizes):
        # Short rows go several times as many to a microbatch, in no more memory, if there are enough to fill some.
        for times in (4, 2, 1):
            size = _padded(Size(*map(max, zip(*sizes[start : start + rows * times], strict=True))), shape, settings)
            fits = times * size.tokens <= shape.length and times * size.labels <= shape.lengths.targets
            if fits and not settings.microbatch_size and len(sizes) >= 4 * rows * times:
                break
        batch = empty_microbatch(rows * times, shape, settings, size.labels, size.tokens)
        for part, whole in zip(*(jax.tree.leaves(x.replace(totals=None)) for x in (batch, laid_out)), strict=True):
            own = whole[(slice(start, start + len(part)), *map(slice, part.shape[1:]))]
            part[: len(own)] = own
        weights = batch.weights / denominators[batch.row_numbers % settings.batch_size, None]
        microbatches.append(batch.replace(weights=weights, totals=counts))
        start += rows * times
    return microbatches


def _padded(size: Size, shape: RowShape, settings: TrainSettings) -> Size:
    """Up to one of few sizes, because each is compiled."""
    widths, lengths = [*_POSITIONS], [128 * math.ceil(shape.length * quarters / 4 / 128) for quarters in (1, 2, 3)]
    if not settings.pack:
        widths, lengths = [32, *widths], [64, *lengths]
    return Size(
        min([shape.lengths.targets, *(width for width in widths if width >= size.labels)]),
        min([shape.length, *(length for length in lengths if length >= size.tokens)]),
    )


def _denominators(settings: TrainSettings, totals: Mapping[str, int]) -> np.ndarray:
    """For each row of the batch, with T5X's meanings. They are its group's, so microbatching cannot change them."""
    factor, groups = settings.loss_normalizing_factor, settings.loss_normalizing_groups
    rows = settings.batch_size // groups

    def of_group(prefix: str) -> float:
        if not isinstance(factor, str):
            return factor or 1.0
        return {
            "NUM_REAL_TARGET_TOKENS": totals[f"{prefix}target_tokens"],
            "NUM_TOTAL_TARGET_TOKENS": rows * settings.task_feature_lengths.targets,
            "AVERAGE_PER_SEQUENCE": totals[f"{prefix}examples"],
        }[factor]

    return np.repeat([of_group(f"{group}/" * (groups > 1)) for group in range(groups)], rows).astype(np.float32)


def empty_microbatch(
    rows: int, shape: RowShape, settings: TrainSettings, labels: int, length: int | None = None
) -> Any:
    """A `Microbatch` of NumPy arrays, all padding."""
    return _as_microbatch(empty_batch(rows, *_sizes(shape, labels, length or shape.length)), shape, settings)


def _sizes(shape: RowShape, labels: int, length: int) -> tuple[int, int, int]:
    """Of the encoder's rows, the decoder's, and the labels'."""
    return (0, length, labels) if shape.joined else (length, labels, labels)


def _as_microbatch(batch: Any, shape: RowShape, settings: TrainSettings) -> Any:
    if not (shape.joined or settings.objective_used.needs_choices):  # Each position predicts its own label.
        batch = batch.replace(label_positions=None)
    rows, weights = len(batch.labels), np.zeros(batch.labels.shape, np.float32)
    return Microbatch(
        **vars(batch),
        weights=weights,
        is_negative=np.zeros(rows, bool),
        row_numbers=np.zeros(rows, np.int32),
        totals=Totals(*np.ones(len(Totals._fields), np.float32)),
    )
