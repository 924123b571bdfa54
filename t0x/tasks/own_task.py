"""A task on a user's own data or template. Whatever would give a wrong score stops it, with the row's place."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from t0x.errors import T0xError, near_matches
from t0x.prompts.cells import Cell, as_number
from t0x.prompts.template import Prompt, RenderError, Row, Template
from t0x.sources.rows import Rows
from t0x.tasks.labels import find_choice, label_uses, number_for
from t0x.tasks.task import Task

Reading = Literal["index", "text"]
Render = Callable[[Row, bool], Prompt | None]

_SAMPLE = 1000  # Rows from which the fields and the kind of label are learnt.


@dataclass(frozen=True)
class OwnTask(Task):
    labels: Reading | None = None  # How a label that is a number is read, if the user has said.
    text_labels: frozenset[str] = field(default=frozenset(), compare=False)  # Fields whose numbers are choices' text.
    is_strict = True

    def for_rows(self, rows: Rows, with_target: bool = True) -> "OwnTask":
        if not rows.count:
            raise T0xError(f"{self.dataset.name} has no rows.")
        analysis, seen = self.template.analysis, set[str]()
        needed = analysis.fields if with_target else analysis.fields & analysis.before_target
        for index in rows.spread(_SAMPLE):
            if needed <= (seen := seen | rows.read(index).keys()):
                break
        for name in sorted(needed - seen):
            raise T0xError(
                f"The template {self.template.name!r} reads {name!r}, which {rows.where(0)} lacks, as do the others."
                f"{near_matches(name, seen)} The fields are {', '.join(sorted(seen))}."
            )
        as_text = (name for name in self._indices if with_target and self._reads_as_text(name, rows))
        return dataclasses.replace(self, text_labels=frozenset(as_text))

    def render(self, row: Row, index: int, *, seed: int = 0, epoch: int = 0, with_target: bool = True) -> Prompt | None:
        def render(values: Row, with_target: bool, template: Template = self._rendered) -> Prompt | None:
            return template.render(values, index, seed=seed, epoch=epoch, strict=True, with_target=with_target)

        values = self._with_cells(row)
        choices = functools.partial(self._rendered.render_choices, values, index, seed=seed, epoch=epoch)
        if with_target:
            values |= {name: self._label(name, values, choices, render) for name in self._label_fields}
        # A flipped template prints sentinels even for a row that it skips, so the plain one decides.
        if self.direction == "flipped" and not render(values, with_target, self._plain):
            return None
        if (prompt := render(values, with_target)) is None:
            return None
        if with_target and not prompt.target:
            raise RenderError("its target is empty. --unlabelled scores rows that have no label")

        def cut_to(characters: int) -> str | None:
            shorter = render({name: _cut(value, characters) for name, value in values.items()}, with_target=False)
            return shorter.input if shorter else None

        return self._with_spans(dataclasses.replace(prompt, cut_to=cut_to))

    @functools.cached_property
    def _rendered(self) -> Template:
        return dataclasses.replace(super()._rendered, is_trusted=False)

    @functools.cached_property
    def _plain(self) -> Template:
        return dataclasses.replace(self._mended, is_trusted=False)

    @functools.cached_property
    def _indices(self) -> list[str]:
        """The fields that are the index of a choice, as they stand."""
        return [name for name, uses in label_uses((self.template,)).items() if "index" in uses]

    @functools.cached_property
    def _numbers(self) -> list[str]:
        """Those, and the fields from which an index is worked out, as in `label | int - 1`."""
        return [name for name, uses in label_uses((self.template,)).items() if uses - {"key"}]

    @functools.cached_property
    def _label_fields(self) -> set[str]:
        """The indices, and other fields that only serve to work out the target."""
        analysis = self.template.analysis
        return {*self._indices, *(analysis.computed - analysis.before_target - analysis.printed)}

    def _with_cells(self, row: Row) -> dict[str, Any]:
        analysis, values = self.template.analysis, dict(row)
        for name in analysis.computed & row.keys():
            if isinstance(row[name], str) and (number := as_number(row[name])) is not None:
                values[name] = Cell(row[name], number, is_flag=name not in analysis.printed)
        return values

    def _label(self, name: str, values: Row, choices: Callable[[], tuple[str, ...]], render: Render) -> Any:
        value = values.get(name)
        number, text = as_number(value), "" if value is None else str(value).strip()

        def target_with(number: int) -> str | None:
            prompt = render({**values, name: Cell(str(value), number)}, True)
            return prompt.target if prompt else None

        is_text = name in self.text_labels or (name in self._numbers and text and number is None)
        if is_text and (find_choice(value, choices()) is not None or (text and number != -1)):
            if name in self._indices and (found := find_choice(value, choices())) is not None:
                return Cell(str(value), found)
            return Cell(str(value), number_for(name, value, choices(), target_with))
        if not text or number == -1 or (name in self._indices and (number or 0) < 0):
            raise RenderError(f"its label is hidden ({name} is {value!r}). --unlabelled scores rows that have no label")
        if name in self._indices and not isinstance(number, int):
            raise RenderError(f"{name} is {text}, which is not the index of a choice")
        is_flag = name not in self.template.analysis.printed
        return value if number is None or (not is_flag and name not in self._indices) else Cell(str(value), number)

    def _reads_as_text(self, name: str, rows: Rows) -> bool:
        """Whether the field's numbers stand for choices with that text, as a rating of 1 to 5 does."""
        if self.labels:
            return self.labels == "text"
        may_be_indices, clash = True, None
        for index in rows.spread(_SAMPLE):
            row = rows.read(index)
            try:
                choices = self._rendered.render_choices(self._with_cells(row), index)
            except RenderError:  # It is reported when its turn comes.
                continue
            number, found = as_number(row.get(name)), find_choice(row.get(name), choices)
            if found is None and number is not None:
                return False
            may_be_indices &= isinstance(number, int) and 0 <= number < len(choices)
            if may_be_indices and found not in (None, number):
                meaning = f"as an index means {choices[int(number or 0)]!r}"
                clash = clash or f"{name} is {row[name]} in {rows.where(index)}, which {meaning}"
        if may_be_indices and clash:
            raise T0xError(
                f"The labels of the template {self.template.name!r} can be read in two ways: {clash}, and is also the "
                "text of a choice. Say which with --labels index or --labels text (LABELS in gin)."
            )
        return not may_be_indices


def _cut(value: Any, characters: int) -> Any:
    """At the end of a word, if there is one."""
    if type(value) is str and len(value) > characters:
        return value[: characters + 1].rpartition(" ")[0] or value[:characters]
    if isinstance(value, list):
        return [_cut(item, characters) for item in value]
    return {key: _cut(item, characters) for key, item in value.items()} if isinstance(value, Mapping) else value
