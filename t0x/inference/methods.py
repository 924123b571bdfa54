"""The two ways in which inference asks a model."""

from collections.abc import Sequence
from typing import Any

from t0x.evaluation.examples import EvalExample
from t0x.evaluation.methods.base import Answer, Query, shot_counts, shots_that_fit
from t0x.evaluation.methods.generate import Generate
from t0x.evaluation.settings import EvalSettings
from t0x.scoring.decoding_settings import DECODING_SETTINGS
from t0x.scoring.request import Score
from t0x.tokens.encoding import Encoding


class Predict(Generate):
    """Generates a text for each row."""


class ScoreTargets(Generate):
    """Gives the log-likelihood of each row's target, for the same tasks and prompts."""

    supported_settings = Generate.supported_settings - DECODING_SETTINGS

    def query(self, example: EvalExample, encoding: Encoding, settings: EvalSettings) -> Query:
        prompt, answered = example.prompt, [(shot.input, shot.target) for shot in example.shots]
        shots = shots_that_fit(answered, lambda shots: encoding.fits(prompt.input, [prompt.target], shots=shots))

        def read(scores: Sequence[Score]) -> Answer:
            return Answer(details={"target": prompt.target} | about_score(scores) | shot_counts(shots, settings))

        return Query(encoding.shown(prompt.input, shots), [encoding.pair(prompt, prompt.target, shots=shots)], read)


def about_score(scores: Sequence[Score]) -> dict[str, Any]:
    return {"score": scores[0].log_likelihood, "tokens": scores[0].tokens}
