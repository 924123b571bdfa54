"""From gin files, bindings and keywords to typed settings, and to a gin file that repeats them."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import gin

from t0x.config.configurables import find_configurable
from t0x.config.configuration import Configuration
from t0x.config.statements import SHIPPED_FILES, Binding, Reference, read_binding, read_file
from t0x.config.writing import add_value
from t0x.settings import Settings

S = TypeVar("S", bound=Settings)


def resolve(
    kind: type[S],
    files: Sequence[str] = (),
    bindings: Sequence[str] = (),
    search_paths: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
) -> S:
    """Later sources win: files, then bindings, then `overrides`, which are keyed by field."""
    return _resolve(kind, files, bindings, search_paths, overrides or {})[0]


def resolve_with_config(
    kind: type[S],
    files: Sequence[str],
    bindings: Sequence[str],
    search_paths: Sequence[str],
    overrides: Mapping[str, Any],
) -> tuple[S, str]:
    """Also gives the operative configuration: a gin file with every default written out, which repeats the job."""
    settings, configuration = _resolve(kind, files, bindings, search_paths, overrides)
    for name, plain in settings.model_dump().items():
        if configuration.is_literal(macro := kind.macro(name)):
            held = getattr(settings, name)
            add_value(configuration, macro, held if kind.holds_objects(name) else plain)
    return settings, str(configuration)


def _resolve(
    kind: type[S],
    files: Sequence[str],
    bindings: Sequence[str],
    search_paths: Sequence[str],
    overrides: Mapping[str, Any],
) -> tuple[S, Configuration]:
    fields = {kind.macro(name): name for name in kind.model_fields}
    configuration = Configuration(fields)
    folders = [Path(), *map(Path, _listed(search_paths)), SHIPPED_FILES]
    find_configurable("t0x.T5Config")  # A run's config.gin may name it, and Adafactor, without their module.
    for macro, name in fields.items():  # So that a binding such as `t0x.Adafactor.decay_rate` applies to the default.
        if dataclasses.is_dataclass(default := kind.model_fields[name].default):
            configuration.add(Binding(macro, "", Reference(f"t0x.{type(default).__name__}", True)))
    sources = [read_file(str(file), folders) for file in files]
    for statements in [*sources, *(read_binding(binding, folders) for binding in _listed(bindings))]:
        for statement in statements:
            configuration.add(statement)
    for macro in (macro for macro, name in fields.items() if name in overrides):
        configuration.remove(macro)
    configuration.require_all_read()
    values = {name: configuration.value(macro) for macro, name in fields.items() if macro in configuration.bindings}
    given = {name: value for name, value in values.items() if value is not gin.REQUIRED}
    return kind.checked({**given, **overrides}), configuration


def _listed(given: Sequence[str]) -> Sequence[Any]:
    return [given] if isinstance(given, str | os.PathLike) else given
