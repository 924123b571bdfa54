"""A T5X file's bindings, read as T5X would read them, with an account of which were used."""

import importlib.util
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from t0x.config.configuration import Configuration
from t0x.config.statements import Binding, Import, Macro, Reference, leaves, replaced
from t0x.config.t5x.names import KNOWN, is_in_t5x, known_name
from t0x.errors import T0xError, near_matches
from t0x.runtime.quiet import start_tensorflow

REQUIRED = Macro("gin.REQUIRED")


def name_of(value: Any) -> str | None:
    """The known name to which a value refers, if it does."""
    return known_name(value.scoped_selector.rpartition("/")[2]) if isinstance(value, Reference) else None


class Bindings:
    """The last binding of each name. `foreign` are those of code that t0x can import, which gin builds as usual."""

    def __init__(self, statements: Sequence[Binding | Import]) -> None:
        self.macros: dict[str, Binding] = {}
        self.known: dict[str, Binding] = {}
        self.foreign: dict[str, Binding] = {}
        self.modules: list[str] = []
        self.absent_modules: list[str] = []
        self.used: set[str] = set()  # Keys.
        self.calls: list[Call] = []
        self._unknown: list[Binding] = []
        for statement in statements:
            if isinstance(statement, Import):
                self.add_module(statement.module)
            else:
                self._add(statement)

    def add_module(self, module: str) -> None:
        """Stock files import the `t5` package for its tasks. Without it, a task of the user's can take their place."""
        is_absent = module.partition(".")[0] == "t5" and not importlib.util.find_spec("t5")
        kept = self.absent_modules if is_absent else self.modules
        if not is_in_t5x(module) and module not in kept:
            kept.append(module)

    def _add(self, binding: Binding) -> None:
        scope, slash, selector = binding.scoped_selector.rpartition("/")
        if not binding.parameter:
            self.macros[binding.key] = binding
        elif name := known_name(selector):
            binding = binding._replace(scoped_selector=scope + slash + name)
            self.known[binding.key] = binding
        elif is_in_t5x(selector):
            self._unknown.append(binding)
        else:
            self.foreign[binding.key] = binding

    def require_all_known(self) -> None:
        """Of the parts that the job was found to use, every binding must have been honoured or passed over."""
        for call in self.calls:
            for parameter in sorted(call.bound.keys() - call.seen):
                call.refuse(parameter, f"t0x does not know that parameter.{near_matches(parameter, call.seen)}")
        for binding in self._unknown:
            selector = ".".join(binding.scoped_selector.rpartition("/")[2].split(".")[-2:])
            raise T0xError(f"Cannot honour {binding}: t0x has no such part of T5X.{near_matches(selector, KNOWN)}")

    def inlined(self, value: Any, scope: str = "", within: tuple[str, ...] = ()) -> Any:
        """With each macro replaced by its value, and each reference in the scope that gin would give it."""

        def inline(leaf: Any) -> Any:
            if isinstance(leaf, Reference) and "/" not in leaf.scoped_selector and self._has_bindings(scope):
                return Reference(f"{scope}/{leaf.scoped_selector}", leaf.is_called)
            if not isinstance(leaf, Macro) or (leaf.name not in self.macros and "." in leaf.name):
                return leaf  # A name with a dot is a constant's.
            if leaf.name in within:
                raise T0xError(f"The macro {leaf.name} refers to itself.")
            if leaf.name not in self.macros or self.macros[leaf.name].value == REQUIRED:
                raise T0xError(f"{leaf.name} must be set.")
            self.used.add(leaf.name)
            return self.inlined(self.macros[leaf.name].value, leaf.name, (*within, leaf.name))

        return replaced(value, inline)

    def _has_bindings(self, scope: str) -> bool:
        first = scope.partition("/")[0]
        return any(key.startswith(f"{first}/") for key in (*self.known, *self.foreign))

    def passed_on(self, values: Any = ()) -> Iterator[Binding | Import]:
        """The foreign statements, and the bindings of any of SeqIO's classes to which they or `values` refer."""
        start_tensorflow()  # Before a task's module can give it the GPUs.
        yield from map(Import, self.modules)
        foreign = [binding._replace(value=self.inlined(binding.value)) for binding in self.foreign.values()]
        for binding in (*foreign, *values):
            for leaf in (leaf for leaf in leaves(binding.value) if isinstance(leaf, Reference)):
                name = name_of(leaf) or leaf.scoped_selector.rpartition("/")[2]
                if is_in_t5x(name) or (name in KNOWN and not name.startswith("seqio.")):
                    raise T0xError(f"Cannot honour {binding}: t0x cannot hand T5X's {name} to other code.")
                for own in (own for own in self.known.values() if own.scoped_selector.rpartition("/")[2] == name):
                    self.used.add(own.key)
                    yield own._replace(value=self.inlined(own.value))
        yield from foreign

    def built(self, key: str, value: Any) -> Any:
        """What gin makes of a value that calls a function of the user's, or names a constant."""
        configuration, binding = Configuration([key]), Binding(key, "", value)
        for statement in (*self.passed_on([binding]), binding):
            configuration.add(statement)
        self.used |= {
            own for own in self.foreign if configuration.key_of(self.foreign[own]) not in configuration.unread()
        }
        return configuration.value(key)


