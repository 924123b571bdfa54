"""The sizes of a pool's arrays. Spare room is wasted work, and each new shape is a copy and a program to compile."""

from typing import NamedTuple

from t0x.ops.cross_attention import PAGE
from t0x.runtime.mesh import Layout
from t0x.scoring.planner import round_up

FEWEST_SLOTS = 2

_CHEAP_POSITIONS = {"cpu": 8}  # A step with fewer takes as long.
_CHEAP_ON_ACCELERATORS = 64
_FEWEST_IN_FINE_STEPS = 32  # Positions.
_HEADROOM = 32  # Positions by which a cache outgrows its deepest row.


class Shape(NamedTuple):
    slots: int
    depth: int  # Of the caches.
    length: int  # Of the encoder's output.
    pages: int  # The most of that output's pages that hold tokens. 0 where attention reads all of it.

    @property
    def is_paged(self) -> bool:
        """Whether attention can pass over enough pages to pay for picking out the rest."""
        return 0 < 4 * self.pages * PAGE <= 3 * self.slots * self.length and not self.length % PAGE


class Needs(NamedTuple):
    """Of each row in the next step."""

    places: list[int]  # In the caches.
    most_places: list[int]  # That the row could come to need.
    lengths: list[int]  # Of the encoder's output.


def choose_shape(layout: Layout, branches: int, needs: Needs, now: Shape | None) -> Shape:
    """An empty pool, which has no shape `now`, is made to measure."""
    slots, longest = _slots(layout, branches, len(needs.places), now), max(needs.lengths)
    depth, length = _depth(branches, needs, now), round_up(longest, (16, 24))
    if layout.platform != "cpu" or layout.mesh or not longest:
        return Shape(slots, depth, length, 0)
    used = sum(-(-own // PAGE) for own in needs.lengths)
    if now and now.is_paged and now.length // 4 < longest <= now.length:
        length = now.length  # Pages make spare length nearly free.
    is_settled = now and (slots, depth, length) == now[:3] and now.pages // 2 < used <= now.pages
    return Shape(slots, depth, length, now.pages if now and is_settled else round_up(used, (2, 3)))


def _slots(layout: Layout, branches: int, rows: int, now: Shape | None) -> int:
    """A pool in use changes by a power of two. A CPU pays for every idle slot, so it also takes the sizes between."""
    needed, is_cpu = -(-rows // layout.replicas), layout.platform == "cpu"
    if now is None:
        return layout.replicas * round_up(needed, (FEWEST_SLOTS, 12, 20, 28, *(36, 44) * is_cpu))
    cheap = round_up(_CHEAP_POSITIONS.get(layout.platform, _CHEAP_ON_ACCELERATORS) // branches, (FEWEST_SLOTS,))
    is_fine = is_cpu and needed * branches > _FEWEST_IN_FINE_STEPS
    fewest, current = round_up(needed, (2, 3) if is_fine else (cheap,)), now.slots // layout.replicas
    return layout.replicas * (current if needed <= current < (1.25 if is_fine else 1.5) * fewest else fewest)


def _depth(branches: int, needs: Needs, now: Shape | None) -> int:
    deepest = max(needs.places)
    roomy = max(deepest + _HEADROOM * min(branches, 2) - 1, deepest * 5 // 4)
    wanted = round_up(min(max(needs.most_places), roomy), (32, 40, 48, 56))
    return now.depth if now and deepest <= now.depth < 2 * wanted else wanted
