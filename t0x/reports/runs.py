"""What a report keeps of one evaluation, from a single pass over its predictions."""

import dataclasses
import statistics
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from t0x.errors import T0xError
from t0x.evaluation.aggregation import DatasetResult
from t0x.evaluation.metrics import ACCURACY
from t0x.evaluation.predictions import Predictions
from t0x.evaluation.results import Results
from t0x.evaluation.seqio_names import SEQIO
from t0x.reports.prompt_record import PromptRecord
from t0x.reports.protocol import evaluation_seeds, protocol, setting
from t0x.reports.sharing import without_folders
from t0x.tasks.published_training import known_training

OWN_SCORES = "the method's own"
ENSEMBLE_SCORES = "the ensemble's"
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

    @property
    def chance(self) -> float | None:
        """The mean over prompts of the accuracy of a guess, if they all have choices."""
        each = [prompt.chance for prompt in self.prompts.values() if prompt.rows]
        return statistics.fmean(filter(None, each)) if each and all(each) else None


@dataclass(frozen=True)
class RunRecord:
    name: str
    settings: dict[str, Any]
    warnings: list[str]
    missing: list[str]
    splits: dict[Split, SplitRecord]
    fingerprints: dict[str, str]

    @property
    def normalization(self) -> str | None:
        """Of the scores by which choices were ranked. None if no choice was."""
        ranked = [prompt for record in self.splits.values() for prompt in record.prompts.values() if prompt.is_ranked]
        named = setting(self.settings, "normalization") if ranked else None
        return OWN_SCORES if named == "raw" and any(prompt.has_final_scores for prompt in ranked) else named

    @property
    def deciding_score(self) -> str | None:
        """As `normalization`. But an ensemble's prompts were normalised before they were combined, and not after."""
        return ENSEMBLE_SCORES if " ensemble (" in self.settings["method"] else self.normalization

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
    known = known_training(str(results.settings.get("model")))  # Results from before 0.4.0 do not record it.
    datasets = [dataclasses.replace(own, trained_on=own.trained_on or own.dataset in known) for own in results.datasets]
    splits = {split_of(vars(result), results.settings): SplitRecord(result, {}) for result in datasets}
    predictions = results.predictions if isinstance(results.predictions, Sequence) else Predictions(results.predictions)
    is_seqio = results.settings["method"] == SEQIO
    prompts, unlabelled = {}, {}
    for task in results.tasks:
        split = split_of(vars(task), results.settings)
        if task.headline is not None:
            record = splits[split].prompts[task.template] = PromptRecord(task, split.metric, predictions)
            prompts[task.dataset, task.split, task.template] = record
        elif task.scored and not is_seqio:
            unlabelled[split] = f"{split} has rows without labels, which are left out."
    for place, prediction in enumerate(predictions):
        prompt = prompts.get((prediction.dataset, prediction.split, prediction.template))
        if prompt and (is_seqio or prediction.target is not None or prompt.task.metric in (prediction.metrics or ())):
            prompt.add(place, prediction)
    # An evaluation has a starred warning for each dataset that the model trained on. A report has one for them all.
    warnings = [without_folders(text) for text in results.warnings if not text.startswith("* ")]
    warnings += unlabelled.values()
    return RunRecord(name, results.settings, warnings, results.missing, splits, results.fingerprints)


def split_labels(splits: Collection[Split]) -> tuple[dict[Split, str], str]:
    """A short name for each, and a sentence for the caption. The most common split is named there, and only there."""
    usual = statistics.mode(split.split for split in splits)
    has_one_metric = len({split.metric for split in splits}) == 1
    labels = {
        own: own.dataset + f" {own.split}" * (own.split != usual) + f" ({own.metric})" * (not has_one_metric)
        for own in splits
    }
    return labels, f"The split is {usual}{', unless another is named' * any(own.split != usual for own in splits)}."


def records_by_split(runs: list[RunRecord]) -> dict[Split, dict[str, SplitRecord]]:
    """For each split, the runs that have it, by name."""
    splits = dict.fromkeys(split for run in runs for split in run.splits)
    return {split: {run.name: run.splits[split] for run in runs if split in run.splits} for split in splits}
