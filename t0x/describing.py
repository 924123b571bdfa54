"""The objects among the settings as JSON, to record a job and to notice when one of them has changed."""

import dataclasses
import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

_DEEPEST = 8


def described(value: Any, depth: int = _DEEPEST) -> Any:
    if value is None or isinstance(value, str | bool | int | float):
        return value
    inner = functools.partial(described, depth=depth - 1)
    if depth == 0:
        return type(value).__name__
    if isinstance(value, functools.partial):
        return {"type": inner(value.func), **inner(value.keywords)}
    if inspect.isclass(value):
        return value.__name__
    if inspect.isroutine(value):
        # A closure's inner names are its library's to change, so only the numbers that it was made with count.
        return value.__name__ if "<locals>" not in value.__qualname__ else sorted(set(_enclosed(value, _DEEPEST)))
    if isinstance(value, Mapping):
        return {str(key): inner(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return list(map(inner, value))
    if hasattr(value, "tolist"):
        return value.tolist()
    return {"type": type(value).__name__, **{name: inner(getattr(value, name)) for name in _public_attributes(value)}}


def _public_attributes(value: Any) -> list[str]:
    """A dataclass's subclass may set more than its fields. A cached property is there only once it has been read."""
    fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    return [
        name
        for name in dict.fromkeys([*fields, *getattr(value, "__dict__", ())])
        if name[0] != "_" and not isinstance(getattr(type(value), name, None), functools.cached_property)
    ]


def _enclosed(value: Any, depth: int) -> Iterator[float]:
    if isinstance(value, int | float):
        yield value
    elif depth and (inspect.isfunction(value) or isinstance(value, list | tuple)):
        for part in inspect.getclosurevars(value).nonlocals.values() if inspect.isfunction(value) else value:
            yield from _enclosed(part, depth - 1)
