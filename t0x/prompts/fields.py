"""Places in a row, as a template names them: `label`, `meta.label`, `answers['text'][0]`."""

from collections.abc import Mapping
from typing import Any

from jinja2 import nodes

FieldPath = tuple[Any, ...]  # A field's name, and then the keys and indices into it.


def path_of(node: nodes.Node | None) -> FieldPath | None:
    """The place that an expression names, if it does nothing else."""
    if isinstance(node, nodes.Name):
        return (node.name,)
    if isinstance(node, nodes.Getattr):
        key: Any = node.attr
    elif isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const):
        key = node.arg.value
    else:
        return None
    return (inner := path_of(node.node)) and (*inner, key)


def overlap(one: FieldPath, other: FieldPath) -> bool:
    """Whether one place is in the other."""
    return one[: len(other)] == other[: len(one)]


def path_name(path: FieldPath) -> str:
    return str(path[0]) + "".join(f".{key}" if isinstance(key, str) else f"[{key}]" for key in path[1:])


def value_at(row: Any, path: FieldPath, default: Any = None) -> Any:
    for key in path:
        if isinstance(row, list):
            if not (isinstance(key, int) and -len(row) <= key < len(row)):
                return default
        elif not (isinstance(row, Mapping) and key in row):
            return default
        row = row[key]
    return row


def with_value(row: Any, path: FieldPath, value: Any) -> Any:
    """A copy of `row`, which shares all that is not on the way to `path`."""
    if not path:
        return value
    copy = list(row) if isinstance(row, list) else dict(row)
    copy[path[0]] = with_value(row[path[0]], path[1:], value) if path[1:] else value
    return copy
