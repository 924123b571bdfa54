"""Rows rendered as questions."""

from dataclasses import dataclass
from typing import NamedTuple

from t0x.errors import T0xError
from t0x.prompts.template import Prompt, RenderError
from t0x.tasks.labels import HiddenLabelError
from t0x.tasks.splits import TaskRows
from t0x.tasks.task import why_unanswerable


@dataclass(frozen=True)
class Question:
    row: int
    prompt: Prompt
    shots: tuple[Prompt, ...] = ()

    @property
    def choices(self) -> tuple[str, ...]:
        return self.prompt.choices or ()


class Invalid(NamedTuple):
    row: int
    cause: str


def ask(
    part: TaskRows, index: int, seed: int, *, with_choices: bool = True, with_target: bool = True
) -> Question | Invalid | None:
    """None if the template does not apply to the row."""
    try:
        prompt = part.task.render(part.rows.read(index), index, seed=seed, with_target=with_target)
    except HiddenLabelError as error:
        raise T0xError(
            f"{part.task.dataset.name} {part.split} cannot be scored: {error}. --unlabelled gives predictions alone."
        ) from error
    except RenderError as error:
        return Invalid(index, str(error))
    if prompt is None:
        return None
    cause = why_unanswerable(prompt, with_target) if with_choices else None
    return Invalid(index, cause) if cause else Question(index, prompt)
