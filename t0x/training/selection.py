"""The score by which a run chooses its best checkpoint. Higher is better, and only steps with one basis compete."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from t0x.errors import T0xError, near_matches
from t0x.evaluation.aggregation import DatasetResult
from t0x.evaluation.metrics import ACCURACY, BY_NAME, OTHER_FIGURES, TEXT_FIGURES
from t0x.evaluation.results import Results
from t0x.evaluation.seqio_names import SEQIO
from t0x.tasks.catalog import Role, find_dataset
from t0x.training.settings import TrainSettings

LOSS = "loss"


class Selection(NamedTuple):
    score: float
    basis: str


def may_choose_on(split: str, settings: TrainSettings) -> bool:
    """Unless BEST_METRIC asks for it, never on a test split, nor on the rows that are trained on."""
    return split != settings.train_split and not split.startswith("test")


def by_loss(loss: float, examples: int, settings: TrainSettings) -> Selection:
    basis = f"negated loss on {examples} {settings.validation_split} examples"
    basis += f", drawn with seed {settings.validation_seed}" * bool(settings.validation_seed)
    basis += f", with {settings.validation_settings}" * bool(settings.validation_settings)
    return Selection(-loss, basis)


def by_training_sets(results: Results, training_sets: Sequence[str], settings: TrainSettings) -> Selection | None:
    """As in the T0 paper: the training sets' validation splits, and nothing that the paper holds out."""
    usable = [
        result
        for result in results.datasets
        if result.dataset in training_sets
        and result.split == settings.validation_split
        and may_choose_on(result.split, settings)
        and not find_dataset(result.dataset).role & Role.HELD_OUT
    ]
    if not usable or results.settings["method"] == SEQIO:  # SeqIO does not say which way a metric is better.
        return None
    names = ", ".join(f"{result.dataset} ({result.prompts} prompts)" for result in usable)
    metrics = dict.fromkeys("negated " * (not result.higher_is_better) + result.metric for result in usable)
    what = "accuracies" if list(metrics) == [ACCURACY.name] else " and ".join(metrics)
    basis = f"mean of median {what} by {results.settings['method']} on {_rows(results)} rows of {names}"
    # A run that 0.3.0 began drew other rows unless its seed was 0.
    basis += ", drawn with seed 0" * bool(settings.random_seed)
    score = statistics.fmean(r.median if r.higher_is_better else -r.median for r in usable)
    return Selection(score, basis + _changes(settings))


def by_named_metric(results: Results, settings: TrainSettings) -> Selection | None:
    """BEST_METRIC is `task/metric`, or a metric alone for its mean over the tasks that have it.

    None if it is not a finite number this time, as a correlation may not be at first.
    """
    wanted = str(settings.best_metric)
    known = [(result, name) for result in results.datasets for name in result.metrics]
    found = [(result, name) for result, name in known if wanted in (name, f"{result.dataset}/{name}")]
    if any(wanted in (name, f"{task.dataset}/{name}") for task in results.tasks for name in task.not_finite):
        return None
    if not found:
        names = list(dict.fromkeys([*(name for _, name in known), *(f"{r.dataset}/{name}" for r, name in known)]))
        hint = near_matches(wanted, names) or f" They give {', '.join(names[:10]) or 'none'}."
        raise T0xError(f"BEST_METRIC is {wanted!r}, and EVAL_TASKS give no such number.{hint}")
    name, is_highest = found[0][1], _is_highest_best(*found[0], results, settings)
    mean = statistics.fmean(result.metrics[name] for result, name in found)
    splits = ", ".join(f"{result.dataset} {result.split}" for result, _ in found)
    basis = (
        f"{'negated ' * (not is_highest)}{name} by {results.settings['method']} on {_rows(results)} rows of {splits}"
    )
    return Selection(mean if is_highest else -mean, basis + _changes(settings))


def _is_highest_best(result: DatasetResult, name: str, results: Results, settings: TrainSettings) -> bool:
    if settings.best_mode:
        return settings.best_mode == "max"
    if results.settings["method"] == SEQIO or name not in (result.metric, *BY_NAME, *TEXT_FIGURES, *OTHER_FIGURES):
        raise T0xError(f"Say whether the highest or the lowest {name} is best: BEST_MODE = 'max' or 'min'.")
    return result.higher_is_better if name == result.metric else True


def _rows(results: Results) -> str:
    limit, sample = results.settings["limit"], results.settings["sample"]
    return f"the first {limit}" if limit else f"up to {sample}" if sample else "all"


def _changes(settings: TrainSettings) -> str:
    changes = settings.model_dump(mode="json", include={"eval_settings"})["eval_settings"]
    return f", with {changes}" * bool(changes) + f", on {settings.eval_split}" * bool(settings.eval_split)
