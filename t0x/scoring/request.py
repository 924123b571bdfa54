"""What the scorer is asked, and what it answers."""

from collections.abc import Sequence
from typing import NamedTuple

from t0x.tokens.vocabulary import Tokens


class Request(NamedTuple):
    context: Tokens
    continuations: Sequence[Tokens]


class Score(NamedTuple):
    log_likelihood: float
    tokens: int
    is_greedy: bool  # Whether every token was the most likely one.
