"""Examples laid end to end in rows of arrays, for scoring, generation and training alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from t0x.ops.batch import DecoderBatch, EncoderBatch, empty_batch
from t0x.scoring.prefix_tree import Choices, PrefixTree, trees_of


def lay_out_trees(
    rows: Sequence[Sequence[PrefixTree]], count: int, length: int, positions: int
) -> tuple[EncoderBatch, DecoderBatch]:
    """In `count` rows, of which any after those given are padding. Each tree has a segment."""
    batch = empty_batch(count, length, positions, 0)
    for number, row in enumerate(rows):
        _write_trees(batch, number, row)
    return batch.inputs, batch.targets


def lay_out_examples(
    rows: Sequence[Sequence[Choices]], has_encoder: bool, length: int, positions: int, labels: int
) -> Any:
    """A `Batch` of NumPy arrays. The choices of an example that share a context share one reading of it."""
    batch = empty_batch(len(rows), length, positions, labels)
    fields = batch.labels, batch.label_positions, batch.label_examples, batch.label_choices
    for number, row in enumerate(rows):
        trees: list[PrefixTree] = []
        position = label = 0
        for example, choices in enumerate(row):
            predicting = {}
            for tree in trees_of(choices, has_encoder):
                for (prefix, continuation), path in tree.paths.items():
                    predicting[tree.context if has_encoder else prefix, continuation] = np.add(path, position)
                trees.append(tree)
                position += len(tree)
            for choice, pair in enumerate(choices):
                label = _write(fields, number, label, pair[1], predicting[pair], example, choice)
        _write_trees(batch, number, trees)
    return batch


def _write_trees(batch: Any, number: int, row: Sequence[PrefixTree]) -> None:
    token = position = 0
    for segment, tree in enumerate(row, 1):
        token = _write(batch.inputs, number, token, tree.context, segment)
        ends = np.add(tree.subtree_ends, position)
        position = _write(batch.targets, number, position, tree.tokens, segment, tree.depths, ends)


def _write(fields: Sequence[np.ndarray], row: int, start: int, *values: Any) -> int:
    """Returns where the values end. The first has their length."""
    end = start + len(values[0])
    for field, value in zip(fields, values, strict=True):
        field[row, start:end] = value
    return end
