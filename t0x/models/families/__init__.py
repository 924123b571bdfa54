"""The model families, a file each. Whatever is in this folder is found by its `model_types`."""

import functools
import importlib
import inspect
import pkgutil
from typing import Any

from t0x.errors import T0xError
from t0x.models.network import Network

Family = type[Network]


@functools.cache
def built_in_families() -> dict[str, Family]:
    """By `model_type`."""
    modules = [importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
    classes: list[Any] = [kind for module in modules for _, kind in inspect.getmembers(module, inspect.isclass)]
    types = {kind: own for kind in classes if (own := vars(kind).get("model_types"))}
    # A type that two families read belongs to the one that names it first.
    found = {name: kind for kind, own in types.items() for name in own} | {own[0]: kind for kind, own in types.items()}
    return dict(sorted(found.items()))


def find_family(model_type: str, given: Family | None = None) -> Family:
    """`given` is the setting FAMILY, which stands in for any built-in one."""
    if given and model_type not in given.model_types:
        raise T0xError(
            f"it is a {model_type} model, and FAMILY, {given.__name__}, reads {', '.join(given.model_types)}"
        )
    if not (family := given or built_in_families().get(model_type)):
        known = ", ".join(built_in_families())
        raise T0xError(f"it is a {model_type} model; t0x reads {known}, and FAMILY can name a class of your own")
    return family


def family_of(config: Any) -> Family:
    """The built-in one that comes nearest to it."""
    families = [family for family in dict.fromkeys(built_in_families().values()) if family.describes(config)]
    if not families:
        raise T0xError(f"No family of t0x's has a {type(config).__name__}. Set FAMILY to its class.")
    return min(families, key=lambda family: len(family.lost_in_export(config))) if families[1:] else families[0]
