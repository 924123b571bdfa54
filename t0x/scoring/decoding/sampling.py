"""Seeded sampling, with a temperature, top-k and top-p."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, Key

from t0x.errors import T0xError, unknown_name
from t0x.scoring.decoding.base import Continuation, Decoding, Generated, IsFinished, Search
from t0x.scoring.decoding.blocks import BLOCK, in_blocks, top_k

_MOST_BRANCHES = 8  # Samples that share a context. One that has finished idles until the others have.

Weights = Float[Array, "branches blocks block"]  # In proportion to the tokens' probabilities.


@dataclass(frozen=True)
class Sampling(Decoding):
    """Draws `num_outputs` texts, whose random numbers depend only on `seed`, the request's key and the text's number.

    The logits are divided by `temperature`. Then the `top_k` most likely tokens are kept, and of those the fewest that
    hold `top_p` of their probability. A tie at either edge is kept whole.

    A text's score is its log-likelihood under the model. `sort="model"` puts the most likely first, and
    `sort="sampled"` scores and sorts them under the distribution from which they were drawn.
    """

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    num_outputs: int = 1
    seed: int = 0
    sort: Literal["model", "sampled"] | None = None

    is_random = True

    def __post_init__(self) -> None:
        if not 0 < self.temperature < math.inf or not (self.top_p is None or 0 < self.top_p <= 1):
            raise T0xError(f"Sampling needs a temperature above 0, and top_p above 0 and at most 1: {self}.")
        if self.num_outputs < 1 or (self.top_k is not None and self.top_k < 1):
            raise T0xError(f"Sampling needs top_k and num_outputs of at least 1: {self}.")
        if self.sort not in (None, "model", "sampled"):
            raise unknown_name("order of samples", self.sort, ("model", "sampled"))

    @property
    def branches(self) -> int:
        return math.ceil(self.num_outputs / math.ceil(self.num_outputs / _MOST_BRANCHES))

    def candidates(
        self, logits: Float[Array, "branches vocab"], keys: Key[Array, " branches"]
    ) -> tuple[Int[Array, "branches 1"], Float[Array, "branches 1"]]:
        shifted = in_blocks(logits - logits.max(axis=-1, keepdims=True))
        weights = jnp.exp(shifted / max(self.temperature, 1e-30))  # A smaller one is 0 in float32.
        if self.top_k and self.top_k < logits.shape[1]:
            weights = jnp.where(shifted >= top_k(shifted, self.top_k)[0][:, -1:, None], weights, 0)
        top_p = None if self.top_p == 1 else self.top_p
        tokens = _draw_from_nucleus(weights, keys, top_p) if top_p else _draw(weights, weights.sum(axis=-1), keys)
        if self.sort == "sampled":
            total = _nucleus_weight(weights, top_p) if top_p else weights.sum(axis=(1, 2))
            scores = jnp.log(_at(weights, tokens) / total)
        else:
            scores = _at(shifted, tokens) - jnp.log(jnp.exp(shifted).sum(axis=(1, 2)))
        return tokens[:, None], scores[:, None]

    def searches(self, request: Continuation, is_finished: IsFinished) -> list[Search]:
        names = (f"{self.seed}/{request.key}/{number}".encode() for number in range(self.num_outputs))
        seeds, size = [int.from_bytes(hashlib.sha256(name).digest()[:8]) for name in names], self.branches
        return [_Samples(seeds[at : at + size], request.limit, is_finished) for at in range(0, len(seeds), size)]

    def ordered(self, outputs: list[Generated]) -> list[Generated]:
        return sorted(outputs, key=lambda output: -(output.score or 0)) if self.sort else outputs


class _Samples(Search):
    def __init__(self, seeds: Sequence[int], limit: int, is_finished: IsFinished) -> None:
        self.seeds, self._limit, self._is_finished = seeds, limit, is_finished
        self._texts: list[list[int]] = [[] for _ in seeds]
        self._scores, self._open = [0.0] * len(seeds), list(range(len(seeds)))

    def advance(self, tokens: list[list[int]], scores: list[list[float]]) -> None:
        texts = self._texts
        for branch in self._open:
            texts[branch] += tokens[branch]
            self._scores[branch] += scores[branch][0]
        self._open = [n for n in self._open if len(texts[n]) < self._limit and not self._is_finished(texts[n])]
        self.last_tokens = [text[-1] for text in texts]
        if not self._open:
            self.outputs = list(map(Generated, map(tuple, texts), self._scores))


def _draw(
    weights: Weights, by_block: Float[Array, "branches blocks"], keys: Key[Array, " branches"], floor: Array | int = 0
) -> Int[Array, " branches"]:
    """A block, and then one of its tokens that weigh more than `floor`, each by the Gumbel-max trick.

    One uniform number against cumulative sums would be cheaper. But rounding, which varies with the batch, would then
    move every boundary between tokens, and so change a draw thousands of times as often.
    """
    blocks = weights.shape[1]
    noise = jax.vmap(lambda key: jax.random.gumbel(key, (blocks + BLOCK,)))(keys)
    block = jnp.argmax(jnp.log(by_block) + noise[:, :blocks], axis=-1)
    own = jnp.take_along_axis(weights, block[:, None, None], axis=1)[:, 0]
    return block * BLOCK + jnp.argmax(jnp.where(own > floor, jnp.log(own) + noise[:, blocks:], -jnp.inf), axis=-1)


def _draw_from_nucleus(weights: Weights, keys: Key[Array, " branches"], top_p: float) -> Int[Array, " branches"]:
    """By rejection, which takes a few sums where finding the nucleus would take a sort.

    A token is in the nucleus if the likelier tokens hold less than `top_p`. If it is not, the nucleus is among those,
    and so the next draw is too. That halves the probability that is left, on average.
    """
    by_block = weights.sum(axis=-1)
    enough = top_p * by_block.sum(axis=-1)

    def attempt(state: Any) -> Any:
        number, is_open, tokens, floor, by_block = state
        own_keys = jax.vmap(jax.random.fold_in, (0, None))(keys, number)
        tokens = jnp.where(is_open, _draw(weights, by_block, own_keys, floor[:, None]), tokens)
        floor = _at(weights, tokens)
        likelier = jnp.where(weights > floor[:, None, None], weights, 0).sum(axis=-1)
        mass = likelier.sum(axis=-1)
        return number + 1, (mass >= enough) & (mass > 0), tokens, floor, likelier

    is_open = jnp.ones(len(weights), bool)
    start = jnp.int32(0), is_open, jnp.zeros(len(weights), jnp.int32), jnp.zeros_like(enough), by_block
    return jax.lax.while_loop(lambda state: state[1].any(), attempt, start)[2]


def _nucleus_weight(weights: Weights, top_p: float) -> Float[Array, " branches"]:
    ranked = jnp.sort(weights.reshape(len(weights), -1), descending=True)
    is_kept = ranked.cumsum(axis=-1) - ranked < top_p * ranked.sum(axis=-1, keepdims=True)
    return jnp.where(ranked >= jnp.where(is_kept, ranked, 1).min(axis=-1, keepdims=True), ranked, 0).sum(axis=-1)


def _at(values: Weights, tokens: Int[Array, " branches"]) -> Float[Array, " branches"]:
    return jnp.take_along_axis(values.reshape(len(values), -1), tokens[:, None], axis=1)[:, 0]
