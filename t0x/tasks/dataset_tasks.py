"""The tasks that a dataset has."""

import dataclasses
from collections.abc import Sequence
from typing import get_args

from t0x.prompts.p3 import p3
from t0x.prompts.template import Template
from t0x.tasks.bigbench import BigBenchTask, bigbench_template
from t0x.tasks.catalog import Dataset, Role
from t0x.tasks.own import OwnDataset
from t0x.tasks.own_task import OwnTask
from t0x.tasks.paper_formats import bare_template, paper_format
from t0x.tasks.row_formats import WrittenTask
from t0x.tasks.task import Direction, Task


def _tasks(dataset: Dataset, templates: Sequence[Template | None]) -> list[Task]:
    pairs = [(template, round) for round in dataset.rounds or [None] for template in templates if template]
    if isinstance(dataset, OwnDataset) and dataset.row_format:
        return [WrittenTask(dataset, *pair, row_format=dataset.row_format) for pair in pairs]
    if isinstance(dataset, OwnDataset):
        return [OwnTask(dataset, *pair, labels=dataset.labels) for pair in pairs]
    return [(BigBenchTask if dataset.role & Role.BIG_BENCH else Task)(dataset, *pair) for pair in pairs]


def tasks_of(dataset: Dataset) -> list[Task]:
    if isinstance(dataset, OwnDataset):
        return _tasks(dataset, dataset.templates)
    if dataset.role & Role.BIG_BENCH:
        return _tasks(dataset, [bigbench_template(dataset.name)])
    return _tasks(dataset, p3().templates(dataset.name)) if dataset.in_p3 else format_tasks_of(dataset)


def format_tasks_of(dataset: Dataset) -> list[Task]:
    """The dataset in the one format to which MCP adds its letters, if it has one."""
    if isinstance(dataset, OwnDataset):
        return []
    if dataset.role & Role.BIG_BENCH:
        return _tasks(dataset, [bigbench_template(dataset.name, lettered=True)])
    return _tasks(dataset, [paper_format(dataset.name)])


def bare_tasks_of(dataset: Dataset) -> list[Task]:
    """The dataset as plain text to be continued, if the T0 paper also asks it so."""
    return [] if isinstance(dataset, OwnDataset) else _tasks(dataset, [bare_template(dataset.name)])


def variants_of(task: Task) -> list[Task]:
    directions = get_args(Direction) if task.template.answer_choices else ()
    possible = [one for one in directions if one != "flipped" or not task.why_not_flippable]
    return [dataclasses.replace(task, variant=direction) for direction in possible]


def original_tasks_of(dataset: Dataset) -> list[Task]:
    """A user's file in which no template is marked as the original task is taken whole."""
    original = [task for task in tasks_of(dataset) if task.template.original_task]
    return tasks_of(dataset) if isinstance(dataset, OwnDataset) and not original else original


def ranked_tasks_of(dataset: Dataset) -> list[Task]:
    """The tasks on which the paper evaluates a dataset."""
    return [task for task in original_tasks_of(dataset) if task.template.answer_choices]
