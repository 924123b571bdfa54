"""From choices' summed log-likelihoods to the scores by which they are ranked."""

from collections.abc import Mapping, Sequence
from typing import Any

from t0x.errors import T0xError
from t0x.evaluation.methods.base import Answer
from t0x.scoring.request import Score


def read_normalized(
    normalization: str, choices: Sequence[str], details: Mapping[str, Any], scores: Sequence[Score]
) -> Answer:
    """There is a score for each choice after the prompt, and then, for "unconditional", one for each with no prompt."""
    sums, tokens = [score.log_likelihood for score in scores], [score.tokens for score in scores]
    unconditional = tuple(sums[len(choices) :]) or None
    final = normalized(normalization, choices, sums[: len(choices)], tokens, unconditional)
    return Answer(final, details={**details, "unconditional_scores": unconditional})


def normalized(
    normalization: str,
    choices: Sequence[str],
    sums: Sequence[float],
    tokens: Sequence[int],
    unconditional: Sequence[float] | None,
) -> Sequence[float]:
    if normalization == "raw":
        return sums
    if normalization != "unconditional":
        lengths = tokens if normalization == "token" else map(len, choices)
        return [total / length for total, length in zip(sums, lengths, strict=True)]
    if unconditional is None:
        raise T0xError("These predictions have no unconditional scores. Run `t0x eval --normalization unconditional`.")
    return [total - alone for total, alone in zip(sums, unconditional, strict=True)]
