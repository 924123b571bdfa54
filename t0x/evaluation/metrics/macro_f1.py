"""Macro-F1, by which Flipped Learning measures label generalisation (Ye et al. 2022)."""

import statistics
from collections import Counter
from typing import Any

from t0x.evaluation.metrics.base import Metric, Value
from t0x.evaluation.predictions import Prediction


class MacroF1(Metric):
    """The mean F1 of the classes that occur as targets. There are classes only if all rows have the same choices."""

    def count(self, prediction: Prediction, totals: Counter[Any]) -> None:
        choices = "choices", frozenset(prediction.choices)
        if totals and choices not in totals:
            totals.clear()  # Or they would grow with every row.
            totals["no classes", None] = 1
            return
        totals[choices] += 1
        totals["target", prediction.target_text] += 1
        totals["predicted", prediction.predicted_text] += 1
        totals["right", prediction.target_text] += prediction.predicted_text == prediction.target_text

    def compute(self, totals: Counter[Any]) -> Value:
        targets = {text: count for (kind, text), count in totals.items() if kind == "target" and count}
        scores = [2 * totals["right", text] / (count + totals["predicted", text]) for text, count in targets.items()]
        return statistics.fmean(scores) if scores else None
