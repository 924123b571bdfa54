"""Rank classification, as in the T0 paper (Sanh et al. 2022)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from t0x.errors import T0xError
from t0x.evaluation.methods.base import (
    SHOT_SETTINGS,
    Answer,
    Method,
    Query,
    has_usable_choices,
    shot_counts,
    shots_that_fit,
)
from t0x.evaluation.predictions import Prediction
from t0x.prompts.letters import ANSWER_CUE
from t0x.prompts.template import Prompt
from t0x.scoring.request import Score
from t0x.tasks.task import Direction, Task
from t0x.tokens.encoding import Encoding

if TYPE_CHECKING:
    from t0x.evaluation.examples import EvalExample
    from t0x.evaluation.settings import EvalSettings


class Rank(Method):
    """Picks the choice with the highest P(choice | prompt), after any shots and under the normalisation."""

    supported_settings = Method.supported_settings | SHOT_SETTINGS | {"normalization"}
    editor_view = "Direct"

    def query(self, example: "EvalExample", encoding: Encoding, settings: "EvalSettings") -> Query:
        prompt, choices = example.prompt, example.choices
        answered = [(shot.input, shot.target) for shot in example.shots]
        shots = shots_that_fit(answered, lambda shots: encoding.fits(prompt.input, choices, shots=shots))
        pairs = [encoding.pair(prompt, choice, shots=shots) for choice in choices]
        if settings.normalization == "unconditional":
            pairs += [encoding.pair(Prompt(ANSWER_CUE, "", choices), choice) for choice in choices]

        def read(scores: Sequence[Score]) -> Answer:
            sums, tokens = [score.log_likelihood for score in scores], [score.tokens for score in scores]
            unconditional = tuple(sums[len(choices) :]) or None
            final = _normalized(settings.normalization, choices, sums[: len(choices)], tokens, unconditional)
            return Answer(final, details=shot_counts(shots, settings) | {"unconditional_scores": unconditional})

        return Query(encoding.shown(prompt.input, shots), pairs, read)

    def is_default_for(self, task: Task, direction: Direction) -> bool:
        return direction == self.direction and has_usable_choices(task)

    def rerank(self, prediction: Prediction, normalization: str) -> Prediction:
        p = prediction
        return p.ranked_by(_normalized(normalization, p.choices, p.scores, p.tokens, p.unconditional_scores))


def _normalized(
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


METHOD = Rank()
