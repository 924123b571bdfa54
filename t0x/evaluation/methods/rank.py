"""Rank classification, as in the T0 paper (Sanh et al. 2022)."""

import functools
from typing import TYPE_CHECKING

from t0x.evaluation.methods.base import (
    SHOT_SETTINGS,
    Method,
    Query,
    has_usable_choices,
    shot_counts,
    shots_that_fit,
)
from t0x.evaluation.normalization import normalized, read_normalized
from t0x.evaluation.predictions import Prediction
from t0x.prompts.letters import ANSWER_CUE
from t0x.prompts.template import Prompt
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
        read = functools.partial(read_normalized, settings.normalization, choices, shot_counts(shots, settings))
        return Query(encoding.shown(prompt.input, shots), pairs, read)

    def is_default_for(self, task: Task, direction: Direction) -> bool:
        return direction == self.direction and has_usable_choices(task)

    def rerank(self, prediction: Prediction, normalization: str) -> Prediction:
        p = prediction
        return p.ranked_by(normalized(normalization, p.choices, p.scores, p.tokens, p.unconditional_scores))


METHOD = Rank()
