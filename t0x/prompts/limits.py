"""Bounds on what a template from outside may cost. The sandbox keeps it from objects and files, but not from these."""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from t0x.errors import T0xError
from t0x.prompts.cells import Lookup, strictly
from t0x.prompts.sandbox import STATE_KEY, with_promptsource_filters

MAX_SOURCE_CHARACTERS = 100_000
MAX_CHARACTERS = 4_000_000  # Of a rendering, and of any value on the way to it.
MAX_STEPS = 100_000  # Turns of loops, and calls.

_MAX_WORK = 25 * MAX_CHARACTERS  # The sizes of all the values that one rendering handles.
_ITEM_SIZE = 32  # An item of a list counts for this many characters, since it takes longer to walk.
_MAX_INTEGER_BITS = 4096
# These repeat an argument, or pad to it, once for each part of their subject.
_MULTIPLYING = frozenset(
    "batch center expandtabs indent join ljust replace rjust round slice to_bytes tojson translate urlize wordwrap "
    "zfill sum".split()
)
_HUGE_WIDTH = re.compile(r"%[^a-zA-Z%]*(\*|\d{5})|\{[^{}]*:[^{}]*(\{|\d{5})|%\([^)]*\)[^a-zA-Z%]*\d{5}")


def _too_long() -> T0xError:
    return T0xError(f"it makes a value of more than {MAX_CHARACTERS:,} characters, or too many long ones")


def _size(value: Any) -> int:
    """About as many characters as it would print. A list may hold another many times over, so the walk is bounded."""
    size, waiting = 0, [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, str | bytes | range):
            size += len(item)
        elif isinstance(item, int):
            size += MAX_CHARACTERS + 1 if item.bit_length() > _MAX_INTEGER_BITS else 1 + item.bit_length() // 3
        elif isinstance(item, Namespace):
            waiting.append(item._Namespace__attrs)
        elif isinstance(item, Collection) and not isinstance(item, jinja2.Undefined):
            size += _ITEM_SIZE * len(item)
            waiting += [*item, *item.values()] if isinstance(item, Mapping) else item
        if size > MAX_CHARACTERS:
            raise _too_long()
    return size


@jinja2.pass_context
def _sized(context: Context, value: Any) -> Any:
    state = context[STATE_KEY]
    state.work += _size(value) + _ITEM_SIZE
    if state.work > _MAX_WORK:
        raise _too_long()
    return value


@jinja2.pass_context
def _printed(context: Context, value: Any) -> Any:
    return _sized(context, context[STATE_KEY].printable(value))


