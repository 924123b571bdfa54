"""What methods and metrics share: results know each by its name and its parameters, and never need its code."""

import re
from typing import Any, TypeVar

from t0x.errors import T0xError

N = TypeVar("N", bound="Named")


class Named:
    name: str = ""

    def __init_subclass__(cls) -> None:
        """A name is never inherited, or a changed method would be recorded as the one that it changes."""
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower().strip("_")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in parameters(self).items())})"


def parameters(named: Named) -> dict[str, Any]:
    """The object's public attributes that are plain values, as JSON would give them back."""
    return {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in vars(named).items()
        if not key.startswith("_") and key != "name" and _is_plain(value)
    }


def _is_plain(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return all(item is None or isinstance(item, str | int | float) for item in items)


def users_own(given: Any, kind: type[N], built_in: dict[str, N]) -> N:
    """An object, or a class from which to make one, that cannot be mistaken for one of t0x's."""
    made = given() if isinstance(given, type) and issubclass(given, kind) else given
    what = kind.__name__.lower()
    if not isinstance(made, kind):
        raise T0xError(f"A {what} is a name, or an object whose class extends t0x.{kind.__name__}, not {given!r}.")
    if type(made) is not type(built_in.get(made.name, made)):
        raise T0xError(f"t0x has a {what} named {made.name!r}. Give yours another `name`.")
    return made
