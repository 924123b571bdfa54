"""Two metrics of one's own: a mean over rows, and one that is computed from counts."""

import difflib
import math

import t0x


def character_overlap(prediction):
    """How alike the answer is to its nearest gold answer, from 0 to 1. It serves ranked and generated answers."""
    answer = prediction.predicted_text
    return max(difflib.SequenceMatcher(None, gold, answer).ratio() for gold in prediction.target_texts)


class Matthews(t0x.Metric):
    """Matthews' correlation between targets and predictions, for any number of classes (Gorodkin 2004)."""

    def count(self, prediction, totals):
        totals["rows"] += 1
        totals["right"] += prediction.predicted_text == prediction.target_text
        totals["target", prediction.target_text] += 1
        totals["predicted", prediction.predicted_text] += 1

    def compute(self, totals):
        classes, rows = {key[1] for key in totals if isinstance(key, tuple)}, totals["rows"]

        def covariance(first, second, agreeing):
            return agreeing * rows - sum(totals[first, name] * totals[second, name] for name in classes)

        spread = math.sqrt(covariance("target", "target", rows) * covariance("predicted", "predicted", rows))
        return covariance("target", "predicted", totals["right"]) / spread if spread else 0.0
