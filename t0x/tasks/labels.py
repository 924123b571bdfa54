"""Labels: the fields with which a dataset's templates index their choices.

A template given a label of the wrong type does not fail. It compares 1 with "1", or prints nothing, and so gives a
wrong target. Here each label becomes the type that the templates expect.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from jinja2 import nodes

from t0x.errors import T0xError
from t0x.prompts.cells import as_number
from t0x.prompts.template import RenderError, Template

# `index` is the index itself, `number` is used in arithmetic, `digits` is text passed through `| int`, and `key` is
# looked up, as "B" is among letters.
Use = Literal["index", "number", "digits", "key"]


class HiddenLabelError(T0xError):
    """A row whose label is withheld, as in most test splits."""


@functools.cache
def label_uses(templates: Sequence[Template]) -> dict[str, set[Use]]:
    uses: dict[str, set[Use]] = {}
    for template in templates:
        for index in template.analysis.choice_indices if template.answer_choices else ():
            for field, use in _uses(index, "index"):
                if field in template.fields:
                    uses.setdefault(field, set()).add(use)
    return uses


def _uses(node: nodes.Node, use: Use) -> Iterator[tuple[str, Use]]:
    if isinstance(node, nodes.Name):
        yield node.name, use
        return
    is_int = isinstance(node, nodes.Filter) and node.name == "int"
    inner: Use = (
        "key" if use == "key" else "digits" if is_int else "number" if isinstance(node, nodes.BinExpr) else "key"
    )
    for child in node.iter_child_nodes():
        yield from _uses(child, inner)


def typed_label(field: str, value: Any, uses: set[Use], index: int) -> Any:
    """`value` as the templates expect it. Text that is no number comes back as it is."""
    number = _as_integer(value)
    if value is None or value == "" or (number is not None and number < 0):
        raise HiddenLabelError(f"row {index} has a hidden label ({field} = {value!r})")
    if number is None or uses == {"key"}:
        return value
    # Where some templates convert the label, others compare it with text.
    return str(number) if "digits" in uses and not uses & {"index", "number"} else number


def number_for(field: str, text: Any, choices: Sequence[str], target_with: Callable[[int], str | None]) -> int:
    """For a label given as the text of a choice, the number with which the template makes that choice its target."""
    if (found := find_choice(text, choices)) is not None:
        for number in (found, *range(len(choices) + 1)):  # Some templates count from one, or backwards.
            with contextlib.suppress(RenderError):
                if target_with(number) in (choices[found], None):
                    return number
    raise RenderError(f"{field} is {str(text)!r}, which is neither an index nor one of the choices {list(choices)}")


def find_choice(label: Any, choices: Sequence[str]) -> int | None:
    """The choice with the label's text: exactly, or else the only one that differs in case or spelling."""
    text, number = str(label).strip(), as_number(label)
    if text in choices:
        return choices.index(text)
    is_numeral = number is not None and text.lower() not in ("true", "false")
    alike = {
        choice
        for choice in choices
        if choice.casefold() == text.casefold() or (is_numeral and not choice.isalpha() and as_number(choice) == number)
    }
    return choices.index(alike.pop()) if len(alike) == 1 and label is not None else None


def _as_integer(value: Any) -> int | None:
    if isinstance(value, str):
        return int(value) if value.strip().removeprefix("-").isdecimal() else None
    return int(value) if isinstance(value, int | float) and float(value).is_integer() else None
