"""Labels: the fields from which a template works out its target, and what a label's value means.

A template given a label of the wrong type does not fail. It compares 1 with "1", or prints nothing, and so gives a
wrong target. So a label is read here first, for the catalog's tasks and users' own alike.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from jinja2 import nodes

from t0x.errors import T0xError
from t0x.prompts.cells import as_number, as_truth
from t0x.prompts.fields import FieldPath, path_name, path_of, value_at
from t0x.prompts.template import RenderError, Row, Template

# `index` is the index itself, `number` is used in arithmetic, `digits` is text passed through `| int`, and `key` is
# looked up, as "B" is among letters.
Use = Literal["index", "number", "digits", "key"]
Reading = Literal["index", "text"]

_MEANINGS = dict.fromkeys(["yes", "true", "correct", "positive"], True) | dict.fromkeys(
    ["no", "false", "incorrect", "wrong", "negative", "not", "non"], False
)


class HiddenLabelError(RenderError):
    """A row whose label is withheld, as in most test splits."""


@dataclass(frozen=True)
class Label:
    path: FieldPath
    uses: frozenset[Use] = frozenset()  # By the template and its siblings. With none, it is only tested or compared.
    is_index: bool = False  # Whether this template takes it for the index of a choice, as it stands or through `| int`.
    options: tuple[str, ...] = ()  # What it is the index of, if the template spells that list out in place.

    def __str__(self) -> str:
        return path_name(self.path)

    @property
    def is_number(self) -> bool:
        return bool(self.uses - {"key"})

    def read(
        self,
        value: Any,
        choices: Callable[[], Sequence[str]],
        target_with: Callable[[int], str | None],
        as_text: bool = False,
    ) -> int | float | None:
        """The number that `value` stands for, or None if it is to be used as it is.

        `target_with` renders the row with a number for its label. `as_text` takes even a number for a choice's text.
        """
        number, is_empty = as_number(value), value is None or (isinstance(value, str) and not value.strip())
        if (as_text or (self.is_number and number is None)) and not is_empty:
            options = self.options or choices()
            found = find_choice(value, options)
            if found is not None or number != -1:
                return self._number_for(value, found, options, target_with)
        if is_empty or number == -1 or (self.uses and (number or 0) < 0):
            raise HiddenLabelError(f"it has a hidden label ({self} = {value!r})")
        if self.is_index and not isinstance(number, int):
            raise RenderError(f"{self} is {value}, which is not the index of a choice")
        return number

    def _number_for(
        self, value: Any, found: int | None, choices: Sequence[str], target_with: Callable[[int], str | None]
    ) -> int:
        """The number with which the template makes the choice `found` its target."""
        if found is not None:
            for number in (found, *range(len(choices) + 1)):  # Some templates count from one, or backwards.
                with contextlib.suppress(RenderError):
                    if self.is_index or target_with(number) in (choices[found], None):
                        return number
        raise RenderError(f"{self} is {str(value)!r}, which is neither an index nor one of the choices {list(choices)}")

    def is_text_in(self, sample: Iterator[tuple[str, Row, Sequence[str]]], template: Template) -> bool:
        """Whether its numbers stand for the choices with that text, as a rating of 1 to 5 does.

        `sample` has each row's place, values and choices. Where both readings fit and differ, only the user can say.
        """
        may_be_indices, clash = True, None
        for where, row, choices in sample:
            value, choices = value_at(row, self.path), self.options or choices
            number, found = as_number(value), find_choice(value, choices)
            if number == -1 and found is None:  # Hidden, which is reported when its turn comes.
                continue
            if found is None and number is not None:
                return False
            if value is not None and value != "":
                may_be_indices &= isinstance(number, int) and 0 <= number < len(choices)
            if may_be_indices and found is not None and found != number:
                clash = clash or (
                    f"{self} is {value} in {where}, which as an index means {choices[int(number or 0)]!r}, and as text "
                    f"{choices[found]!r}"
                )
        if may_be_indices and clash:
            raise T0xError(
                f"The labels of the template {template.name!r} can be read in two ways: {clash}. Say which with "
                "--labels index or --labels text (LABELS in gin)."
            )
        return not may_be_indices


def labels_of(template: Template, siblings: Sequence[Template] = ()) -> list[Label]:
    """Those with which it indexes its choices. If it branches on a label instead, its siblings tell which that is."""
    indices = {path_of(_without_int(index)) for index in template.analysis.choice_indices}
    return [Label(path, frozenset(uses), path in indices) for path, uses in _all_uses((template, *siblings)).items()]


def own_labels_of(template: Template) -> list[Label]:
    """Those of `labels_of`, and those with which a target indexes a list of its own, as in `['No', 'Yes'][label]`."""
    analysis, labels = template.analysis, {label.path: label for label in labels_of(template)}
    for lookup in analysis.body.find_all(nodes.Getitem):
        items = lookup.node.items if isinstance(lookup.node, nodes.List | nodes.Tuple) else []
        texts = tuple(item.value for item in items if isinstance(item, nodes.Const) and isinstance(item.value, str))
        path = path_of(_without_int(lookup.arg))
        if texts and len(texts) == len(items) and path in analysis.computed and not analysis.is_in_input(path):
            labels.setdefault(path, Label(path, frozenset({"index"}), True, texts))
    return list(labels.values())


def _without_int(node: nodes.Node) -> nodes.Node | None:
    return node.node if isinstance(node, nodes.Filter) and node.name == "int" else node


def _all_uses(templates: Sequence[Template]) -> dict[FieldPath, set[Use]]:
    uses: dict[FieldPath, set[Use]] = {}
    for template in templates:
        for path, use in _template_uses(template):
            uses.setdefault(path, set()).add(use)
    return uses


@functools.lru_cache(4096)
def _template_uses(template: Template) -> list[tuple[FieldPath, Use]]:
    indices = template.analysis.choice_indices if template.answer_choices else ()
    found = (pair for index in indices for pair in _uses(index, "index"))
    return [(path, use) for path, use in found if path[0] in template.fields and (use != "key" or len(path) == 1)]


def _uses(node: nodes.Node, use: Use) -> Iterator[tuple[FieldPath, Use]]:
    if path := path_of(node):
        yield path, use
        return
    is_int = isinstance(node, nodes.Filter) and node.name == "int"
    inner: Use = (
        "key" if use == "key" else "digits" if is_int else "number" if isinstance(node, nodes.BinExpr) else "key"
    )
    for child in node.iter_child_nodes():
        yield from _uses(child, inner)


def find_choice(label: Any, choices: Sequence[str]) -> int | None:
    """The choice with the label's text, or else the only one that says the same in another case or spelling."""
    if label is None:
        return None
    text, number, truth = str(label).strip(), as_number(label), as_truth(label)
    if text in choices:
        return choices.index(text)
    is_numeral = number is not None and truth is None
    alike = {
        choice
        for choice in choices
        if choice.casefold() == text.casefold() or (is_numeral and not choice.isalpha() and as_number(choice) == number)
    }
    if truth is not None and not alike:
        alike = {choice for choice, meaning in zip(choices, _meanings(choices), strict=True) if meaning is truth}
    return choices.index(alike.pop()) if len(alike) == 1 else None


def _meanings(choices: Sequence[str]) -> list[bool | None]:
    """Whether each choice affirms or denies. Of two, such as "spam" and "not spam", one tells of the other."""
    meanings = [_MEANINGS.get(re.split(r"[\W_]", choice.casefold(), maxsplit=1)[0]) for choice in choices]
    if len(meanings) == 2 and meanings.count(None) == 1:
        return [not meanings[1 - place] if meaning is None else meaning for place, meaning in enumerate(meanings)]
    return meanings
