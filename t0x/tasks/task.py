"""A task: one template over one dataset. The trainer, the evaluator and SeqIO all read this definition."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from t0x.errors import T0xError
from t0x.prompts.fields import value_at, with_value
from t0x.prompts.flipping import flip, flipped_input, instruction_text, why_not_flippable
from t0x.prompts.p3 import p3, with_target_among_choices
from t0x.prompts.template import Prompt, Row, Template, field_name
from t0x.sources.rows import Rows
from t0x.tasks.catalog import Dataset
from t0x.tasks.labels import Label, labels_of

SCORE_EVAL = "_score_eval"
NO_LABEL = "<NO LABEL>"  # What T0 trained on where a template's target came out empty.
_ABSENT = object()

Direction = Literal["direct", "channel", "flipped"]


class Sharing(NamedTuple):
    """How a mixture divides a dataset's size, up to `cap`, among its `tasks`."""

    cap: int
    tasks: int


@dataclass(frozen=True)
class Task:
    """One `template` over one `dataset`. Its `name` is t-zero's. `MIXING_RATE` is given one."""

    dataset: Dataset
    template: Template
    round: str | None = None
    variant: Direction | None = None  # As the Flipped paper trains it: in this direction, and with wrong labels.
    rate: float | None = dataclasses.field(default=None, compare=False)  # If the run's settings give it one.
    sharing: Sharing | None = dataclasses.field(default=None, compare=False)
    # For rows that the template has already been applied to. It takes a row, and whether to read the target.
    read_rendered: Callable[[Row, bool], Prompt] | None = dataclasses.field(default=None, compare=False, kw_only=True)
    is_strict: ClassVar[bool] = False  # Whether a bad row stops the job. Otherwise it is counted, or passed over.

    @property
    def direction(self) -> Direction:
        return self.variant or "direct"

    @functools.cached_property
    def name(self) -> str:
        """t-zero's name for the task."""
        parts = [self.dataset.name, self.template.name]
        return re.sub(r"[^\w.]+", "_", "_".join(parts)) + "".join(
            f"_{end}" for end in (self.round, self.variant) if end
        )

    def stored_split(self, split: str | None) -> str:
        """The name under which a split's rows are stored: ANLI's `validation` is `dev_r1` in round 1."""
        split = split or self.dataset.default_split
        if self.round is None or split.endswith(self.dataset.rounds):
            return split
        return f"{'dev' if split == 'validation' else split}_{self.round}"

    def covers(self, split: str | None) -> bool:
        """False for a split that names another round."""
        return self.stored_split(split).endswith(self.round or "")

    @property
    def why_not_flippable(self) -> str | None:
        return why_not_flippable(self.template)

    def for_rows(self, rows: Rows, with_target: bool = True) -> "Task":
        """The task, once it has been checked against these rows and has learnt how to read them."""
        return self

    def parsed(self, row: Row) -> Row:
        """The row with the lists and dicts that its cells spell."""
        return row

    def render(self, row: Row, index: int, *, seed: int = 0, epoch: int = 0, with_target: bool = True) -> Prompt | None:
        """Like `Template.render`, but refuses the rows on which that would quietly give a wrong prompt."""
        if self.read_rendered:
            return self.read_rendered(row, with_target)
        values: Row = {field_name(name): value for name, value in row.items()}
        analysis = self.template.analysis
        if absent := (analysis.fields if with_target else analysis.fields & analysis.before_target) - values.keys():
            raise T0xError(
                f"Row {index} of {self.dataset.name} lacks {', '.join(sorted(absent))}, which the template "
                f"{self.template.name!r} reads. Its fields are {', '.join(row)}."
            )
        render = functools.partial(self._rendered.render, index=index, seed=seed, epoch=epoch)

        choices = functools.partial(self._rendered.render_choices, index=index, seed=seed, epoch=epoch)
        for label in self._labels if with_target else ():
            values = self._with_label(values, label, choices, render)
        prompt = render(values, with_target=with_target)
        return prompt and self._with_spans(prompt)

    def _with_label(
        self, values: Row, label: Label, choices: Callable[[Row], Sequence[str]], render: Callable[[Row], Prompt | None]
    ) -> Row:
        """With the label in the type that the dataset's templates expect."""

        def with_number(number: float) -> Row:
            # Where some templates convert the label, others compare it with text.
            return with_value(values, label.path, str(number) if label.uses <= {"digits", "key"} else number)

        def target_with(number: int) -> str | None:
            prompt = render(with_number(number))
            return prompt.target if prompt else None

        if (value := value_at(values, label.path, _ABSENT)) is _ABSENT:
            return values
        is_word = isinstance(value, str) and any(map(str.isalpha, value))
        if is_word and label.path[0] not in self.template.fields:  # Then the choices say nothing of it.
            return values
        number = label.read(value, lambda: choices(values), target_with, is_word and label.is_number)
        return with_number(number) if number is not None and label.is_number else values

    def _with_spans(self, prompt: Prompt) -> Prompt:
        return dataclasses.replace(prompt, spans=flip(self._mended).spans) if self.direction == "flipped" else prompt

    @functools.cached_property
    def _mended(self) -> Template:
        return with_target_among_choices(self.template) if self.variant else self.template

    @functools.cached_property
    def _rendered(self) -> Template:
        return flip(self._mended).masked if self.direction == "flipped" else self._mended

    @functools.cached_property
    def _labels(self) -> list[Label]:
        return labels_of(self.template, p3().templates(self.dataset.name) if self.template.from_p3 else ())


def as_text(prompt: Prompt, answer: str, direction: Direction) -> tuple[str, str]:
    """What the model is given, and what it predicts."""
    if direction == "flipped":
        return flipped_input(prompt.input, answer), instruction_text(prompt.spans)
    return (answer, prompt.input) if direction == "channel" else (prompt.input, answer)
