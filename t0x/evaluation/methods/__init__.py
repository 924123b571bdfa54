"""The ways of asking a model. Each file here, but for `base.py`, holds the method of its name as `METHOD`."""

import functools
import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from t0x.evaluation.methods.base import Method

# Listed without being imported, so that `t0x --help` starts at once.
NAMES = [module.name for module in pkgutil.iter_modules(__path__) if module.name != "base"]


@functools.cache
def built_in_methods() -> "dict[str, Method]":
    return {name: importlib.import_module(f"{__name__}.{name}").METHOD for name in NAMES}


def as_method(given: Any) -> "Method":
    """From a name, a user's object or its class."""
    from t0x.evaluation.methods.base import Method
    from t0x.evaluation.named import unknown, users_own

    if not isinstance(given, str):
        return users_own(given, Method, built_in_methods())
    if given not in NAMES:
        raise unknown("method", given, NAMES, f"--gin.METHOD=@{given}")
    return built_in_methods()[given]
