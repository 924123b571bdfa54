"""Which templates a method can use, of those that were asked for."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from t0x.errors import T0xError
from t0x.evaluation.settings import EvalSettings
from t0x.tasks.catalog import Dataset, Role
from t0x.tasks.dataset_tasks import bare_tasks_of, format_tasks_of, original_tasks_of, ranked_tasks_of, tasks_of
from t0x.tasks.mixtures import MIXTURES, SELECTION_MIXTURE, Own, datasets_named, find_tasks
from t0x.tasks.task import Task


class Selection(NamedTuple):
    tasks: list[Task]
    left_out: list[str]  # Templates that do not suit the method, by name and with the reason.


def with_default_method(settings: EvalSettings, names: Sequence[str], own: Own) -> EvalSettings:
    """LAMBADA is generated unless a method is named, because its templates' choices often lack the answer."""
    if "method" in settings.model_fields_set or not any(name.startswith(("lambada", "last_word")) for name in names):
        return settings
    kinds = {bool(task.dataset.role & Role.LAST_WORD) for task in find_tasks(names, own=own)}
    if len(kinds) > 1:
        raise T0xError("LAMBADA is generated, and the other tasks are ranked. Evaluate them apart, or give --method.")
    given = {name: getattr(settings, name) for name in settings.model_fields_set}
    return EvalSettings.checked(given | {"method": "generate"}) if kinds.pop() else settings


def select_tasks(settings: EvalSettings, names: Sequence[str], own: Own) -> Selection:
    variant = None if settings.direction == "direct" else settings.direction
    tasks, left_out = [], []
    named = dict.fromkeys(task for name in names for task in _named(name, settings, own))
    for task in named:
        if task.direction not in ("direct", settings.direction):
            raise T0xError(f"{task.name} is a {task.direction} task, and the method is {settings.method}.")
        if reason := _why_unfit(task, settings):
            left_out.append(reason)
        else:
            tasks.append(dataclasses.replace(task, variant=variant))
    for task in (task for name in names if name in own for task in tasks_of(own[name]) if task not in named):
        reason = "has no answer choices" if task in original_tasks_of(task.dataset) else "is not marked `original_task`"
        left_out += [f"The {task.template} {reason}."] * task.is_strict
    left_out = list(dict.fromkeys(left_out))  # ANLI's rounds share their templates.
    if not tasks:
        raise T0xError("\n  ".join([f"No template suits the method {settings.method}:", *left_out]))
    return Selection(list(dict.fromkeys(tasks)), left_out)


def _named(name: str, settings: EvalSettings, own: Own) -> list[Task]:
    def own_format(dataset: Dataset) -> list[Task]:
        formats = format_tasks_of(dataset) if settings.cloze or settings.method == "mcp" else []
        if settings.cloze and not formats:
            raise T0xError(f"--cloze uses the MCP paper's prompts, and it has none for {dataset.name}.")
        return formats

    pick = _generated_tasks_of if settings.method == "generate" else ranked_tasks_of
    tasks = find_tasks([name], lambda dataset: own_format(dataset) or pick(dataset), own)
    if name == SELECTION_MIXTURE and settings.split is None:  # A checkpoint is never chosen on a test split.
        tasks = [task for task in tasks if task.dataset.default_split == "validation"]
    if name in MIXTURES:
        tasks = [one for task in tasks for one in own_format(task.dataset) or [task]]
    elif settings.cloze and not datasets_named(name, own):
        raise T0xError(f"--cloze chooses the prompt itself, so name a dataset and not the task {name}.")
    if settings.method != "generate" and (open_ended := [t.name for t in tasks if not t.template.answer_choices]):
        more = f" and {len(open_ended) - 1} more tasks have" if len(open_ended) > 1 else " has"
        raise T0xError(
            f"{open_ended[0]}{more} no answer choices to rank. Name a dataset or a *_score_eval mixture, or use "
            "--method generate."
        )
    return tasks


def _generated_tasks_of(dataset: Dataset) -> list[Task]:
    bare = bare_tasks_of(dataset) if dataset.role & Role.LAST_WORD else []
    return [*bare, *(original_tasks_of(dataset) or tasks_of(dataset))]


def _why_unfit(task: Task, settings: EvalSettings) -> str | None:
    if settings.method == "flipped":
        return task.why_not_flippable
    if settings.method == "mcp" and task.template.choices_in_prompt:
        return f"The {task.template} lists its choices itself."
    return None
