"""The method of an evaluation, and the templates that it can use, of those that were asked for."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from t0x.errors import T0xError
from t0x.evaluation.methods import built_in_methods
from t0x.evaluation.settings import EvalSettings
from t0x.tasks.catalog import Dataset
from t0x.tasks.dataset_tasks import format_tasks_of, original_tasks_of, ranked_tasks_of, tasks_of
from t0x.tasks.mixtures import MIXTURES, SELECTION_MIXTURE, Own, datasets_named, find_tasks
from t0x.tasks.task import Direction, Task


class Selection(NamedTuple):
    tasks: list[Task]
    left_out: list[str]  # Templates that do not suit the method, by name and with the reason.


def with_default_method(
    settings: EvalSettings, names: Sequence[str], own: Own, direction: Direction = "direct"
) -> EvalSettings:
    """With no method named, choices are ranked in the model's `direction`, and tasks with none are generated."""
    if settings.method:
        return settings
    by_method: dict[str, Task] = {}
    for task in (task for name in names for task in _usual_tasks(name, own)):
        suited = (m for m in built_in_methods().values() if m.is_default_for(task, task.variant or direction))
        by_method.setdefault(next(suited).name, task)
    if len(by_method) > 1:
        needs = ", and ".join(f"{task.name} needs {name}" for name, task in by_method.items())
        raise T0xError(f"The tasks need different methods: {needs}. Evaluate them apart, or give --method.")
    return settings.changed(method=next(iter(by_method)))


def _usual_tasks(name: str, own: Own) -> list[Task]:
    """A dataset or a family stands for its templates with choices, if it has any."""
    has_choices = any(map(ranked_tasks_of, datasets_named(name, own)))
    return find_tasks([name], ranked_tasks_of if has_choices else lambda d: original_tasks_of(d) or tasks_of(d), own)


def select_tasks(settings: EvalSettings, names: Sequence[str], own: Own) -> Selection:
    settings = with_default_method(settings, names, own)
    method, tasks, left_out = settings.method, [], []
    named = dict.fromkeys(task for name in names for task in _named(name, settings, own))
    for task in named:
        if task.direction not in ("direct", method.direction):
            raise T0xError(f"{task.name} is a {task.direction} task, and the method is {method.name}.")
        if reason := method.why_unfit(task):
            left_out.append(reason)
        else:
            tasks.append(dataclasses.replace(task, variant=None if method.direction == "direct" else method.direction))
    for task in (task for name in names if name in own for task in tasks_of(own[name]) if task not in named):
        reason = "has no answer choices" if task in original_tasks_of(task.dataset) else "is not marked `original_task`"
        left_out += [f"The {task.template} {reason}."] * task.is_strict
    left_out = list(dict.fromkeys(left_out))  # ANLI's rounds share their templates.
    if not tasks:
        raise T0xError("\n  ".join([f"No template suits the method {method.name}:", *left_out]))
    return Selection(list(dict.fromkeys(tasks)), left_out)


def _named(name: str, settings: EvalSettings, own: Own) -> list[Task]:
    method = settings.method

    def own_format(dataset: Dataset) -> list[Task]:
        formats: list[Task] = format_tasks_of(dataset) if settings.cloze else method.own_format(dataset)
        if settings.cloze and not formats:
            raise T0xError(f"--cloze uses the MCP paper's prompts, and it has none for {dataset.name}.")
        return formats

    tasks = find_tasks([name], lambda dataset: own_format(dataset) or method.tasks_of(dataset), own)
    if name == SELECTION_MIXTURE and settings.split is None:  # A checkpoint is never chosen on a test split.
        tasks = [task for task in tasks if task.dataset.default_split == "validation"]
    if name in MIXTURES:
        tasks = [one for task in tasks for one in own_format(task.dataset) or [task]]
    elif settings.cloze and not datasets_named(name, own):
        raise T0xError(f"--cloze chooses the prompt itself, so name a dataset and not the task {name}.")
    if method.needs_choices and (open_ended := [task.name for task in tasks if not task.template.answer_choices]):
        more = f" and {len(open_ended) - 1} more tasks have" if len(open_ended) > 1 else " has"
        raise T0xError(f"{open_ended[0]}{more} no answer choices, which the method {method.name} needs.")
    return tasks
