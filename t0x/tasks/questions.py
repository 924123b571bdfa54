"""Rows rendered as questions, and checked. Evaluation, training and SeqIO all get theirs from `ask`."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from t0x.errors import T0xError
from t0x.prompts.template import Prompt, RenderError
from t0x.tasks.labels import HiddenLabelError
from t0x.tasks.references import with_all_answers
from t0x.tasks.source import TaskRows


@dataclass(frozen=True)
class Question:
    row: int
    prompt: Prompt
    shots: tuple[Prompt, ...] = ()

    @property
    def choices(self) -> tuple[str, ...]:
        return self.prompt.choices or ()


class UnlabelledRowsError(T0xError):
    """A split of the catalog whose labels are withheld."""


class Invalid(NamedTuple):
    row: int
    cause: str


def ask(
    part: TaskRows,
    index: int,
    seed: int,
    *,
    epoch: int = 0,
    with_choices: bool = True,
    with_target: bool = True,
    with_references: bool = True,
) -> Question | Invalid | None:
    """None if the template does not apply to the row. `with_choices` requires the target to be one of the choices."""
    task = part.task
    render = functools.partial(task.render, index=index, seed=seed, epoch=epoch, with_target=with_target)
    try:
        prompt = render(part.rows.read(index))
        if prompt and with_target and with_references:
            prompt = with_all_answers(prompt, task, part.rows, index, render)
    except HiddenLabelError as error:
        raise UnlabelledRowsError(
            f"{task.dataset.name} {part.split} cannot be scored: row {index} {str(error).removeprefix('it ')}. "
            "--unlabelled gives predictions alone."
        ) from error
    except RenderError as error:
        return Invalid(index, str(error))
    if prompt is None:
        return None
    cause = why_unanswerable(prompt, with_target) if with_choices else None
    return Invalid(index, cause) if cause else Question(index, prompt)


def why_unanswerable(prompt: Prompt, with_target: bool = True) -> str | None:
    """What keeps a model from choosing the target among the choices."""
    if prompt.choices is None:
        return "it has no choices. `--method generate` needs none"
    if not prompt.choices or not all(prompt.choices):
        return "a choice is empty"
    if with_target and prompt.target not in prompt.choices:
        return f"the target {prompt.target[:200]!r} is not among the choices"
    return None
