"""The packed rows that a network reads."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jaxtyping import Bool, Float, Int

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


class Batch(struct.PyTreeNode):
    """Rows that a network reads, and the tokens that it is to predict: its labels."""

    inputs: EncoderBatch  # Of length 0 for a decoder-only model, whose inputs are in `targets`.
    targets: DecoderBatch
    labels: Int[Ids, "rows labels"]
    label_positions: Int[Ids, "rows labels"] | None  # Where in `targets` each is predicted; None if in that order.
    label_examples: Int[Ids, "rows labels"]  # Which example of the row each belongs to, from 0; -1 for padding.
    label_choices: Int[Ids, "rows labels"]  # And which choice of that example. In training, 0 is the right one.

    @property
    def is_label(self) -> Bool[Ids, "rows labels"]:
        """False for padding."""
        return self.label_examples >= 0

    def sum_by_choice(self, values: Float[Ids, "rows labels"]) -> Float[Array, "rows examples choices"]:
        """Adds up a value of each label. Both new axes are as long as `labels`, with zeros where a row has fewer."""
        numbers = np.arange(self.labels.shape[1])
        of_example, of_choice = (x[..., None] == numbers for x in (self.label_examples, self.label_choices))
        return jnp.einsum("rle,rlc->rec", jnp.where(of_example, values[..., None], 0.0), of_choice, precision="highest")


def empty_batch(rows: int, length: int, positions: int, labels: int) -> Any:
    """A `Batch` of NumPy arrays, all padding."""
    tokens, places, examples, choices = np.zeros((4, rows, labels), np.int32)
    inputs, targets = empty_encoder_batch(rows, length), empty_decoder_batch(rows, positions)
    return Batch(EncoderBatch(*inputs), DecoderBatch(*targets), tokens, places, examples - 1, choices)
