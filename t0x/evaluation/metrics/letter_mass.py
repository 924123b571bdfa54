"""How far a model understands that it is to answer with a letter."""

from t0x.evaluation.metrics.base import Metric, Value
from t0x.evaluation.predictions import Prediction


class LetterMass(Metric):
    """The mean probability on the letters that stand for options."""

    needs_its_method = True
    needs_target = False
    counts_invalid_rows = False

    def score(self, prediction: Prediction) -> Value:
        return prediction.letter_mass
