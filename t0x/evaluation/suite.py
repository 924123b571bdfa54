"""What an evaluation covers: its tasks, each with its rows, its metrics and the rows from which its shots come."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from t0x.errors import T0xError
from t0x.evaluation.metrics import ACCURACY, BUILT_IN, as_metrics, distinct, template_metrics
from t0x.evaluation.metrics.base import Metric
from t0x.evaluation.selection import select_tasks, with_default_method
from t0x.evaluation.settings import EvalSettings
from t0x.tasks.mixtures import split_names, unnamed
from t0x.tasks.shuffling import permute
from t0x.tasks.source import Source, TaskRows
from t0x.tasks.splits import open_source, require_tasks
from t0x.tasks.task import Direction, Task


@dataclass(frozen=True)
class SuiteTask:
    split: TaskRows
    row_numbers: Sequence[int]
    metrics: Sequence[Metric] = ()  # The headline first.
    shot_split: TaskRows | None = None

    @property
    def task(self) -> Task:
        return self.split.task


@dataclass(frozen=True)
class Suite:
    settings: EvalSettings  # With the method decided.
    tasks: list[SuiteTask]
    missing: list[str] = field(default_factory=list)  # Splits, each as "dataset split".
    left_out: list[str] = field(default_factory=list)

    @property
    def row_count(self) -> int:
        return sum(len(task.row_numbers) for task in self.tasks)

    def share(self, number: int, count: int) -> "Suite":
        """One of `count` that take the rows in turn, so that all have about as much work."""
        starts = itertools.accumulate((len(task.row_numbers) for task in self.tasks), initial=0)
        tasks = [
            dataclasses.replace(task, row_numbers=task.row_numbers[(number - start) % count :: count])
            for task, start in zip(self.tasks, starts, strict=False)
        ]
        return dataclasses.replace(self, tasks=tasks)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes with the templates and the rows, which the settings only name."""
        splits = [split for one in self.tasks for split in (one.split, one.shot_split) if split]
        content = [
            (s.task.name, s.task.template.jinja, s.task.template.answer_choices, s.split, s.rows.count, s.rows.content)
            for s in splits
        ]
        metrics = [[metric.name for metric in one.metrics] for one in self.tasks]
        return hashlib.sha256(ascii([content, metrics]).encode()).hexdigest()[:16]


def open_suite(settings: EvalSettings, source: Source | None = None, direction: Direction = "direct") -> Suite:
    """`direction` is the one in which the model was trained. No row is rendered yet."""
    names = split_names(settings.tasks) if settings.tasks is not None else []
    if source is None:
        source = open_source(settings, names, settings.split if isinstance(settings.split, str) else None)
        names += unnamed(source.own, names)
    if not names:
        raise T0xError("Name what to evaluate on: --tasks (MIXTURE_OR_TASK_NAME in gin), or --data.")
    settings = with_default_method(settings, names, source.own, direction)
    tasks, left_out = select_tasks(settings, names, source.own)

    _refuse_unused_settings(settings, [metric for task in tasks for metric in _metrics(task, settings)])
    shot_split = settings.shot_split or {task.dataset.name: task.dataset.shot_split for task in tasks}
    opened = require_tasks(
        tasks,
        settings.split,
        source,
        skip_missing=settings.skip_missing,
        also=shot_split if settings.shots else None,
        with_target=not settings.unlabelled,
    )
    found = [
        SuiteTask(split, row_numbers_of(split, settings), _metrics(split.task, settings), opened.also.get(split.task))
        for split in opened.found
    ]
    return Suite(settings, found, _missing(opened.missing, tasks, settings), left_out)


def _missing(labels: Collection[str], tasks: Sequence[Task], settings: EvalSettings) -> list[str]:
    """One for each split that is not evaluated, though its shots may be missing too."""
    redundant = set()
    for task in tasks if settings.shots else ():
        name = task.dataset.name
        split = settings.split.get(name) if isinstance(settings.split, dict) else settings.split
        own, shots = (f"{name} {task.stored_split(x)}" for x in (split, settings.shot_split or task.dataset.shot_split))
        redundant |= {shots} - {own} if own in labels else set()
    return [label for label in labels if label not in redundant]


def _metrics(task: Task, settings: EvalSettings) -> list[Metric]:
    method = settings.method
    named, reported = template_metrics(task.template, method.needs_choices), as_metrics(method.metrics(settings))
    metrics = distinct([*(settings.metrics or named), ACCURACY, *reported])
    for metric in (metric for metric in metrics if metric.needs_its_method and metric not in reported):
        raise T0xError(f"The method {method.name} does not measure {metric.name} with these settings.")
    return [metric.with_settings(settings) for metric in metrics if not (metric.needs_target and settings.unlabelled)]


def _refuse_unused_settings(settings: EvalSettings, metrics: Sequence[Metric]) -> None:
    used = {name for metric in metrics for name in metric.supported_settings}
    for metric in BUILT_IN:
        for name in settings.given(sorted(metric.supported_settings - used)):
            raise T0xError(f"--{name} is for the metric {metric.name}, which none of these tasks has.")


def row_numbers_of(split: TaskRows, settings: EvalSettings) -> Sequence[int]:
    """The same rows for every template of a split. A larger sample contains a smaller one."""
    count = split.rows.count
    if settings.sample and settings.sample < count:
        return _sample(settings.sample, count, f"{settings.random_seed}/{split.task.dataset.name}/{split.split}")
    return range(min(count, settings.limit or count))


@functools.lru_cache(4)
def _sample(size: int, count: int, key: str) -> list[int]:
    return sorted(permute(index, count, key) for index in range(size))
