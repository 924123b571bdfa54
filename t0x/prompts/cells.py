"""Values that print as they were typed, and still count as numbers where a template computes with them.

Every cell of a CSV file is text, so `label == 1` would be false in every row, and `{% if is_spam %}` true.
"""

import operator
import re
from collections.abc import Callable
from typing import Any, Self

from t0x.errors import T0xError

_NUMBER = re.compile(r"[-+]?(\d{1,18}([.]\d*)?|[.]\d+)([eE][-+]?\d{1,2})?", re.ASCII)


def as_number(value: Any) -> int | float | None:
    if isinstance(value, str):
        text = value.strip()
        if not _NUMBER.fullmatch(text):
            return None if (truth := as_truth(text)) is None else int(truth)
        value = int(text) if text.lstrip("+-").isdigit() else float(text)
    if isinstance(value, int | float) and value == value:
        return int(value) if isinstance(value, int) or value.is_integer() else value
    return None


def as_truth(value: Any) -> bool | None:
    """Of a boolean, or of text that spells one."""
    if isinstance(value, str):
        return {"false": False, "true": True}.get(value.strip().lower())
    return value if isinstance(value, bool) else None


def _with_numbers(apply: Callable[[Any, Any], Any], on_text: str | None = None) -> Any:
    def method(self: "Cell", other: Any) -> Any:
        if isinstance(other, int | float) or (isinstance(other, Cell) and on_text != "__add__"):
            return apply(self.number, getattr(other, "number", other))
        return getattr(str, on_text)(self, other) if on_text else NotImplemented

    return method


class Cell(str):
    number: int | float
    is_flag: bool

    def __new__(cls, text: str, number: int | float, is_flag: bool = True) -> Self:
        """A flag is false when it is zero. Other text is false only when it is empty."""
        cell = super().__new__(cls, text)
        cell.number, cell.is_flag = number, is_flag
        return cell

    __hash__ = str.__hash__
    __eq__, __ne__ = _with_numbers(operator.eq, "__eq__"), _with_numbers(operator.ne, "__ne__")
    __lt__, __le__ = _with_numbers(operator.lt, "__lt__"), _with_numbers(operator.le, "__le__")
    __gt__, __ge__ = _with_numbers(operator.gt, "__gt__"), _with_numbers(operator.ge, "__ge__")
    __add__, __radd__ = _with_numbers(operator.add, "__add__"), _with_numbers(operator.add)
    __sub__, __rsub__ = _with_numbers(operator.sub), _with_numbers(lambda own, other: other - own)
    __mul__ = __rmul__ = _with_numbers(operator.mul)
    __truediv__, __floordiv__ = _with_numbers(operator.truediv), _with_numbers(operator.floordiv)
    __mod__ = _with_numbers(operator.mod)

    def __bool__(self) -> bool:
        return bool(self.number) or not self.is_flag

    def __index__(self) -> int:
        return operator.index(self.number)  # type: ignore[arg-type]

    def __float__(self) -> float:
        return float(self.number)


def strictly(convert: Callable[..., Any]) -> Callable[..., Any]:
    """For Jinja's `int` and `float`, which make 0 of any text that is no number."""

    def strict(value: Any, *given: Any, **named: Any) -> Any:
        if isinstance(value, Cell):
            return convert(value.number)
        if (number := convert(value, *given, **named) if given or named else convert(value, None)) is None:
            raise T0xError(f"it takes {value!r} for a number")
        return number

    return strict


class Lookup(dict[Any, Any]):
    """A dict that a template spells out. A cell has one hash, and must find `{1: ...}` as well as `{"1": ...}`."""

    def _own(self, key: Any) -> Any:
        return key.number if isinstance(key, Cell) and not super().__contains__(key) else key

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(self._own(key))

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self._own(key))

    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(self._own(key), default)
