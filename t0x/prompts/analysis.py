"""What a template does with a row's fields, read from its syntax."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from jinja2 import meta, nodes

from t0x.prompts.fields import FieldPath, overlap, path_of
from t0x.prompts.sandbox import ENVIRONMENT

SEPARATOR = "|||"
CHOICES = "answer_choices"

_LIST_FILTERS = frozenset(
    "batch choice first groupby items join last map max min most_frequent random reject rejectattr select selectattr "
    "sort sum unique dictsort".split()
)
_EITHER_FILTERS = ("length", "count", "list", "reverse", "default", "tojson")
_IDENTITY_TESTS = ("true", "false", "boolean", "sameas")


class Analysis(NamedTuple):
    fields: frozenset[str]  # All that it reads.
    before_target: frozenset[str]  # The names that it reads for the input or the choices, `answer_choices` too.
    whole_lists: frozenset[str]  # The fields that must keep all their items: choices, and those read by place.
    input_paths: frozenset[FieldPath]  # What it reads for the input or the choices.
    printed: frozenset[FieldPath]  # What it prints as it is, or through filters.
    computed: frozenset[FieldPath]  # What it tests, compares, looks up with, or does arithmetic on.
    conditions: frozenset[FieldPath]  # What it takes for true or false.
    identities: frozenset[FieldPath]  # What it tests with `is true` or `is false`.
    containers: frozenset[str]  # The fields that it indexes or loops over.
    texts: frozenset[str]  # The fields that it treats as text, or as what may be text.
    choice_indices: tuple[nodes.Expr, ...]  # The expressions with which it indexes its choices.
    literal_text: str  # Its own words.
    body: nodes.Template

    def is_printed(self, path: FieldPath) -> bool:
        return any(overlap(path, other) for other in self.printed)

    def is_in_input(self, path: FieldPath) -> bool:
        return any(overlap(path, other) for other in self.input_paths)


def analyze(body: nodes.Template, choices: nodes.Template) -> Analysis:
    # Jinja also reports a variable that is set inside a branch, in case the branch is not taken.
    own = {
        assignment.target.name
        for assignment in body.find_all(nodes.Assign)
        if isinstance(assignment.target, nodes.Name)
        and sum(name.name == assignment.target.name for name in assignment.find_all(nodes.Name)) == 1
    }
    fields = frozenset(undeclared(body) | undeclared(choices)) - own - {CHOICES}
    everything = [node for tree in (body, choices) for node in tree.find_all(nodes.Node)]

    def paths(expressions: Iterable[nodes.Node | None]) -> frozenset[FieldPath]:
        return frozenset(path for path in map(_subject, expressions) if path and path[0] in fields)

    for_choices = set(filter(None, _reads(choices)))
    before = for_choices | set(filter(None, itertools.takewhile(bool, _reads(body))))
    outputs = [part for node in everything if isinstance(node, nodes.Output) for part in node.nodes]
    lookups = body.find_all(nodes.Getitem)
    texts = _names(fields, everything, [*outputs, *(used for node in everything for used in _as_text(node))])
    filters = [node for node in everything if isinstance(node, nodes.Filter)]
    measured = _names(fields, everything, (node.node for node in filters if node.name in ("length", "count")))
    text_methods = {id(node.node) for node in everything if _calls_text_method(node)}  # type: ignore[attr-defined]
    indexed = (used for node in everything if id(node) not in text_methods for used in _as_container(node))
    containers = _names(fields, everything, map(_unsliced, indexed))
    return Analysis(
        fields=fields,
        before_target=frozenset(path[0] for path in before),
        whole_lists=fields & {path[0] for path in (*for_choices, *map(_read_by_place, everything)) if path},
        input_paths=frozenset(before),
        printed=paths(outputs),
        computed=paths(operand for node in everything for operand in _operands(node)),
        conditions=paths(condition for node in everything for condition in _conditions(node)),
        identities=paths(n.node for n in everything if isinstance(n, nodes.Test) and n.name in _IDENTITY_TESTS),
        containers=containers | (measured - texts),
        texts=texts | (measured - containers),
        choice_indices=tuple(lookup.arg for lookup in lookups if path_of(lookup.node) == (CHOICES,)),
        literal_text="\n".join(node.data for node in everything if isinstance(node, nodes.TemplateData)),
        body=body,
    )


def is_separator(node: nodes.Node) -> bool:
    return isinstance(node, nodes.TemplateData) and SEPARATOR in node.data


def _reads(node: nodes.Node) -> Iterator[FieldPath | None]:
    """The places that are named, in order, with None for each separator."""
    if (path := path_of(node)) or is_separator(node):
        yield path
    else:
        for child in node.iter_child_nodes():
            yield from _reads(child)


class _NameFinder(meta.TrackingCodeGenerator):
    def _output_child_to_const(self, *_: Any) -> str:
        raise nodes.Impossible  # Or Jinja would work out each constant that is printed, whatever that costs.


def undeclared(tree: nodes.Template) -> set[str]:
    """The names that it reads and does not set. An unknown filter raises Jinja's syntax error."""
    finder = _NameFinder(ENVIRONMENT)
    finder.optimizer = None  # It would do the same.
    finder.visit(tree)
    return finder.undeclared_identifiers


