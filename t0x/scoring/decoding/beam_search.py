"""Beam search, under the rule of transformers or of T5X."""

import math
from dataclasses import dataclass
from typing import Literal

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, Key

from t0x.errors import T0xError, unknown_name
from t0x.scoring.decoding.base import Continuation, Decoding, Generated, IsFinished, Search
from t0x.scoring.decoding.blocks import in_blocks, top_k

_LENGTH_PENALTIES = {"transformers": 1.0, "early_stopping": 1.0, "t5x": 0.6}
_SPARE_CANDIDATES = 2  # So that even one or two beams stay filled where a model has several stop tokens.


@dataclass(frozen=True)
class BeamSearch(Decoding):
    """Keeps the `beams` most likely unfinished texts at each step, and gives the best `num_outputs` that finished.

    A finished text of n tokens scores its log-likelihood divided by `n ** length_penalty` under the rule
    "transformers", or by `((5 + n) / 6) ** length_penalty` under "t5x". The penalty defaults to 1 and to 0.6.
    The rule "early_stopping" is that of transformers with `early_stopping=True`: it ends once `beams` texts have.
    """

    beams: int = 4
    length_penalty: float | None = None
    rule: Literal["transformers", "early_stopping", "t5x"] = "transformers"
    num_outputs: int = 1

    def __post_init__(self) -> None:
        if self.rule not in _LENGTH_PENALTIES:
            raise unknown_name("rule of beam search", self.rule, _LENGTH_PENALTIES)
        if not 1 <= self.num_outputs <= self.beams:
            raise T0xError(f"A search with {self.beams} beams cannot give {self.num_outputs} texts.")
        if self.rule == "t5x" and (self.length_penalty or 0) < 0:
            raise T0xError("Under T5X's rule, the length penalty must not be negative.")

    @property
    def branches(self) -> int:
        return self.beams

    def candidates(
        self, logits: Float[Array, "branches vocab"], keys: Key[Array, " branches"]
    ) -> tuple[Int[Array, "branches candidates"], Float[Array, "branches candidates"]]:
        values, tokens = top_k(in_blocks(logits), min(2 * self.beams + _SPARE_CANDIDATES, logits.shape[1]))
        highest = values[:, :1]
        return tokens, values - highest - jnp.log(jnp.exp(logits - highest).sum(axis=-1, keepdims=True))

    def searches(self, request: Continuation, is_finished: IsFinished) -> list[Search]:
        return [_Beams(self, request.limit, is_finished)]

    def penalty(self, length: int) -> float:
        """What the log-likelihood of a finished text is divided by."""
        exponent = _LENGTH_PENALTIES[self.rule] if self.length_penalty is None else self.length_penalty
        return math.pow((5 + length) / 6 if self.rule == "t5x" else length, exponent)


class _Beams(Search):
    def __init__(self, way: BeamSearch, limit: int, is_finished: IsFinished) -> None:
        self._way, self._limit, self._is_finished, self._is_t5x = way, limit, is_finished, way.rule == "t5x"
        self._live: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]  # Log-likelihoods and tokens, by branch.
        self._finished: list[tuple[float, tuple[int, ...]]] = []  # Scores and tokens, the best first.

    def advance(self, tokens: list[list[int]], scores: list[list[float]]) -> None:
        beams, length = self._way.beams, len(self._live[0][1]) + 1
        candidates = sorted(
            (-total - score, parent, token)
            for parent, (total, _) in enumerate(self._live)
            for token, score in zip(tokens[parent], scores[parent], strict=True)
        )
        may_finish = 2 * beams if self._is_t5x else beams  # Of the best candidates.
        all_finish = length == self._limit and not self._is_t5x  # To T5X, a text that is cut off is unfinished.
        live: list[tuple[int, float, tuple[int, ...]]] = []
        for rank, (loss, parent, token) in enumerate(candidates):
            if rank >= may_finish and (all_finish or len(live) == beams):
                break
            text = (*self._live[parent][1], token)
            if all_finish or self._is_finished(text):
                self._finished += [(-loss / self._way.penalty(length), text)] * (rank < may_finish)
            elif len(live) < beams:
                live.append((parent, -loss, text))
        self._finished = sorted(self._finished, reverse=True)[:beams]
        if not live or length == self._limit or self._cannot_improve(live[0][1], length):
            best = [*self._finished, *((total, text) for _, total, text in live)][: self._way.num_outputs]
            self.outputs = [Generated(text, score) for score, text in best]
        live.sort()
        self._live = [(total, text) for _, total, text in live]
        self.parents, self.last_tokens = [parent for parent, _, _ in live], [text[-1] for _, _, text in live]

    def _cannot_improve(self, best_live: float, length: int) -> bool:
        """T5X bounds what a live text could still score. transformers goes by what it would score now."""
        hope = best_live / self._way.penalty(self._limit + 1 if self._is_t5x else length)
        if len(self._finished) == self._way.beams and (
            self._way.rule == "early_stopping" or hope <= self._finished[-1][0]
        ):
            return True
        # Going on could not change the outputs, since a log-likelihood only falls.
        bound = best_live / max(self._way.penalty(length), self._way.penalty(self._limit))
        return len(self._finished) >= self._way.num_outputs and bound < self._finished[self._way.num_outputs - 1][0]
