"""The bindings that are in effect, the values that gin builds from them, and their text."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import gin

from t0x.config.configurables import Configurable, find_configurable, import_module
from t0x.config.statements import Binding, Import, Macro, Reference, leaves, replaced
from t0x.errors import T0xError, first_line, unknown_name


class Configuration:
    """It replaces gin's global one. `settings` are the macros that the command reads."""

    def __init__(self, settings: Iterable[str]) -> None:
        gin.clear_config()
        self.settings = list(settings)
        self.bindings: dict[str, Binding] = {}
        self._imports: dict[str, None] = {}
        self._configurables: dict[str, Configurable] = {}
        self._overruled: set[str] = set()  # Bindings that were in effect until a later one took their place.

    def add(self, statement: Binding | Import) -> None:
        if isinstance(statement, Import):
            import_module(statement.module)
            self._imports[statement.module] = None
            return
        name = self._in_full(statement.scoped_selector) if statement.parameter else statement.scoped_selector
        binding = Binding(name, statement.parameter, replaced(statement.value, self._with_full_name))
        try:
            gin.parse_config(str(binding))
        except (ValueError, SyntaxError) as error:
            raise T0xError(f"Cannot bind {binding.key}: {first_line(error)}") from error
        self.remove(binding.key)
        self.bindings[binding.key] = binding

    def remove(self, key: str) -> None:
        if key in self.bindings:
            self._overruled |= self._reached([self.bindings.pop(key)])
            self._overruled.discard(key)

    def unread(self) -> set[str]:
        """The keys of the bindings that nothing reads."""
        return self.bindings.keys() - self._in_effect()

    def key_of(self, binding: Binding) -> str:
        """Of a parameter's binding, under its full name."""
        return f"{self._in_full(binding.scoped_selector)}.{binding.parameter}"

    def require_all_read(self) -> None:
        """A binding that nothing reads would change nothing, in silence."""
        unread = [self.bindings[key] for key in self.unread() - self._overruled]
        for binding in sorted(unread, key=lambda one: (bool(one.parameter), one.key)):
            if not binding.parameter:
                raise unknown_name("macro", binding.key, self.settings)
            raise T0xError(f"{binding.key} would change nothing: no setting refers to @{binding.scoped_selector}.")

    def value(self, macro: str) -> Any:
        """A reference that is not called becomes its plain function or class, with its bindings."""
        try:
            return self._built(Macro(macro))
        except RecursionError as error:
            raise T0xError(f"The macro {macro} refers to itself.") from error
        except (TypeError, ValueError, RuntimeError, T0xError) as error:
            raise T0xError(f"The macro {macro} cannot be evaluated: {first_line(error)}") from error

    def is_literal(self, macro: str) -> bool:
        reached = self._reached([self.bindings[macro]]) if macro in self.bindings else set()
        return not any(isinstance(x, Reference) for key in reached for x in leaves(self.bindings[key].value))

    def __str__(self) -> str:
        """A gin file with the same effect."""
        kept = [self.bindings[key] for key in sorted(self._in_effect())]
        macros, parameters = ([str(one) for one in kept if bool(one.parameter) == kind] for kind in (False, True))
        parts = [f"import {module}" for module in self._imports], macros, parameters
        return "\n\n".join("\n".join(lines) for lines in parts if lines) + "\n"

    def _built(self, value: Any) -> Any:
        if isinstance(value, Macro) and value.name in self.bindings:
            return replaced(self.bindings[value.name].value, self._built)
        if isinstance(value, Macro):
            return gin.REQUIRED if value.name == "gin.REQUIRED" else gin.query_parameter(value.name)  # A constant.
        if not isinstance(value, Reference):
            return value
        if value.is_called:
            return gin.get_configurable(value.scoped_selector)()
        target, bound = self._configurable(value.scoped_selector).target, gin.get_bindings(value.scoped_selector)
        return functools.partial(target, **bound) if bound else target

    def _in_effect(self) -> set[str]:
        return self._reached(
            binding
            for binding in self.bindings.values()
            if (
                self._configurable(binding.scoped_selector).is_registered_by_user
                if binding.parameter
                else binding.key in self.settings
            )
        )

    def _reached(self, start: Iterable[Binding]) -> set[str]:
        """The keys of these bindings, and of all that their values draw on."""
        waiting, seen = [(binding, "") for binding in start], set()
        while waiting:
            binding, scope = waiting.pop()
            if (binding.key, scope) in seen:
                continue
            seen.add((binding.key, scope))
            for leaf in leaves(binding.value):
                if isinstance(leaf, Macro) and leaf.name in self.bindings:
                    waiting.append((self.bindings[leaf.name], ""))
                elif isinstance(leaf, Reference):
                    own_scope, _, selector = leaf.scoped_selector.rpartition("/")
                    waiting += ((one, own_scope or scope) for one in self._bindings_of(selector, own_scope or scope))
        return {key for key, _ in seen}

    def _bindings_of(self, selector: str, scope: str) -> Iterator[Binding]:
        """A scope inherits from those around it."""
        for binding in self.bindings.values():
            own_scope, _, own = binding.scoped_selector.rpartition("/")
            if binding.parameter and own == selector and (not own_scope or f"{scope}/".startswith(f"{own_scope}/")):
                yield binding

    def _configurable(self, scoped_selector: str) -> Configurable:
        selector = scoped_selector.rpartition("/")[2]
        if selector not in self._configurables:
            self._configurables[selector] = find_configurable(selector)
        return self._configurables[selector]

    def _in_full(self, scoped_selector: str) -> str:
        return "".join(scoped_selector.rpartition("/")[:2]) + self._configurable(scoped_selector).name

    def _with_full_name(self, value: Any) -> Any:
        return (
            Reference(self._in_full(value.scoped_selector), value.is_called) if isinstance(value, Reference) else value
        )
