"""A task on a user's own data or template. Whatever would give a wrong score stops it, with the row's place."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from t0x.errors import T0xError
from t0x.prompts.cells import Cell, as_number, as_truth
from t0x.prompts.checks import check_choices, check_fields, check_parts
from t0x.prompts.fields import FieldPath, value_at, with_value
from t0x.prompts.literals import as_container, is_bracketed
from t0x.prompts.template import Prompt, RenderError, Row, Template
from t0x.sources.rows import Rows
from t0x.tasks.labels import HiddenLabelError, Label, Reading, find_choice, own_labels_of
from t0x.tasks.references import printed_in_target, with_references
from t0x.tasks.shortening import cut
from t0x.tasks.task import Task

_SAMPLE = 1000  # Rows from which the fields and the kind of label are learnt.
_ITEM_SEPARATOR = re.compile(r"[,;|\n]")
_YES_NO = {"yes": 1, "no": 0}


@dataclass(frozen=True)
class OwnTask(Task):
    labels: Reading | None = None  # How a label that is a number is read, if the user has said.
    # What it has learnt from the rows: the labels whose numbers are choices' text, and the columns of lists of answers.
    text_labels: frozenset[Label] = field(default=frozenset(), compare=False)
    answer_columns: frozenset[str] = field(default=frozenset(), compare=False)
    keeps_items: bool = field(default=False, compare=False)  # Whether no list is shortened by leaving items out.
    is_strict = True

    def for_rows(self, rows: Rows, with_target: bool = True) -> "OwnTask":
        if not rows.count:
            raise T0xError(f"{self.dataset.name} has no rows.")
        self._check_template(rows, with_target)
        if not with_target:
            return self
        columns = (path[0] for path in self._printed_in_target if rows.is_table and len(path) == 1)
        return dataclasses.replace(
            self,
            text_labels=frozenset(label for label in self._labels if label.is_index and self._is_text(label, rows)),
            answer_columns=frozenset(name for name in columns if holds_lists_of_text(name, rows)),
        )

    def parsed(self, row: Row) -> Row:
        analysis, values = self.template.analysis, dict(row)
        for name in (analysis.containers | self.answer_columns) & row.keys():
            if not isinstance(text := row[name], str):
                continue
            if (container := as_container(text)) is not None:
                values[name] = container
            elif name not in analysis.texts and (is_bracketed(text) or _ITEM_SEPARATOR.search(text)):
                raise RenderError(
                    f"the template takes {name} for a list or a dict, and it is the text {text[:80]!r}. Write it as "
                    f"JSON, or split it in the template, as in {name}.split(',')"
                )
        return values

    def render(self, row: Row, index: int, *, seed: int = 0, epoch: int = 0, with_target: bool = True) -> Prompt | None:
        def render(values: Row, with_target: bool = True, template: Template = self._rendered) -> Prompt | None:
            return template.render(values, index, seed=seed, epoch=epoch, strict=True, with_target=with_target)

        values = self._with_cells(self.parsed(row))
        if with_target:
            choices = functools.partial(self._rendered.render_choices, values, index, seed=seed, epoch=epoch)
            try:
                values = self._with_labels(values, choices, render)
            except HiddenLabelError as error:
                raise RenderError(f"{error}. --unlabelled scores rows that have no label") from error
        # A flipped template prints sentinels even for a row that it skips, so the plain one decides.
        if self.direction == "flipped" and not render(values, with_target, self._plain):
            return None
        if (prompt := render(values, with_target)) is None:
            return None
        if with_target and not (prompt := self._with_answers(prompt, values)).target:
            raise RenderError("its target is empty. --unlabelled scores rows that have no label")

        def cut_to(characters: int) -> str | None:
            fields = self.template.fields & values.keys()
            kept = fields if self.keeps_items else self.template.analysis.whole_lists
            shorter = render({name: cut(values[name], characters, name in kept) for name in fields}, with_target=False)
            return shorter.input if shorter else None

        return self._with_spans(dataclasses.replace(prompt, cut_to=cut_to))

    @functools.cached_property
    def _rendered(self) -> Template:
        return dataclasses.replace(super()._rendered, is_trusted=False)

    @functools.cached_property
    def _plain(self) -> Template:
        return dataclasses.replace(self._mended, is_trusted=False)

    @functools.cached_property
    def _printed_in_target(self) -> list[FieldPath]:
        return printed_in_target(self.template)

    @functools.cached_property
    def _labels(self) -> list[Label]:
        """The indices, and other fields that only serve to work out the target."""
        analysis, known = self.template.analysis, {label.path: label for label in own_labels_of(self.template)}
        others = {path for path in analysis.computed if not (analysis.is_in_input(path) or analysis.is_printed(path))}
        indices = {path for path, label in known.items() if label.is_index}
        return [known.get(path) or Label(path) for path in sorted(indices | others, key=str)]

    @functools.cached_property
    def _computed(self) -> list[tuple[FieldPath, bool, bool]]:
        """Each with whether it is a flag, and whether "no" is false."""
        analysis, labels = self.template.analysis, {label.path for label in own_labels_of(self.template)}
        flags = {path for path in analysis.computed if not analysis.is_printed(path)}
        return [(path, path in flags, path in (flags & analysis.conditions) - labels) for path in analysis.computed]

    def _check_template(self, rows: Rows, with_target: bool) -> None:
        analysis, seen = self.template.analysis, set[str]()
        needed = analysis.fields if with_target else analysis.fields & analysis.before_target
        for index in rows.spread(_SAMPLE):
            if needed <= (seen := seen | rows.read(index).keys()):
                break
        check_fields(self.template, needed, seen, rows.where(0))
        check_parts(self.template, with_target, map(rows.read, rows.spread(_SAMPLE)))
        if self.template.answer_choices:
            check_choices(self.template, (choices for _, _, choices in self._sample(rows)))

    def _sample(self, rows: Rows) -> Iterator[tuple[str, Row, tuple[str, ...]]]:
        """Each row's place, values and choices."""
        for index in rows.spread(_SAMPLE):
            try:
                values = self._with_cells(self.parsed(rows.read(index)))
                choices = self._rendered.render_choices(values, index)
            except RenderError:  # It is reported when its turn comes.
                continue
            yield rows.where(index), values, choices

    def _with_cells(self, values: Row) -> Row:
        """Text that the template computes with, as the number or the truth that it spells."""
        for path, is_flag, is_condition in self._computed:
            if not isinstance(text := value_at(values, path), str):
                continue
            number = _YES_NO.get(text.strip().lower(), as_number(text)) if is_condition else as_number(text)
            if path in self.template.analysis.identities and (truth := as_truth(text)) is not None:
                values = with_value(values, path, truth)
            elif number is not None:
                values = with_value(values, path, Cell(text, number, is_flag))
        return values

    def _with_labels(self, values: Row, choices: Any, render: Any) -> Row:
        analysis = self.template.analysis
        for label in self._labels:
            value = value_at(values, label.path)
            if len(label.path) > 1 and not label.uses and as_number(value) is None:
                continue  # Part of a record, such as an answer that may be empty.

            def target_with(number: int, path: FieldPath = label.path, row: Row = values) -> str | None:
                prompt = render(with_value(row, path, Cell(str(value_at(row, path)), number)))
                return prompt.target if prompt else None

            number = label.read(value, choices, target_with, label in self.text_labels)
            if number is not None and (label.is_index or label.path not in analysis.identities):
                values = with_value(values, label.path, Cell(str(value), number))
        return values

    def _with_answers(self, prompt: Prompt, values: Row) -> Prompt:
        """A target that prints a list has each item for an answer. One that spells a choice loosely is that choice."""
        answers = [prompt.target]
        for items in (value_at(values, path) for path in self._printed_in_target):
            if isinstance(items, list) and str(items) in prompt.target and all(map(_is_scalar, items)):
                answers = [prompt.target.replace(str(items), str(item).strip()) for item in items]
                break
        else:
            if not prompt.choices or prompt.target in prompt.choices:
                return prompt
        choices = prompt.choices or ()
        answers = [x if (found := find_choice(x, choices)) is None else choices[found] for x in answers if x]
        return with_references(dataclasses.replace(prompt, target=next(iter(answers), "")), answers)

    def _is_text(self, label: Label, rows: Rows) -> bool:
        if self.labels != "text":
            return self.labels is None and label.is_text_in(self._sample(rows), self.template)
        # Booleans stay indices of choices such as "bad" and "good", which say neither yes nor no.
        values = ((value_at(row, label.path), choices) for _, row, choices in self._sample(rows))
        return not all(as_truth(x) is not None and find_choice(x, label.options or own) is None for x, own in values)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float)


def holds_lists_of_text(column: str, rows: Rows) -> bool:
    """A table has no other way to hold several answers. A cell such as [3, 1, 2] is left as the text that it is."""
    cells = (as_container(text) for index in rows.spread(_SAMPLE) if (text := rows.read(index).get(column)))
    return all(isinstance(cell, list) and all(isinstance(item, str) for item in cell) for cell in cells)
