"""A split's fields, as the page lists them and offers them to be inserted."""

import json
from collections.abc import Sequence

from t0x.prompts.names import name_in_templates
from t0x.prompts.targets import likely_targets
from t0x.prompts.template import Row

_SHOWN_CHARACTERS = 2000
_MOST_TARGETS = 3


def shown_fields(row: Row) -> list[dict[str, str]]:
    fields = []
    for column, value in row.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        ending = f"... ({len(text):,} characters)" * (len(text) > _SHOWN_CHARACTERS)
        fields.append({"name": name_in_templates(column), "text": text[:_SHOWN_CHARACTERS] + ending})
    return fields


def insertable(rows: Sequence[Row]) -> dict[str, list[str]]:
    """The names of the `fields`, and expressions for the likely `targets`."""
    fields = dict.fromkeys(name_in_templates(column) for row in rows for column in row)
    return {"fields": list(fields), "targets": likely_targets(rows)[:_MOST_TARGETS]}
