"""Predictions summed up for each template, and for each dataset as the T0 paper reports it."""

import dataclasses
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from t0x.errors import T0xError
from t0x.evaluation.metrics import ACCURACY, OTHER_FIGURES, TEXT_FIGURES
from t0x.evaluation.metrics.base import Metric, Value
from t0x.evaluation.predictions import Prediction

COUNTS = ("scored", "skipped", "invalid", "truncated", "tied")
_SUMMED = ("truncated", "tied", "shots_dropped", "lost_characters", "unknown_tokens", "unfinished")


@dataclass(frozen=True, kw_only=True)
class Measured:
    """Each number in `metrics` is also an attribute. One of t0x's own that does not apply is None."""

    metrics: dict[str, float] = field(default_factory=dict)
    metric: str = ACCURACY.name  # Which of them is the headline.
    higher_is_better: bool = True

    def __getattr__(self, name: str) -> Any:
        if name in (metrics := vars(self).get("metrics", {})) or name in OTHER_FIGURES:
            return metrics.get(name)
        raise AttributeError(f"{type(self).__name__} has no field or metric {name!r}")

    @property
    def text_metrics(self) -> dict[str, float]:
        """t0x's own metrics of generated text."""
        return {name: value for name, value in self.metrics.items() if name in TEXT_FIGURES}


@dataclass(frozen=True)
class TaskResult(Measured):
    """One template on one split."""

    dataset: str
    split: str
    template: str
    task: str
    skipped: int = 0
    invalid_rows: list[dict[str, Any]] = field(default_factory=list)
    scored: int = 0
    invalid: int = 0
    truncated: int = 0
    tied: int = 0
    shots_dropped: int = 0
    lost_characters: int = 0
    unknown_tokens: int = 0  # In results of formats 1 and 2, in place of `lost_characters`.
    unfinished: int = 0
    classes: int | None = None  # How many different choices are targets.
    headline_rows: int = 0  # How many rows the headline is over.
    not_finite: list[str] = field(default_factory=list)  # A SeqIO task's metrics that gave NaN or infinity.
    # The template's text, for reports. SeqIO tasks have none, nor have results from before 0.4.0.
    jinja: str | None = field(default=None, compare=False)
    answer_choices: str | None = field(default=None, compare=False)

    @property
    def headline(self) -> float | None:
        return self.metrics.get(self.metric)


@dataclass(frozen=True)
class DatasetResult(Measured):
    """The headline over a split's templates. `metrics` has the median of each number that all of them have."""

    dataset: str
    split: str
    prompts: int
    median: float
    iqr: float
    mean: float
    trained_on: bool


RESERVED = {"run", "rows", "headline", "text_metrics"}
RESERVED |= {own.name for kind in (TaskResult, DatasetResult) for own in dataclasses.fields(kind)}


class Tally:
    """Sums one task's metrics as its predictions pass. It keeps none of them."""

    def __init__(self, metrics: Sequence[Metric]) -> None:
        self._metrics = metrics
        self._totals: list[Counter[Any]] = [Counter() for _ in metrics]
        self._sums: dict[str, float] = defaultdict(float)
        self._rows: Counter[str] = Counter()  # Behind each sum.
        self._counts: Counter[str] = Counter()
        self._owners: dict[str, Metric] = {}  # Of each number.
        self._classes: set[int] = set()

    def add(self, prediction: Prediction) -> Prediction:
        """Returns it with its own values of the metrics."""
        values: dict[str, float] = {}
        for metric, totals in zip(self._metrics, self._totals, strict=True):
            if prediction.target is not None or not metric.needs_target:
                values |= self._figures(metric, metric.score(prediction))
                metric.count(prediction, totals)
        for name, value in values.items():
            self._sums[name] += value
            self._rows[name] += 1
        self._counts["scored"] += 1
        for name in _SUMMED:
            if count := getattr(prediction, name):
                self._counts[name] += count
        if isinstance(prediction.target, int):
            self._classes.add(prediction.target)
        return prediction.changed(metrics=values or None)

    def result(self, task: TaskResult) -> TaskResult:
        """`task` says what was evaluated, and which of its rows were skipped or invalid."""
        invalid, scored = len(task.invalid_rows), self._counts["scored"]
        rows = {name: count + invalid * self._owners[name].counts_invalid_rows for name, count in self._rows.items()}
        figures = {name: total / rows[name] for name, total in self._sums.items()}
        for metric, totals in zip(self._metrics, self._totals, strict=True):
            figures |= self._figures(metric, metric.compute(totals)) if totals else {}
        figures = {name: figures[name] for metric in self._metrics for name in figures if self._owners[name] is metric}
        # Without labels, what a method reports of itself is no headline.
        leaders = (self._owners[name] for name in figures if not self._owners[name].needs_its_method or self._classes)
        leader = next(leaders, ACCURACY)
        headline = leader.headline or next((name for name in figures if self._owners[name] is leader), leader.name)
        if leader is not ACCURACY and headline not in figures:
            raise T0xError(f"The headline of the metric {leader.name} is {headline!r}, and it gave no such number.")
        return dataclasses.replace(
            task,
            metrics=figures,
            metric=headline,
            higher_is_better=leader.higher_is_better,
            headline_rows=rows.get(headline, scored),
            invalid=invalid,
            classes=len(self._classes) or None,
            **{name: self._counts[name] for name in ("scored", *_SUMMED)},  # type: ignore[arg-type]
        )

    @property
    def measured(self) -> set[str]:
        """The names of the metrics that have given a number."""
        return {metric.name for metric in self._owners.values()}

    def _figures(self, metric: Metric, value: Value) -> Mapping[str, float]:
        if value is None:
            return {}
        try:
            figures = metric.figures(value)
        except (TypeError, ValueError) as error:
            raise T0xError(f"The metric {metric.name} gave {value!r}, not a number or a dict of numbers.") from error
        for name, number in figures.items():
            if not math.isfinite(number):
                raise T0xError(
                    f"The metric {metric.name} gave {number}. It can give None for a row that it cannot score."
                )
            if self._owners.setdefault(name, metric) is not metric or name in RESERVED:
                raise T0xError(f"The metric {metric.name} gives a number named {name!r}, and that name is taken.")
        return figures


def summarize(tasks: Iterable[TaskResult], trained_on: Sequence[str]) -> list[DatasetResult]:
    """Templates with different headlines are never averaged together."""
    groups = defaultdict(list)
    for task in tasks:
        if task.headline is not None:
            groups[task.dataset, task.split, task.metric].append(task)
    summary = []
    for (dataset, split, metric), own in groups.items():
        headlines = [task.metrics[metric] for task in own]
        lower, median, upper = np.percentile(headlines, [25, 50, 75]).tolist()
        shared = [name for name in own[0].metrics if all(name in task.metrics for task in own)]
        summary.append(
            DatasetResult(
                dataset, split, len(own), median, upper - lower, statistics.fmean(headlines), dataset in trained_on,
                metrics={name: statistics.median(task.metrics[name] for task in own) for name in shared},
                metric=metric, higher_is_better=own[0].higher_is_better,
            )
        )  # fmt: skip
    return summary
