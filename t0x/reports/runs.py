"""What a report keeps of one evaluation, from a single pass over its predictions."""

import heapq
import math
import zlib
from array import array
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from t0x.errors import T0xError
from t0x.evaluation.aggregation import DatasetResult, TaskResult
from t0x.evaluation.metrics import ACCURACY, BY_NAME
from t0x.evaluation.metrics.base import Metric
from t0x.evaluation.predictions import Prediction
from t0x.evaluation.results import Results

ERRORS_KEPT = 25  # For each prompt.


class Split(NamedTuple):
    """Runs are compared on a split only under the same headline metric."""

    dataset: str
    split: str
    metric: str = ACCURACY.name

    def __str__(self) -> str:
        return f"{self.dataset} {self.split}" + f" ({self.metric})" * (self.metric != ACCURACY.name)


def checksum(value: object) -> int:
    return zlib.crc32(str(value).encode(errors="replace"))


class PromptRecord:
    """A prompt's outcome on each row, and a sample of its errors."""

    def __init__(self, task: TaskResult) -> None:
        self.task = task
        self.rows, self.wrong = array("q"), 0
        self.values = array("d")  # Of the headline; NaN where it is not a mean over rows, or does not apply.
        # For a headline of t0x's own that is computed from counts, as BLEU is: the metric, and each row's counts.
        self.from_counts = (
            metric if (metric := BY_NAME.get(task.metric)) and type(metric).score is Metric.score else None
        )
        self.counts: list[Counter[Any]] = []
        # Row numbers alone do not show that two runs read the same data.
        self.inputs, self.targets, self.target_texts = array("I"), array("I"), array("I")
        self._first: Prediction | None = None
        self._same_text = self._same_place = True
        self._errors: list[tuple[int, int, Prediction]] = []

    def add(self, prediction: Prediction) -> None:
        self.rows.append(prediction.row)
        if self.task.metric == ACCURACY.name:  # Formats 1 and 2 do not save it for each row.
            self.values.append(ACCURACY.scale * prediction.credit)
        else:
            self.values.append((prediction.metrics or {}).get(self.task.metric, math.nan))
        if self.from_counts:
            self.counts.append(Counter())
            self.from_counts.count(prediction, self.counts[-1])
        self.inputs.append(checksum(prediction.input))
        self.targets.append(checksum(prediction.target))
        self.target_texts.append(checksum(prediction.target_text))
        self._first = self._first or prediction
        self._same_text &= prediction.predicted_text == self._first.predicted_text
        self._same_place &= prediction.prediction == self._first.prediction
        if prediction.target is not None and not prediction.is_correct:
            self.wrong += 1
            # Not the first errors, as a file may be sorted by label. A hash favours the same rows in every run.
            keep = heapq.heappush if len(self._errors) < ERRORS_KEPT else heapq.heappushpop
            keep(self._errors, (checksum(prediction.row), len(self.rows), prediction))

    def errors(self, most: int) -> list[Prediction]:
        return sorted((error for *_, error in heapq.nlargest(most, self._errors)), key=lambda error: error.row)

    @property
    def invalid_rows(self) -> list[int]:
        """Those that count as 0 in the headline."""
        counts = self.task.headline_rows > sum(not math.isnan(value) for value in self.values) and not self.from_counts
        return [invalid["row"] for invalid in self.task.invalid_rows] if counts else []

    @property
    def constant(self) -> str | None:
        """What the prompt always predicts: one text or, where the choices vary by row, one place."""
        if self._first is None or len(self.rows) < 2:
            return None
        if self._same_text:
            return f'always "{self._first.predicted_text}"'
        return f"always choice {int(self._first.prediction) + 1}" if self._same_place else None


@dataclass(frozen=True)
class SplitRecord:
    result: DatasetResult
    prompts: dict[str, PromptRecord]

    @property
    def size(self) -> int:
        """The rows that were read, whether or not a template applied to them."""
        return max(p.task.scored + p.task.skipped + p.task.invalid for p in self.prompts.values())

    @property
    def rows(self) -> set[int]:
        """Those that count in some prompt's headline."""
        return {row for prompt in self.prompts.values() for row in (*prompt.rows, *prompt.invalid_rows)}

    @property
    def headlines(self) -> list[float]:
        return [prompt.task.headline or 0.0 for prompt in self.prompts.values()]


@dataclass(frozen=True)
class RunRecord:
    name: str
    settings: dict[str, Any]
    warnings: list[str]
    missing: list[str]
    splits: dict[Split, SplitRecord]


def read_run(name: str, results: Results) -> RunRecord:
    if not results.datasets:
        raise T0xError(f"The run {name!r} has no labelled rows, so there is nothing to report.")
    splits = {
        Split(result.dataset, result.split, result.metric): SplitRecord(result, {}) for result in results.datasets
    }
    prompts, unlabelled = {}, {}
    for task in results.tasks:
        split = Split(task.dataset, task.split, task.metric)
        if task.headline is not None:
            prompts[task.dataset, task.split, task.template] = splits[split].prompts[task.template] = PromptRecord(task)
        elif task.scored:
            unlabelled[split] = f"{split} has rows without labels, which are left out."
    for prediction in results.predictions:
        prompt = prompts.get((prediction.dataset, prediction.split, prediction.template))
        if prompt and (prediction.target is not None or prompt.task.metric in (prediction.metrics or ())):
            prompt.add(prediction)
    return RunRecord(name, results.settings, [*results.warnings, *unlabelled.values()], results.missing, splits)


def records_by_split(runs: list[RunRecord]) -> dict[Split, dict[str, SplitRecord]]:
    """For each split, the runs that have it, by name."""
    splits = dict.fromkeys(split for run in runs for split in run.splits)
    return {split: {run.name: run.splits[split] for run in runs if split in run.splits} for split in splits}
