"""Train and evaluate prompted multitask models in JAX."""

# The public names load on first use, so that commands that need no JAX start at once. `__init__.pyi` lists them.
import lazy_loader

__version__ = "0.4.0"

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    from t0x.runtime.quiet import quietly

    with quietly():
        return _load(name)
