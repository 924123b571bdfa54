"""What methods and metrics share: results know each by its name and its parameters, and never need its code."""

import re
from collections.abc import Collection
from typing import Any, TypeVar

from t0x.describing import described
from t0x.errors import T0xError, unknown_name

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
    public = {key: value for key, value in vars(named).items() if not key.startswith("_") and key != "name"}
    return {key: described(value) for key, value in public.items() if _is_plain(value)}


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, str | int | float)


def unknown(what: str, name: str, built_in: Collection[str], flag: str) -> T0xError:
    """A dotted name is taken for a user's own object, which only gin and Python can give."""
    if re.fullmatch(r"\w+(\.\w+)+", name):
        return T0xError(f"{name!r} is not one of t0x's {what}s. For your own, write {flag}.")
    return T0xError(f"{unknown_name(what, name, built_in)} t0x has {', '.join(built_in)}.")


def users_own(given: Any, kind: type[N], built_in: dict[str, N]) -> N:
    """An object, or a class from which to make one, that cannot be mistaken for one of t0x's."""
    made = given() if isinstance(given, type) and issubclass(given, kind) else given
    what = kind.__name__.lower()
    if not isinstance(made, kind):
        raise T0xError(f"A {what} is a name, or an object whose class extends t0x.{kind.__name__}, not {given!r}.")
    if type(made) is not type(built_in.get(made.name, made)):
        raise T0xError(f"t0x has a {what} named {made.name!r}. Give yours another `name`.")
    return made
