"""What the places of a decoding cache hold.

The branches of a row share one cache, and nothing in it ever moves. Branches are kept in the order of their parents, so
those that descend from a cached position are a range. A position with none left is free for the next token.

    texts     a b c       place    0 1 2 3 4        Once no text goes through `d`,
              a b d       token    a b c d e        the range of place 3 is empty.
              a e f       range  0:3 0:2 0:1 1:2 2:3
"""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Int

from t0x.ops.attention import Past


class CachedTree:
    """For all the slots of a pool."""

    def __init__(self, slots: int, branches: int) -> None:
        self._branches = branches
        self._fields = np.zeros((3, slots, 1), np.int32)  # Each place's first descendant, their end, and its depth.

    def sizes(self) -> Int[np.ndarray, " slots"]:
        """The places that each slot needs for its next step."""
        starts, ends, _ = self._fields
        is_used = starts < ends
        last_used = (is_used * np.arange(1, starts.shape[1] + 1, dtype=np.int32)).max(axis=1)
        return np.maximum(last_used, is_used.sum(axis=1) + self._branches)

    def take(self, kept: Int[np.ndarray, " slots"], places: int) -> None:
        taken = self._fields[:, kept, :places]
        self._fields = np.pad(taken, [(0, 0), (0, 0), (0, places - taken.shape[2])])

    def start(self, slot: int, length: int) -> None:
        """With a context in the first places."""
        places = np.arange(self._fields.shape[2])
        self._fields[:, slot] = 0 * places, self._branches * (places < length), places

    def grow(self, depths: Int[np.ndarray, "slots branches"]) -> Past:
        """Gives each branch a free place for its new position."""
        starts, ends, cached_depths = self._fields.copy()
        is_free = starts >= ends
        # A slot with no row may have too few. What it holds does not matter.
        free = np.argsort(~is_free, axis=1, kind="stable")[:, : self._branches].astype(np.int32)
        branches = np.broadcast_to(np.arange(self._branches), free.shape)
        np.put_along_axis(self._fields, free[None], np.stack([branches, branches + 1, depths]), axis=2)
        return Past(ends, free, starts, cached_depths)

    def branch(self, parents: Mapping[int, Sequence[int]]) -> None:
        """By slot, the branch that each new branch continues."""
        if not parents:
            return
        slots, width = list(parents), self._branches
        padded = np.array([[*own, *[width] * (width - len(own))] for own in parents.values()])
        children_before = (padded[:, None, :] < np.arange(width + 1)[:, None]).sum(axis=-1)
        self._fields[:2, slots] = np.take_along_axis(children_before[None], self._fields[:2, slots], axis=2)
