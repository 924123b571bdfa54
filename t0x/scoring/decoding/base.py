"""What a way of decoding is: a function that picks candidates on the device, and a search that follows them."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from jax import Array
from jaxtyping import Float, Int, Key

from t0x.tokens.vocabulary import Tokens

IsFinished = Callable[[Sequence[int]], bool]


class Continuation(NamedTuple):
    """A request to generate.

    Attributes:
        context: The tokens to go on from, or to encode.
        limit: The most tokens to add.
        key: Names the row, and so picks its random numbers. By default, the request's place in its list.
    """

    context: Tokens
    limit: int
    key: int | str | None = None


class Generated(NamedTuple):
    """One output: its tokens, with any stop token, and the score that the way of decoding gave it, if any."""

    tokens: Tokens
    score: float | None = None


class Search(abc.ABC):
    """The state of one row, on the host. Its branches share the row's context, and each grows by a token at each step.

    Attributes:
        last_tokens: What each branch reads next. Before the first step, there is no need to set it.
        parents: For each branch, the one of the step before that it continues, in ascending order. None if each
            continues itself.
        seeds: A 64-bit number for each branch, from which its random keys are made.
        outputs: Set when the search is over.
    """

    last_tokens: Sequence[int] = ()
    parents: Sequence[int] | None = None
    seeds: Sequence[int] = ()
    outputs: Sequence[Generated] = ()

    @abc.abstractmethod
    def advance(self, tokens: list[list[int]], scores: list[list[float]]) -> None:
        """Takes each branch's candidates, as `Decoding.candidates` gave them. It must end by the request's limit."""


@dataclass(frozen=True)
class Decoding(abc.ABC):
    """A way of decoding. A subclass is a frozen dataclass, and defines `candidates` and `searches`.

    Attributes:
        is_random: Whether requests with the same tokens and different keys may get different outputs.
    """

    is_random: ClassVar[bool] = False

    @property
    def branches(self) -> int:
        """The most that one search has."""
        return 1

    @abc.abstractmethod
    def candidates(
        self, logits: Float[Array, "branches vocab"], keys: Key[Array, " branches"]
    ) -> tuple[Int[Array, "branches candidates"], Float[Array, "branches scores"]]:
        """A few tokens and scores for each branch. It is jitted, and nothing else leaves the device."""

    @abc.abstractmethod
    def searches(self, request: Continuation, is_finished: IsFinished) -> Sequence[Search]:
        """Those that make up a request: one, unless it has more outputs than `branches`."""

    def ordered(self, outputs: list[Generated]) -> list[Generated]:
        """A request's outputs, given those of its searches in turn."""
        return outputs
