"""A task: one template over one dataset. The trainer, the evaluator and SeqIO all read this definition."""

import dataclasses
import functools
import re
from dataclasses import dataclass
from typing import ClassVar, Literal

from t0x.errors import T0xError
from t0x.prompts.flipping import flip, instruction_text, why_not_flippable
from t0x.prompts.p3 import p3, with_target_among_choices
from t0x.prompts.template import Prompt, Row, Template, field_name
from t0x.sources.rows import Rows
from t0x.tasks.catalog import Dataset
from t0x.tasks.labels import Use, label_uses, number_for, typed_label

SCORE_EVAL = "_score_eval"
NO_LABEL = "<NO LABEL>"  # What T0 trained on where a template's target came out empty.

Direction = Literal["direct", "channel", "flipped"]


@dataclass(frozen=True)
class Task:
    dataset: Dataset
    template: Template
    round: str | None = None
    variant: Direction | None = None  # As the Flipped paper trains it: in this direction, and with wrong labels.
    rate: float | None = dataclasses.field(default=None, compare=False)  # If its mixture sets one.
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

    def render(self, row: Row, index: int, *, seed: int = 0, epoch: int = 0, with_target: bool = True) -> Prompt | None:
        """Like `Template.render`, but refuses the rows on which that would quietly give a wrong prompt."""
        values = {field_name(name): value for name, value in row.items()}
        analysis = self.template.analysis
        if absent := (analysis.fields if with_target else analysis.fields & analysis.before_target) - values.keys():
            raise T0xError(
                f"Row {index} of {self.dataset.name} lacks {', '.join(sorted(absent))}, which the template "
                f"{self.template.name!r} reads. Its fields are {', '.join(row)}."
            )
        render = functools.partial(self._rendered.render, index=index, seed=seed, epoch=epoch)

        def target_with(field: str, number: int) -> str | None:
            prompt = render(values | {field: typed_label(field, number, self._label_uses[field], index)})
            return prompt.target if prompt else None

        for field, uses in self._label_uses.items():
            if field not in values or not with_target:
                continue
            label = values[field] = typed_label(field, values[field], uses, index)
            if isinstance(label, str) and uses != {"key"} and not label.isdecimal() and field in analysis.fields:
                choices = self._rendered.render_choices(values, index, seed=seed, epoch=epoch)
                number = number_for(field, label, choices, functools.partial(target_with, field))
                values[field] = typed_label(field, number, uses, index)
        prompt = render(values, with_target=with_target)
        return prompt and self._with_spans(prompt)

    def _with_spans(self, prompt: Prompt) -> Prompt:
        return dataclasses.replace(prompt, spans=flip(self._mended).spans) if self.direction == "flipped" else prompt

    @functools.cached_property
    def _mended(self) -> Template:
        return with_target_among_choices(self.template) if self.variant else self.template

    @functools.cached_property
    def _rendered(self) -> Template:
        return flip(self._mended).masked if self.direction == "flipped" else self._mended

    @functools.cached_property
    def _label_uses(self) -> dict[str, set[Use]]:
        # Some templates branch on the label instead of indexing with it; their siblings tell which field it is.
        return label_uses(p3().templates(self.dataset.name) if self.template.from_p3 else (self.template,))


def why_unanswerable(prompt: Prompt, with_target: bool = True) -> str | None:
    """What keeps a model from choosing the target among the choices."""
    if not prompt.choices or not all(prompt.choices):
        return "a choice is empty"
    if with_target and prompt.target not in prompt.choices:
        return f"the target {prompt.target[:200]!r} is not among the choices"
    return None


def as_text(prompt: Prompt, answer: str, direction: Direction) -> tuple[str, str]:
    """What the model is given, and what it predicts."""
    if direction == "flipped":
        return f"input: {prompt.input}\n output: {answer}", instruction_text(prompt.spans)
    return (answer, prompt.input) if direction == "channel" else (prompt.input, answer)
