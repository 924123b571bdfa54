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


@dataclass(frozen=True)
class Try:
    number: int  # From 1, among those on its split.
    draft: Draft
    method: Method
    result: TaskResult
    warnings: list[str]
    predictions: dict[int, Prediction]  # By row. A row that the template skips has none.

    def summary(self) -> dict[str, Any]:
        result = self.result
        return {
            "number": self.number,
            "draft": self.draft.model_dump(),
            "method": self.method.name,
            "metric": result.metric,
            "headline": result.headline,
            "others": {name: value for name, value in result.text_metrics.items() if name != result.metric},
            "scored": result.scored,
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


class Tries:
    def __init__(self) -> None:
        self._by_split: dict[tuple[str, str], list[Try]] = defaultdict(list)
        self._adding = threading.Lock()

    def on(self, place: Place) -> list[Try]:
        return self._by_split[place.dataset, place.split]

    def add(self, editing: Editing, method: Method, results: Results) -> Try:
        predictions = {own.row: own for own in sorted(results.predictions, key=lambda own: own.row)}
        with self._adding:
            tries = self.on(editing)
            tries.append(Try(len(tries) + 1, editing.draft, method, results.tasks[0], results.warnings, predictions))
            return tries[-1]
