"""Greedy decoding."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, Key

from t0x.scoring.decoding.base import Continuation, Decoding, Generated, IsFinished, Search


@dataclass(frozen=True)
class Greedy(Decoding):
    """Takes the most likely token each time. Its outputs have no score, which would take a softmax."""

    def candidates(
        self, logits: Float[Array, "branches vocab"], keys: Key[Array, " branches"]
    ) -> tuple[Int[Array, "branches 1"], Float[Array, "branches 0"]]:
        # Two plain reductions are faster than an argmax.
        highest, size = logits.max(axis=-1, keepdims=True), logits.shape[-1]
        first = jnp.where(logits == highest, jnp.arange(size, dtype=jnp.float32), size).min(axis=-1, keepdims=True)
        return jnp.where(first < size, first.astype(jnp.int32), -1), highest[:, :0]

    def searches(self, request: Continuation, is_finished: IsFinished) -> list[Search]:
        return [_Path(request.limit, is_finished)]


class _Path(Search):
    def __init__(self, limit: int, is_finished: IsFinished) -> None:
        self._limit, self._is_finished = limit, is_finished
        self._tokens: list[int] = []

    def advance(self, tokens: list[list[int]], scores: list[list[float]]) -> None:
        self.last_tokens = tokens[0]
        self._tokens += tokens[0]
        if len(self._tokens) == self._limit or self._is_finished(self._tokens):
            self.outputs = [Generated(tuple(self._tokens))]
