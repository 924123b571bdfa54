"""Values that were given in Python, as gin."""

import functools
import inspect
import sys
from typing import Any

from t0x.config.configuration import Configuration
from t0x.config.statements import Binding, Reference, replaced


def add_value(configuration: Configuration, macro: str, value: Any) -> None:
    """What gin could not build again, such as a lambda, becomes a text that says so, and that the setting refuses."""
    scopes = (f"{macro.lower()}{number or ''}" for number in range(sys.maxsize))

    def written(value: Any) -> Any:
        if value is None or type(value) in (str, bool, int, float):
            return value
        maker, arguments, is_called = _recipe(value)
        if not (name := _importable_name(maker)) or arguments is None:
            return f"<a {type(value).__name__} that was given in Python>"
        scoped_selector = f"{next(scopes)}/{name}" if arguments else name  # A scope keeps other bindings of it apart.
        for parameter, argument in arguments.items():
            configuration.add(Binding(scoped_selector, parameter, replaced(argument, written)))
        return Reference(scoped_selector, is_called)

    configuration.add(Binding(macro, "", replaced(value, written)))


def _recipe(value: Any) -> tuple[Any, dict[str, Any] | None, bool]:
    """A function or class, its arguments if they are known, and whether it is to be called."""
    if isinstance(value, functools.partial):
        return value.func, None if value.args else value.keywords, False
    if inspect.isclass(value) or inspect.isroutine(value):
        return value, {}, False
    if isinstance(value, tuple) or not hasattr(value, "__dict__"):
        return type(value), None, True
    names = inspect.signature(type(value)).parameters.keys()  # Not a dataclass's fields, as a subclass may have others.
    return type(value), {name: vars(value)[name] for name in names} if names <= vars(value).keys() else None, True


def _importable_name(target: Any) -> str | None:
    """By its package's name, if that exports it."""
    module, name = getattr(target, "__module__", None) or "__main__", getattr(target, "__name__", "")
    holders = [] if module == "__main__" else [module.partition(".")[0], module]
    return next((f"{own}.{name}" for own in holders if getattr(sys.modules.get(own), name, None) is target), None)
