"""gin, resolved into typed settings. Nothing beneath this module knows of gin."""

import ast
import dataclasses
import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import gin

from t0x.errors import T0xError, first_line, unknown_name
from t0x.models.t5_config import T5Config
from t0x.settings import Settings

S = TypeVar("S", bound=Settings)

# `gin/` becomes `t0x/gin_files/` in a wheel, and stays where it is in a checkout.
SHIPPED_FILES = next(
    path for path in (Path(__file__).parents[1] / "gin_files", Path(__file__).parents[2] / "gin") if path.is_dir()
)

_register = functools.cache(functools.partial(gin.external_configurable, module="t0x"))
_register(T5Config)


def resolve(
    kind: type[S],
    files: Sequence[str] = (),
    bindings: Sequence[str] = (),
    search_paths: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
) -> S:
    """Later sources win: files, then bindings, then `overrides`, which are keyed by field."""
    gin.clear_config()
    folders = ["", *map(str, _listed(search_paths)), str(SHIPPED_FILES)]
    for name, field in kind.model_fields.items():  # Or a binding such as `t0x.Adafactor.decay_rate` would be ignored.
        kind_of_default: Any = type(field.default)
        if dataclasses.is_dataclass(field.default):
            _register(kind_of_default)
            gin.parse_config(f"{kind.macro(name)} = @t0x.{kind_of_default.__name__}()")
    # Plain files only. gin would also take each folder for a Python package, and fail on one such as `runs/`.
    # And only these folders: gin never forgets one, so an earlier call's files would hide this call's.
    with mock.patch.multiple(gin.config, _FILE_READERS=[(open, os.path.isfile)], _LOCATION_PREFIXES=folders):
        for file in files:
            _parse_file(str(file))
        for binding in _listed(bindings):
            _parse_binding(binding)
    fields = {kind.macro(name): name for name in kind.model_fields}
    config = gin.config_str()
    values = {}
    for macro in re.findall(r"^([\w/]+) =", config, re.MULTILINE):
        if macro in fields:
            values[fields[macro]] = _value(macro)
        elif not re.search(rf"%{macro}\b", config):  # Nothing reads it, so it would change nothing, in silence.
            raise unknown_name("macro", macro, fields)
    return kind.checked(
        {name: value for name, value in values.items() if value is not gin.REQUIRED} | {**(overrides or {})}
    )


def operative_config(settings: Settings) -> str:
    """The parsed configuration with every default written out: a gin file that repeats the run."""
    for name, value in settings.model_dump().items():
        if dataclasses.is_dataclass(held := getattr(settings, name)):
            configurable = f"t0x.{type(held).__name__}"
            gin.parse_config(
                [
                    f"{settings.macro(name)} = @{configurable}()",
                    *(f"{configurable}.{k} = {v!r}" for k, v in value.items()),
                ]
            )
        else:
            gin.bind_parameter(f"%{settings.macro(name)}", value)
    return str(gin.config_str())


def _listed(given: Sequence[str]) -> Sequence[Any]:
    return [given] if isinstance(given, str | os.PathLike) else given


def _value(macro: str) -> Any:
    try:
        return gin.get_configurable(f"{macro}/gin.macro")()
    except (TypeError, ValueError, RuntimeError) as error:
        raise T0xError(f"The macro {macro} cannot be evaluated: {first_line(error)}") from error


def _parse_file(file: str) -> None:
    try:
        gin.parse_config_file(file)
    except OSError as error:
        missing = re.search(r"Unable to open file: (.*?)\. Searched", str(error))
        shipped = [path.relative_to(SHIPPED_FILES).as_posix() for path in SHIPPED_FILES.rglob("*.gin")]
        raise unknown_name("gin file", missing[1] if missing else file, shipped) from error
    except Exception as error:  # gin passes on whatever its tokenizer or an import raises.
        raise T0xError(f"Cannot parse {file}: {' '.join(str(error).split())}") from error


def _parse_binding(binding: str) -> None:
    try:
        gin.parse_config(binding)
    except Exception as error:
        name, _, value = (part.strip() for part in binding.partition("="))
        hint = f"""Text needs quotes of its own: --gin.{name}="'{value}'".""" if _is_bare_text(value) else ""
        raise T0xError(f"Cannot parse the binding {binding!r}: {hint or first_line(error)}") from error


def _is_bare_text(value: str) -> bool:
    try:
        ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return not value.startswith(("@", "%", "{", "[", "(", "'", '"'))
    return False
