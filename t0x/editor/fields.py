"""A split's fields, as the page lists them and offers them to be inserted."""

import json
import re
from collections.abc import Sequence
from typing import Any

from t0x.prompts.cells import as_number
from t0x.prompts.names import name_in_templates
from t0x.prompts.template import Row

_SHOWN_CHARACTERS = 2000
_MOST_CLASSES = 20
_MOST_TARGETS = 3
_NAMED_AS_TARGET = re.compile(r"label|answer|target|output|summary|class|gold|sentiment", re.IGNORECASE)


def shown_fields(row: Row) -> list[dict[str, str]]:
    fields = []
    for column, value in row.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        ending = f"... ({len(text):,} characters)" * (len(text) > _SHOWN_CHARACTERS)
        fields.append({"name": name_in_templates(column), "text": text[:_SHOWN_CHARACTERS] + ending})
    return fields


def insertable(rows: Sequence[Row]) -> dict[str, list[str]]:
    """The names of the `fields`, and expressions for the likely `targets`."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row[name] for row in rows if row.get(name) not in (None, "")] for name in names}
    plain = {name: values for name, values in columns.items() if not any(isinstance(x, dict) for x in values)}
    named = [name for name in plain if _NAMED_AS_TARGET.search(name)]
    likely = sorted(named, key=lambda name: not _are_classes(plain[name]))
    likely = likely or [name for name, values in plain.items() if _are_classes(values)] or list(plain)[-1:]
    return {
        "fields": list(map(name_in_templates, columns)),
        "targets": [_target(name_in_templates(name), plain[name]) for name in likely[:_MOST_TARGETS]],
    }


def _are_classes(values: Sequence[Any]) -> bool:
    return 1 < len(set(map(str, values))) <= min(_MOST_CLASSES, len(values) - 1)


def _target(name: str, values: Sequence[Any]) -> str:
    is_index = all(as_number(value) in range(-1, _MOST_CLASSES) for value in values)  # -1 is a hidden label.
    return f"answer_choices[{name}]" if is_index else name