@jinja2.pass_context
def _counted(context: Context, items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _step(context)
        yield item


def _step(context: Context) -> None:
    context[STATE_KEY].steps += 1
    if context[STATE_KEY].steps > MAX_STEPS:
        raise T0xError(f"it takes more than {MAX_STEPS:,} turns of loops and calls")


def _checked_call(
    context: Context, name: str, call: Callable[..., Any], subject: Any, *given: Any, **named: Any
) -> Any:
    """Refuses before the call what would be too late to refuse after it."""
    _step(context)
    if name in _MULTIPLYING:
        subject, *rest = (list(x) if isinstance(x, Iterator) else x for x in (subject, *given))
        given = tuple(rest)
        widest = max((abs(x) if isinstance(x, int) else _size(x) for x in (*given, *named.values())), default=0)
        if (1 + _size(subject)) * max(widest, name == "sum" and len(subject) // 8) > _MAX_WORK or (
            widest > MAX_STEPS and name in ("round", "slice", "batch")
        ):
            raise _too_long()
    if name.startswith("format") and _HUGE_WIDTH.search(str(subject)):
        raise _too_long()
    return _sized(context, call(subject, *given, **named))


def _checked_filter(name: str, function: Any) -> Any:
    wanted = getattr(getattr(function, "jinja_pass_arg", None), "name", None)

    @jinja2.pass_context
    def checked(context: Context, subject: Any, *given: Any, **named: Any) -> Any:
        first: dict[str, list[Any]] = {
            "context": [context],
            "eval_context": [context.eval_ctx],
            "environment": [context.environment],
        }
        call = functools.partial(function, *first.get(wanted or "", []))
        return _checked_call(context, name, call, subject, *given, **named)

    return checked


class _Metering(NodeTransformer):
    """Passes each value, and each loop's items, through a filter that counts it."""

    def generic_visit(self, node: nodes.Node, *_: Any, **__: Any) -> nodes.Node:
        super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _through("counted", node.iter)
        elif isinstance(node, nodes.Output):
            parts = (nodes.Const(x.data) if isinstance(x, nodes.TemplateData) else x for x in node.nodes)
            node.nodes = [_through("printed", part) for part in parts]
        elif isinstance(node, nodes.Concat | nodes.List) or (isinstance(node, nodes.Tuple) and node.ctx == "load"):
            parts_field = "nodes" if isinstance(node, nodes.Concat) else "items"
            setattr(node, parts_field, [_through("sized", part) for part in getattr(node, parts_field)])
        elif isinstance(node, nodes.Compare | nodes.Operand | nodes.Filter | nodes.Test | nodes.Getitem | nodes.Pair):
            for field in (
                {"expr", "key"} if isinstance(node, nodes.Compare | nodes.Operand | nodes.Pair) else {"node", "arg"}
            ):
                part = getattr(node, field, None)
                is_free = isinstance(node, nodes.Getitem) and field == "node" and not isinstance(node.arg, nodes.Slice)
                if part is not None and not is_free and not isinstance(part, nodes.Slice):
                    setattr(node, field, _through("sized", part))
        if isinstance(node, nodes.Call | nodes.Filter | nodes.Test):
            node.args = [_through("sized", argument) for argument in node.args]
        if isinstance(node, nodes.Keyword):
            node.value = _through("sized", node.value)
        return _through("lookup", node) if isinstance(node, nodes.Dict) else node


def _through(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, f"t0x_{name}", [], [], None, None, lineno=node.lineno or 1)


class MeteredEnvironment(SandboxedEnvironment):
    intercepted_binops = frozenset("+ * ** %".split())

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        for count, repeated in ((left, right), (right, left)) if operator == "*" else ():
            if isinstance(count, int) and isinstance(repeated, Collection) and count * _size(repeated) > MAX_CHARACTERS:
                raise _too_long()
        if operator == "**" and abs(right + 0) > _MAX_INTEGER_BITS:
            raise _too_long()
        if operator == "%" and isinstance(left, str) and _HUGE_WIDTH.search(left):
            raise _too_long()
        return _sized(context, super().call_binop(context, operator, _sized(context, left), _sized(context, right)))

    def call(self, context: Context, function: Any, /, *given: Any, **named: Any) -> Any:  # type: ignore[override]
        method = getattr(function, "__wrapped__", function)  # The sandbox wraps `str.format`.
        subject, call = _sized(context, getattr(method, "__self__", None)), super().call
        own = {name: named.pop(name) for name in ("_loop_vars", "_block_vars") if name in named}
        name = str(getattr(method, "__name__", ""))
        return _checked_call(
            context, name, lambda _, *x, **y: call(context, function, *x, **y, **own), subject, *given, **named
        )


def with_metered_filters(environment: MeteredEnvironment) -> MeteredEnvironment:
    environment.filters = {name: _checked_filter(name, function) for name, function in environment.filters.items()}
    environment.filters.update(t0x_sized=_sized, t0x_printed=_printed, t0x_counted=_counted, t0x_lookup=Lookup)
    return environment


_ENVIRONMENT = MeteredEnvironment(optimized=False)
with_promptsource_filters(_ENVIRONMENT)
_ENVIRONMENT.filters.update({name: strictly(_ENVIRONMENT.filters[name]) for name in ("int", "float")})
with_metered_filters(_ENVIRONMENT)


def compile_metered(source: str, environment: MeteredEnvironment = _ENVIRONMENT) -> jinja2.Template:
    """Each rendering needs a new `RenderState` under `STATE_KEY`."""
    tree = _Metering().visit(environment.parse(source))
    return environment.from_string(tree.set_environment(environment))
