"""Accuracy."""

from t0x.evaluation.metrics.base import Metric, Value
from t0x.evaluation.predictions import Prediction


class Accuracy(Metric):
    """The share of predictions that are one of their row's gold answers, to the letter, with any partial credit."""

    def score(self, prediction: Prediction) -> Value:
        return prediction.credit  # 1 if the winning choice is a gold answer, else 0 or any partial credit.
