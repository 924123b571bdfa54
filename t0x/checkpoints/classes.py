"""Classes that a saved run names. Reading a run imports nothing, so a user's class must be imported already."""

import sys
from typing import Any

import t0x
from t0x.errors import T0xError


def class_name(kind: type) -> str:
    """t0x's own go by their public names, which stay when the code moves."""
    return f"{'t0x' if kind.__module__.startswith('t0x.') else kind.__module__}.{kind.__name__}"


def imported_class(name: str, base: type, run: object) -> Any:
    module, _, own_name = name.rpartition(".")
    holder = sys.modules.get(module)
    # Not `getattr`, with which a module can import more.
    kind = getattr(t0x, own_name, None) if holder is t0x else getattr(holder, "__dict__", {}).get(own_name)
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise T0xError(
            f"{run} was trained with the class {name}, and loading a model runs no code. Import its module first: in "
            f"Python, or with --gin_bindings='import {module}'."
        )
    return kind
