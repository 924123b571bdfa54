"""The accuracy of the MCP paper (Robinson and Wingate 2022)."""

from t0x.evaluation.metrics.base import Metric, Value
from t0x.evaluation.predictions import Prediction


class StrictAccuracy(Metric):
    """The share of rows on which the best token of the whole vocabulary is the right letter."""

    needs_its_method = True

    def score(self, prediction: Prediction) -> Value:
        return prediction.credit if prediction.top_token_is_letter else 0
