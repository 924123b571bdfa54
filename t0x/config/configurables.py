"""What a name in gin stands for. A class or function that gin does not know is imported and registered."""

import importlib
import pkgutil
from typing import Any, NamedTuple

import gin

from t0x.errors import T0xError, first_line, near_matches
from t0x.runtime.paths import working_directory_importable

_registered: dict[str, Any] = {}  # By full name: those that were plain Python until t0x registered them.


class Configurable(NamedTuple):
    name: str  # Under which it is found again in another process.
    target: Any
    is_registered_by_user: bool  # Then their own code may call it, and gin's bindings apply there too.


def import_module(name: str) -> None:
    try:
        with working_directory_importable():
            importlib.import_module(name)
    except ImportError as error:
        raise T0xError(f"gin cannot import {name}: {first_line(error)}") from error


def find_configurable(selector: str) -> Configurable:
    """As in gin, the end of a name is enough once it is registered."""
    endings = [name for name in _registered if f".{name}".endswith(f".{selector}")]
    name = selector if selector in endings or len(endings) != 1 else endings[0]
    if name not in _registered and (known := _known_to_gin(name)):
        return known
    target = _imported(name)
    if name not in _registered and (known := _known_to_gin(name)):  # Its module has just registered it.
        return known
    if _registered.get(name) is not target:  # A notebook may have defined it anew.
        module, _, own_name = name.rpartition(".")
        with gin.config.interactive_mode():
            gin.external_configurable(target, own_name, module)
        _registered[name] = target
    return Configurable(name, target, False)


def _known_to_gin(selector: str) -> Configurable | None:
    try:
        return Configurable(selector, gin.get_configurable(selector), True)
    except (ValueError, KeyError):
        return None


def _imported(name: str) -> Any:
    module, _, own_name = name.rpartition(".")
    if not module:
        raise T0xError(f"gin does not know {name!r}. Name it with its module, as in t0x.{name} or my_module.{name}.")
    try:
        with working_directory_importable():
            holder = pkgutil.resolve_name(module)
    except (ImportError, AttributeError) as error:
        raise T0xError(f"gin cannot import {module}, for {name}: {first_line(error)}") from error
    if not callable(target := getattr(holder, own_name, None)):
        raise T0xError(f"{module} has no class or function {own_name!r}.{near_matches(own_name, dir(holder))}")
    return target