class Call:
    """One of T5X's classes or functions, with the bindings that hold for it in a scope."""

    def __init__(self, bindings: Bindings, name: str, scope: str = "") -> None:
        self.bindings, self.name, self.scope = bindings, name, scope
        self.seen: set[str] = set()
        parts = scope.split("/") if scope else []
        selectors = ["/".join([*parts[:depth], name]) for depth in range(len(parts) + 1)]  # The innermost wins.
        self.bound = {
            binding.parameter: binding
            for selector in selectors
            for binding in bindings.known.values()
            if binding.scoped_selector == selector
        }
        bindings.calls.append(self)

    def reference(self, parameter: str, default: Any = REQUIRED) -> Any:
        """The parameter's value, with its references not yet followed. `default` is T5X's."""
        self.seen.add(parameter)
        value = default
        if binding := self.bound.get(parameter):
            self.bindings.used.add(binding.key)
            value = self.bindings.inlined(binding.value, self.scope)
        if value == REQUIRED:
            raise T0xError(f"{self.scope}{'/' * bool(self.scope)}{self.name}.{parameter} must be set.")
        return value

    def get(self, parameter: str, kind: Any, default: Any = REQUIRED) -> Any:
        """A plain value, which must be an instance of `kind`."""
        value = self.reference(parameter, default)
        if name_of(value) == "gin_utils.sum_fn":
            terms = self.follow(value)
            value = terms.get("var1", int | float) + terms.get("var2", int | float)
        elif any(isinstance(leaf, Macro | Reference) for leaf in leaves(value)):
            if any(is_in_t5x(leaf.scoped_selector) for leaf in leaves(value) if isinstance(leaf, Reference)):
                self.refuse(parameter, "t0x needs a plain value here.")
            value = self.bindings.built(parameter, value)
        if not isinstance(value, kind):
            self.refuse(parameter, f"it must be {getattr(kind, '__name__', kind)}, not {type(value).__name__}.")
        return value

    def given(self, kind: Any, *parameters: str) -> dict[str, Any]:
        """Those that are bound, for a part of t0x that has T5X's defaults."""
        self.seen.update(parameters)
        return {parameter: self.get(parameter, kind) for parameter in parameters if parameter in self.bound}

    def part(self, parameter: str, *names: str, default: str | None = None) -> "Call":
        """What the parameter refers to, which must be one of `names`."""
        value = self.reference(parameter, None if default else REQUIRED)
        if value is None and default:  # T5X calls its default directly, so no binding reaches that.
            call = Call(self.bindings, default)
            call.bound = {}
            return call
        if name_of(value) not in names:
            self.refuse(parameter, f"t0x can stand in only for {' or '.join(f'@{name}' for name in names)} here.")
        return self.follow(value)

    def optional_part(self, parameter: str, *names: str, default: Any = None) -> "Call | None":
        return None if self.reference(parameter, default) is None else self.part(parameter, *names)

    def follow(self, value: Reference) -> "Call":
        return Call(self.bindings, str(name_of(value)), value.scoped_selector.rpartition("/")[0])

    def only(self, parameter: str, *allowed: Any, why: str = "") -> None:
        """For a parameter that t0x honours at some values alone: T5X's default, which is first, and any others."""
        value = self.reference(parameter, allowed[0])
        if (name := name_of(value)) and f"@{name}" in allowed:
            self.follow(value)
        elif value not in allowed:
            self.refuse(parameter, why or f"t0x supports only {' or '.join(map(str, allowed))}.")

    def pass_over(self, *parameters: str) -> None:
        """These cannot change a result, and so stay unused."""
        self.seen.update(parameters)

    def refuse(self, parameter: str, why: str) -> NoReturn:
        binding = self.bound.get(parameter)
        if binding and isinstance(binding.value, Macro) and binding.value.name in self.bindings.macros:
            raise T0xError(f"Cannot honour {binding}, where {self.bindings.macros[binding.value.name]}: {why}")
        raise T0xError(f"Cannot honour {binding or f'the default of {self.name}.{parameter}'}: {why}")
