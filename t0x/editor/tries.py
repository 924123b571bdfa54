"""The wordings that have been tried on the model, with their results. They are kept until the editor stops."""

import threading
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from t0x.editor.draft import Draft
from t0x.editor.editing import Editing, Place
from t0x.evaluation.aggregation import TaskResult
from t0x.evaluation.methods.base import Method
from t0x.evaluation.metrics import ACCURACY
from t0x.evaluation.predictions import Prediction
from t0x.evaluation.results import Results
from t0x.reports.prompt_record import LabelCounts


@dataclass(frozen=True)
class Try:
    number: int  # From 1, among those on its split.
    draft: Draft
    method: Method
    result: TaskResult
    warnings: list[str]
    predictions: dict[int, Prediction]  # By row. A row that the template skips has none.

    def summary(self) -> dict[str, Any]:
        result, labels = self.result, LabelCounts()
        for prediction in self.predictions.values():
            labels.add(prediction)
        return {
            "number": self.number,
            "draft": self.draft.model_dump(),
            "method": self.method.name,
            "metric": result.metric,
            "headline": result.headline,
            "others": {name: value for name, value in result.text_metrics.items() if name != result.metric},
            "scored": result.scored,
            "labels": [[label, *counts] for label, counts in labels.counts().items()],
            "warnings": [warning.removeprefix("* ") for warning in self.warnings],  # A table's footnote mark.
        }

    def answer(self, row: int) -> dict[str, Any]:
        if (prediction := self.predictions.get(row)) is None:
            return {"number": self.number, "skipped": True}
        metric, is_labelled = self.result.metric, prediction.target is not None
        value = None if metric == ACCURACY.name else (prediction.metrics or {}).get(metric)
        return {
            "number": self.number,
            "input": prediction.input,
            "text": prediction.predicted_text,
            # A summary that is not its reference to the letter is not wrong, so its metric speaks for it.
            "is_correct": prediction.is_correct if is_labelled and value is None else None,
            "measure": None if value is None else [metric, value],
            "scores": list(zip(prediction.choices, prediction.scores, strict=True)),
        }

    @property
    def wrong_rows(self) -> list[int]:
        return [row for row, own in self.predictions.items() if own.target is not None and not own.is_correct]

    def is_comparable(self, other: "Try") -> bool:
        """A template that skips the hard rows, or has another metric, may score higher and be no better."""
        return (self.result.metric, self.predictions.keys()) == (other.result.metric, other.predictions.keys())


class Tries:
    def __init__(self) -> None:
        self._by_split: dict[tuple[str, str], list[Try]] = defaultdict(list)
        self._adding = threading.Lock()

    def on(self, place: Place) -> list[Try]:
        return self._by_split[place.dataset, place.split]

    def summaries(self, place: Place) -> list[dict[str, Any]]:
        """Each names its `rival`, the best other try that it can be compared with, and says if it `is_best`."""
        tries, summaries = list(self.on(place)), []
        scores = {one.number: one.result.headline for one in tries if one.result.headline is not None}
        for one in tries:
            rivals = [other.number for other in tries if other is not one and other.is_comparable(one)]
            rival = max(filter(scores.__contains__, rivals), key=scores.__getitem__, default=None)
            is_best = rival is not None and scores[one.number] >= scores[rival]
            summaries.append(one.summary() | {"rival": rival, "is_best": is_best})
        return summaries

    def add(self, editing: Editing, method: Method, results: Results) -> Try:
        predictions = {own.row: own for own in sorted(results.predictions, key=lambda own: own.row)}
        with self._adding:
            tries = self.on(editing)
            tries.append(Try(len(tries) + 1, editing.draft, method, results.tasks[0], results.warnings, predictions))
            return tries[-1]
