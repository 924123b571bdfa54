"""The packed rows that a network reads."""

from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Int

Ids = Array | np.ndarray

START_TOKEN = 0  # What T5's decoder reads first.


class EncoderBatch(NamedTuple):
    """Inputs laid end to end. Segments count from 1 within a row, and 0 is padding."""

    tokens: Int[Ids, "rows length"]
    segments: Int[Ids, "rows length"]


class DecoderBatch(NamedTuple):
    """Prefix trees in depth-first order, each in the segment of its input. A plain target is a tree with one branch.

    Position j is an ancestor of position i, or is i, when `j <= i < subtree_ends[j]`.

        choices   [7 1]  [8 9 1]
        tokens        0 7 8 9      (0 starts the decoder; a last token is predicted but never read)
        depths        0 1 1 2
        subtree_ends  4 2 4 4
    """

    tokens: Int[Ids, "rows positions"]
    segments: Int[Ids, "rows positions"]
    depths: Int[Ids, "rows positions"]
    subtree_ends: Int[Ids, "rows positions"]


def empty_encoder_batch(rows: int, length: int) -> np.ndarray:
    """`EncoderBatch`'s fields, stacked and all padding, for a packer to fill."""
    return np.zeros((len(EncoderBatch._fields), rows, length), np.int32)


def empty_decoder_batch(rows: int, positions: int) -> np.ndarray:
    """`DecoderBatch`'s fields, stacked and all padding, for a packer to fill."""
    fields = np.zeros((len(DecoderBatch._fields), rows, positions), np.int32)
    fields[-1] = np.arange(1, positions + 1)
    return fields
