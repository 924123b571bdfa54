"""gin files and bindings, read into plain statements by gin's parser."""

import ast
import contextlib
import importlib.util
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gin import config_parser

from t0x.config.t5x import stock
from t0x.errors import T0xError, first_line, unknown_name

# `gin/` becomes `t0x/gin_files/` in a wheel, and stays where it is in a checkout.
SHIPPED_FILES = next(
    path for path in (Path(__file__).parents[1] / "gin_files", Path(__file__).parents[2] / "gin") if path.is_dir()
)


@dataclass(frozen=True)
class Macro:
    name: str

    def __repr__(self) -> str:
        return f"%{self.name}"


@dataclass(frozen=True)
class Reference:
    scoped_selector: str
    is_called: bool

    def __repr__(self) -> str:
        return f"@{self.scoped_selector}{'()' * self.is_called}"


class Binding(NamedTuple):
    """Of a configurable's parameter; or with no parameter, of a macro."""

    scoped_selector: str
    parameter: str
    value: Any
    is_stock: bool = False  # Whether it is one that comes with T5X, and so not the user's.

    @property
    def key(self) -> str:
        return f"{self.scoped_selector}.{self.parameter}" if self.parameter else self.scoped_selector

    def __str__(self) -> str:
        return f"{self.key} = {self.value!r}"


class Import(NamedTuple):
    module: str


def read_file(name: str, folders: Sequence[Path], including: tuple[Path, ...] = ()) -> Iterator[Binding | Import]:
    """With its includes. gin's own search never forgets a folder, and takes one such as `runs/` for a package."""
    path = next((path for path in _candidates(Path(name).expanduser(), folders) if path.is_file()), None)
    if name in stock.NAMES:
        standing_in = list(read_binding(stock.stand_in(name, SHIPPED_FILES), [SHIPPED_FILES]))
        return _marked(_read(name, path, folders, including) if path else standing_in, standing_in)
    if path is None:
        shipped = [path.relative_to(SHIPPED_FILES).as_posix() for path in SHIPPED_FILES.rglob("*.gin")]
        error = unknown_name("gin file", name, [*shipped, *stock.NAMES])
        advice = " For T5X's other files, put its checkout on --gin_search_paths." * name.startswith("t5x/")
        raise T0xError(f"{error}{advice}")
    return _read(name, path, folders, including)


def _marked(statements: Iterable[Binding | Import], usual: Sequence[Binding | Import]) -> Iterator[Binding | Import]:
    """A user may have edited their own copy of a stock file, and those lines are theirs."""
    for one in statements:
        yield one._replace(is_stock=True) if isinstance(one, Binding) and one in usual else one


def _read(name: str, path: Path, folders: Sequence[Path], including: tuple[Path, ...]) -> Iterator[Binding | Import]:
    if path.resolve() in including:
        raise T0xError(f"{path} includes itself.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            parsed = list(config_parser.ConfigParser(file, _Delegate()))
    except Exception as error:  # gin passes on whatever its tokenizer raises.
        raise T0xError(f"Cannot parse {name}: {' '.join(str(error).split())}") from error
    return _statements(parsed, folders, (*including, path.resolve()))


def read_binding(text: str, folders: Sequence[Path]) -> Iterator[Binding | Import]:
    try:
        parsed = list(config_parser.ConfigParser(text, _Delegate()))
    except Exception as error:
        name, _, value = (part.strip() for part in text.partition("="))
        hint = f"""Text needs quotes of its own: --gin.{name}="'{value}'".""" if _is_bare_text(value) else ""
        raise T0xError(f"Cannot parse the binding {text!r}: {hint or first_line(error)}") from error
    return _statements(parsed, folders, ())


def replaced(value: Any, replace: Any) -> Any:
    """`value`, with `replace` applied to everything in it that is not a plain container."""
    if type(value) in (list, tuple):
        return type(value)(replaced(item, replace) for item in value)
    return {key: replaced(item, replace) for key, item in value.items()} if type(value) is dict else replace(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    replaced(value, found.append)
    return found


def _candidates(name: Path, folders: Sequence[Path]) -> Iterator[Path]:
    """As in gin, the name may also begin with that of an installed package, which is not imported for this."""
    yield from (folder / name for folder in folders)
    if len(name.parts) > 1 and name.parts[0].isidentifier():
        with contextlib.suppress(ValueError):  # A module that was made by hand has no spec.
            spec = importlib.util.find_spec(name.parts[0])
            yield from (Path(folder, *name.parts[1:]) for folder in (spec and spec.submodule_search_locations) or ())


def _statements(parsed: Sequence[Any], folders: Sequence[Path], including: tuple[Path, ...]) -> Iterator[Any]:
    aliases: dict[str, str] = {}  # As in Python, a name that an import binds holds in its own file.

    def in_full(scoped_selector: str) -> str:
        scope, slash, selector = scoped_selector.rpartition("/")
        first, dot, rest = selector.partition(".")
        return scope + slash + aliases.get(first, first) + dot + rest

    def expanded(value: Any) -> Any:
        return Reference(in_full(value.scoped_selector), value.is_called) if isinstance(value, Reference) else value

    for statement in parsed:
        if isinstance(statement, config_parser.IncludeStatement):
            yield from read_file(statement.filename, folders, including)
        elif isinstance(statement, config_parser.ImportStatement) and not statement.module.startswith("__gin__"):
            if statement.alias or statement.is_from:
                aliases[statement.bound_name()] = statement.module
            yield Import(statement.module)
        elif isinstance(statement, config_parser.BindingStatement):
            name = "/".join(filter(None, (statement.scope, statement.selector)))
            parameter = statement.arg_name or ""
            yield Binding(in_full(name) if parameter else name, parameter, replaced(statement.value, expanded))


class _Delegate(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Reference:
        return Reference(scoped_configurable_name, evaluate)

    def macro(self, macro_name: str) -> Macro:
        return Macro(macro_name)


def _is_bare_text(value: str) -> bool:
    try:
        ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return not value.startswith(("@", "%", "{", "[", "(", "'", '"'))
    return False