def _subject(node: nodes.Node | None) -> FieldPath | None:
    while isinstance(node, nodes.Filter) and node.name not in ("int", "float", "length"):
        node = node.node
    return path_of(node)


def _operands(node: nodes.Node) -> Iterator[nodes.Node | None]:
    if isinstance(node, nodes.If | nodes.CondExpr):
        yield node.test
    elif isinstance(node, nodes.Compare | nodes.Operand):
        yield node.expr
    elif isinstance(node, nodes.BinExpr | nodes.UnaryExpr | nodes.Test | nodes.Slice):
        yield from node.iter_child_nodes()
    elif isinstance(node, nodes.Getitem):
        yield node.arg
    elif isinstance(node, nodes.Call) and getattr(node.node, "attr", None) in ("get", "index", "count"):
        yield from node.args[:1]
    elif isinstance(node, nodes.Assign) or (isinstance(node, nodes.Filter) and node.name in ("int", "float")):
        yield node.node


def _conditions(node: nodes.Node) -> Iterator[nodes.Node]:
    if isinstance(node, nodes.If | nodes.CondExpr):
        yield node.test
    elif isinstance(node, nodes.And | nodes.Or | nodes.Not):
        yield from node.iter_child_nodes()


def _as_container(node: nodes.Node) -> Iterator[nodes.Node | None]:
    """What `node` takes for a list or a dict."""
    if isinstance(node, nodes.For):
        yield node.iter
    elif isinstance(node, nodes.Getitem | nodes.Getattr | nodes.Filter):
        is_index = isinstance(node, nodes.Getitem) and not isinstance(node.arg, nodes.Slice)
        if is_index or isinstance(node, nodes.Getattr) or getattr(node, "name", None) in _LIST_FILTERS:
            yield node.node
    elif isinstance(node, nodes.Call) and (path_of(node.node) == ("zip",) or getattr(node.node, "attr", "") == "join"):
        yield from node.args


def _read_by_place(node: nodes.Node) -> FieldPath | None:
    """The list from which `node` takes an item that may be near its end."""
    if isinstance(node, nodes.Getitem):
        place = node.arg.start if isinstance(node.arg, nodes.Slice) else node.arg
        return None if place is None or isinstance(place, nodes.Const) else path_of(node.node)
    return path_of(node.node) if isinstance(node, nodes.Filter) and node.name in ("last", "reverse") else None


def _as_text(node: nodes.Node) -> Iterator[nodes.Node]:
    is_slice = isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)
    if is_slice or (isinstance(node, nodes.Filter) and node.name not in (*_LIST_FILTERS, *_EITHER_FILTERS)):
        yield node.node  # type: ignore[attr-defined]
    elif _calls_text_method(node):
        yield node.node.node  # type: ignore[attr-defined]


def _calls_text_method(node: nodes.Node) -> bool:
    name = node.node.attr if isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr) else ""
    return hasattr("", name) and not hasattr([], name)


def _unsliced(node: nodes.Node | None) -> nodes.Node | None:
    """The list of which `node` is a part, or another order."""
    while (isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)) or (
        isinstance(node, nodes.Filter) and node.name in ("list", "reverse")
    ):
        node = node.node
    return node


def _names(
    fields: frozenset[str], everything: Iterable[nodes.Node], expressions: Iterable[nodes.Node | None]
) -> frozenset[str]:
    """The fields among `expressions`, under their own names or those that `set` gives them."""
    names = {node.name for node in expressions if isinstance(node, nodes.Name)}
    assignments = [node for node in everything if isinstance(node, nodes.Assign)]
    for assignment in reversed(assignments):
        if getattr(assignment.target, "name", None) in names and isinstance(assignment.node, nodes.Name):
            names.add(assignment.node.name)
    return fields & names
