"""What a report keeps of one evaluation, from a single pass over its predictions."""

import heapq
import math
import zlib
from array import array
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from t0x.errors import T0xError
from t0x.evaluation.aggregation import DatasetResult, TaskResult
from t0x.evaluation.metrics import ACCURACY, BY_NAME
from t0x.evaluation.metrics.base import Metric
from t0x.evaluation.predictions import Prediction
from t0x.evaluation.results import Results
from t0x.evaluation.seqio_names import SEQIO
from t0x.reports.protocol import evaluation_seeds, protocol

ERRORS_KEPT = 25  # For each prompt.
_SEQIO_PREFIX = "SeqIO "


class Split(NamedTuple):
    """Runs are compared on a split only under the same headline metric."""

    dataset: str
    split: str
    metric: str = ACCURACY.name

    def __str__(self) -> str:
        return f"{self.dataset} {self.split}" + f" ({self.metric})" * (self.metric != ACCURACY.name)


def split_of(result: Mapping[str, Any], settings: Mapping[str, Any]) -> Split:
    """A SeqIO task's metric is not t0x's of the same name, and may have another scale."""
    metric = _SEQIO_PREFIX * (settings["method"] == SEQIO) + result.get("metric", ACCURACY.name)
    return Split(result["dataset"], result["split"], metric)


def can_average(splits: Collection[Split]) -> bool:
    """Not over different metrics of SeqIO tasks, which have no common scale."""
    metrics = {split.metric for split in splits}
    return len(splits) > 1 and (len(metrics) == 1 or not any(name.startswith(_SEQIO_PREFIX) for name in metrics))


def checksum(value: object) -> int:
    return zlib.crc32(str(value).encode(errors="replace"))


class PromptRecord:
    """A prompt's outcome on each row, and a sample of its errors."""

    def __init__(self, task: TaskResult, metric: str) -> None:
        """`metric` is the headline, as a `Split` names it."""
        self.task, self._metric = task, metric
        self.rows, self.wrong = array("q"), 0
        self.values = array("d")  # Of the headline; NaN where it is not a mean over rows, or does not apply.
        # For a headline of t0x's own that is computed from counts, as BLEU is: the metric, and each row's counts.
        self.from_counts = own if (own := BY_NAME.get(metric)) and type(own).score is Metric.score else None
        self.counts: list[Counter[Any]] = []
        # Row numbers alone do not show that two runs read the same data.
        self.inputs, self.targets, self.target_texts = array("I"), array("I"), array("I")
        self._first: Prediction | None = None
        self._same_text = self._same_place = True
        self._errors: list[tuple[int, int, Prediction]] = []

    def add(self, prediction: Prediction) -> None:
        self.rows.append(prediction.row)
        if self._metric == ACCURACY.name:  # Formats 1 and 2 do not save it for each row.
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
    def is_only_scored(self) -> bool:
        """As a SeqIO task's examples may be. Then no row is right or wrong."""
        return self._first is not None and len(self._first.choices) == 1 and self._first.target is None

    @property
    def constant(self) -> str | None:
        """What the prompt always predicts: one text or, where the choices vary by row, one place."""
        if self._first is None or len(self.rows) < 2 or self.is_only_scored:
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
    fingerprints: dict[str, str]

    @property
    def all_but_seed(self) -> Hashable:
        own = self.fingerprints
        weights = own.get("weights") or (self.settings["model"], self.settings.get("step"))
        model = (own["recipe"], own["checkpoint"]) if "recipe" in own else weights
        prompts = frozenset((split, name) for split, record in self.splits.items() for name in record.prompts)
        return model, protocol(self.settings, own), prompts

    @property
    def seeds(self) -> Hashable:
        return self.fingerprints.get("seed"), evaluation_seeds(self.settings)


def read_run(name: str, results: Results) -> RunRecord:
    if not results.datasets:
        raise T0xError(f"The run {name!r} has no labelled rows, so there is nothing to report.")
    splits = {split_of(vars(result), results.settings): SplitRecord(result, {}) for result in results.datasets}
    is_seqio = results.settings["method"] == SEQIO
    prompts, unlabelled = {}, {}
    for task in results.tasks:
        split = split_of(vars(task), results.settings)
        if task.headline is not None:
            record = splits[split].prompts[task.template] = PromptRecord(task, split.metric)
            prompts[task.dataset, task.split, task.template] = record
        elif task.scored and not is_seqio:
            unlabelled[split] = f"{split} has rows without labels, which are left out."
    for prediction in results.predictions:
        prompt = prompts.get((prediction.dataset, prediction.split, prediction.template))
        if prompt and (is_seqio or prediction.target is not None or prompt.task.metric in (prediction.metrics or ())):
            prompt.add(prediction)
    warnings = [*results.warnings, *unlabelled.values()]
    return RunRecord(name, results.settings, warnings, results.missing, splits, results.fingerprints)


def records_by_split(runs: list[RunRecord]) -> dict[Split, dict[str, SplitRecord]]:
    """For each split, the runs that have it, by name."""
    splits = dict.fromkeys(split for run in runs for split in run.splits)
    return {split: {run.name: run.splits[split] for run in runs if split in run.splits} for split in splits}
