"""The proportion of plurality agreement (Robinson and Wingate 2022)."""

from t0x.evaluation.metrics.base import Metric, Value
from t0x.evaluation.predictions import Prediction


class PPA(Metric):
    """Over orders of the options, the share that pick the most-picked option."""

    needs_its_method = True
    needs_target = False
    counts_invalid_rows = False

    def score(self, prediction: Prediction) -> Value:
        return prediction.agreement
