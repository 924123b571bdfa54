"""From gin files, bindings and keywords to typed settings, and to a gin file that repeats them."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import gin

from t0x.config.configurables import find_configurable
from t0x.config.configuration import Configuration
from t0x.config.statements import SHIPPED_FILES, Binding, Import, Reference, read_binding, read_file
from t0x.config.writing import add_value
from t0x.runtime.paths import is_remote
from t0x.settings import Settings

S = TypeVar("S", bound=Settings)


def resolve(
    kind: type[S],
    files: Sequence[str] = (),
    bindings: Sequence[str] = (),
    search_paths: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
    devices: int | None = None,
) -> S:
    """Later sources win: files, then bindings, then `overrides`, which are keyed by field.

    `devices` is the number on which the job would run, if that is not the number at hand.
    """
    return _resolve(kind, files, bindings, search_paths, overrides or {}, devices)[0]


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


def binds(macro: str, files: Sequence[str], bindings: Sequence[str], search_paths: Sequence[str]) -> bool:
    return any(isinstance(one, Binding) and one.key == macro for one in _statements(files, bindings, search_paths))


def _statements(files: Sequence[str], bindings: Sequence[str], search_paths: Sequence[str]) -> list[Binding | Import]:
    folders = [Path(), *map(Path, _listed(search_paths)), SHIPPED_FILES]
    statements = [statement for file in files for statement in read_file(str(file), folders)]
    return statements + [statement for binding in _listed(bindings) for statement in read_binding(binding, folders)]


def _resolve(
    kind: type[S],
    files: Sequence[str],
    bindings: Sequence[str],
    search_paths: Sequence[str],
    overrides: Mapping[str, Any],
    devices: int | None = None,
) -> tuple[S, Configuration]:
    fields = {kind.macro(name): name for name in kind.model_fields}
    statements = _statements(files, bindings, search_paths)
    translation = None
    if any(isinstance(one, Import) and one.module.partition(".")[0] == "t5x" for one in statements):
        from t0x.config.t5x.translation import Translation

        translation = Translation(kind, statements, overrides, devices)
        statements = list(translation.statements())
    configuration = Configuration(fields)
    find_configurable("t0x.T5Config")  # A run's config.gin may name it, and Adafactor, without their module.
    for macro, name in fields.items():  # So that a binding such as `t0x.Adafactor.decay_rate` applies to the default.
        if dataclasses.is_dataclass(default := kind.model_fields[name].default):
            configuration.add(Binding(macro, "", Reference(f"t0x.{type(default).__name__}", True)))
    for statement in statements:
        configuration.add(statement)
    for macro in (macro for macro, name in fields.items() if name in overrides):
        configuration.remove(macro)
    if not translation:
        configuration.require_all_read()
    values = {name: configuration.value(macro) for macro, name in fields.items() if macro in configuration.bindings}
    given = {name: value for name, value in values.items() if value is not gin.REQUIRED}
    if not translation and _has_other_checkpoint({**given, **overrides}, statements):
        configuration.remove("ARCHITECTURE")
        given.pop("architecture", None)
    settings = kind.checked({**given, **overrides})
    if translation:
        translation.finish(configuration, settings)
    return settings, configuration


def _has_other_checkpoint(values: Mapping[str, Any], statements: Sequence[Binding | Import]) -> bool:
    """A shipped file's ARCHITECTURE describes a checkpoint in a bucket, so it gives way to one that is at hand."""
    if not (path := values.get("initial_checkpoint_path")) or is_remote(str(path)):
        return False
    own = [one for one in statements if isinstance(one, Binding) and re.search(r"^ARCHITECTURE$|T5Config\.", one.key)]
    sizes = (list(read_file(str(file), [SHIPPED_FILES])) for file in (SHIPPED_FILES / "models").glob("*.gin"))
    return bool(own) and any(all(one in size for one in own) for size in sizes)


def _listed(given: Sequence[str]) -> Sequence[Any]:
    return [given] if isinstance(given, str | os.PathLike) else given
