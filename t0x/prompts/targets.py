"""Guessing which field of some rows is their answer, for the editor's buttons and for hints."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from t0x.prompts.analysis import CHOICES
from t0x.prompts.cells import as_number
from t0x.prompts.names import name_in_templates
from t0x.prompts.template import Row

_MOST_CLASSES = 20
_HIDDEN_LABEL = -1
_NAMED_AS_TARGET = re.compile(r"label|answer|target|output|summary|class|gold|sentiment|rating", re.IGNORECASE)


def likely_targets(rows: Iterable[Row]) -> list[str]:
    """Jinja expressions, such as `answer_choices[label]` or `answers.text`."""
    columns = defaultdict(list)
    for row in rows:
        for name, value in _leaves(row):
            columns[name].append(value)
    if len(columns) < 2:  # The only field is the input.
        return []
    named = [name for name in columns if _NAMED_AS_TARGET.search(name)]
    named = [name for name in named if len(set(map(str, columns[name]))) > 1] or named
    classes = [name for name, values in columns.items() if _are_classes(values)]
    likely = [name for name in named if name in classes] or named or classes or list(columns)[-1:]
    return [_as_target(name, columns[name]) for name in likely]


def _leaves(row: Row) -> Iterator[tuple[str, Any]]:
    """The values that a target could print, in the row and in its records, each with its name in a template."""
    for column, cell in row.items():
        name = name_in_templates(column)
        parts = {f"{name}.{key}": cell[key] for key in cell} if isinstance(cell, Mapping) else {name: cell}
        for path, value in parts.items():
            is_texts = isinstance(value, list) and value and all(isinstance(item, str) for item in value)
            is_scalar = isinstance(value, str | int | float) and value != ""
            if (is_texts or is_scalar) and all(map(str.isidentifier, path.split("."))):
                yield path, value


def _are_classes(values: Sequence[Any]) -> bool:
    is_scalar = not any(isinstance(value, list) for value in values)
    return is_scalar and 1 < len(set(values)) <= min(_MOST_CLASSES, len(values) - 1)


def _as_target(name: str, values: Sequence[Any]) -> str:
    numbers = set(map(as_number, values)) - {_HIDDEN_LABEL}
    if not numbers <= set(range(_MOST_CLASSES)):
        return name
    counts_from_one = len(numbers) > 1 and 0 not in numbers and 1 in numbers
    return f"{CHOICES}[{name}{' - 1' * counts_from_one}]"
