"""All of a row's gold answers. A template prints only one: it draws it from a list, or takes the first.

The others are the targets that it would give for the same input, if each were alone in the list.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from jinja2 import nodes

from t0x.errors import T0xError
from t0x.prompts.analysis import is_separator
from t0x.prompts.fields import FieldPath, path_of, value_at, with_value
from t0x.prompts.template import Prompt, RenderError, Row, Template
from t0x.sources.rows import Rows
from t0x.tasks.task import Task

Render = Callable[[Row], Prompt | None]

_DRAWS = ("choice", "random")
_MOST_SPANS_REORDERED = 4


class AnswerList(NamedTuple):
    """A list in the row, of which the target shows one item."""

    path: FieldPath
    is_drawn: bool
    is_plain: bool  # Whether the item is printed as it is.


@functools.lru_cache(4096)
def answer_list(template: Template) -> AnswerList | None:
    body = template.analysis.body
    parts = list(_printed_or_set(body))
    start = next((place for place, part in enumerate(parts) if is_separator(part)), len(parts))
    picks = [pick for part in parts[start:] for pick in _picks(part, True)]
    for pick in (pick for pick in picks if pick.is_drawn):
        if pick.path[0] in template.fields:
            return pick
        # It draws from a list of its own, which it fills in a loop.
        loops = {path for loop in body.find_all(nodes.For) if (path := path_of(loop.iter))}
        if len(loops) == 1 and (looped := loops.pop())[0] in template.fields:
            return AnswerList(looped, True, False)
    # If it takes other items too, or those of a parallel list, then the first has a meaning of its own.
    indexed = {path_of(node.node) for node in body.find_all(nodes.Getitem) if not _is_key(node.arg)}
    indexed |= {path_of(node.node) for node in body.find_all(nodes.Filter) if node.name in ("first", "last")}
    for pick in (pick for pick in picks if pick.path[0] in template.fields):
        lookups = [node for node in body.find_all(nodes.Getitem) if path_of(node.node) == pick.path]
        parallel = {path for path in indexed if path and path[0] in template.fields} - {pick.path}
        if all(map(_is_first, lookups)) and not parallel:
            return pick
    return None


def printed_in_target(template: Template) -> list[FieldPath]:
    """What the target prints with no filter, and the input does not print."""
    parts = [part for output in template.analysis.body.find_all(nodes.Output) for part in output.nodes]
    start = next((place for place, part in enumerate(parts) if is_separator(part)), len(parts))
    before, after = ({path_of(part) for part in own} for own in (parts[:start], parts[start:]))
    return sorted((path for path in after - before if path and path[0] in template.fields), key=str)


def with_references(prompt: Prompt, answers: Iterable[str]) -> Prompt:
    """Where the answers are among choices, any of them is right."""
    references = tuple(dict.fromkeys(filter(None, answers)))
    if references in ((), (prompt.target,)):
        return prompt
    credits = prompt.choices and {choice: float(choice in references) for choice in prompt.choices}
    return dataclasses.replace(prompt, references=references, credits=prompt.credits or credits or None)


def with_all_answers(prompt: Prompt, task: Task, rows: Rows, index: int, render: Render) -> Prompt:
    """`prompt` is what `render` gave for the row numbered `index`."""
    template = task.template
    dataset = task.dataset.name if task.dataset.hub_id else None
    has_neighbours = dataset == "common_gen" and template.original_task
    if task.read_rendered and (has_neighbours or answer_list(template)):
        raise T0xError(
            f"A row of {task.name} may have several right answers, and P3 keeps only one, so scores would be too low. "
            "Use another data source."
        )
    if has_neighbours:
        return with_references(prompt, _answers_of_neighbours(rows, index, prompt, render))
    if prompt.references or not (found := answer_list(template)):
        return prompt
    answers = _answers_in_list(found, task.parsed(rows.read(index)), prompt, render)
    return with_references(prompt, _as_one_answer(answers) if dataset == "quoref" else answers)


def _answers_in_list(found: AnswerList, row: Row, prompt: Prompt, render: Render) -> list[str]:
    if not (isinstance(items := value_at(row, found.path), list) and len(items) > 1):
        return []
    answers = []
    for item in items:
        try:
            other = render(with_value(row, found.path, [item]))
        except RenderError:  # Such as an item that the template filters out.
            continue
        if other and (other.input, other.choices) != (prompt.input, prompt.choices):
            return []  # The list is part of the question.
        if other and found.is_plain and other.target == item and all(isinstance(item, str) for item in items):
            answers = [item.strip() for item in items]  # TriviaQA has dozens, which need no rendering.
            break
        answers += [other.target] if other else []
    return answers if prompt.target in answers else []


def _answers_of_neighbours(rows: Rows, index: int, prompt: Prompt, render: Render) -> list[str]:
    """CommonGen gives each of a question's answers a row of its own, next to the others."""
    concepts = rows.read(index).get("concepts")

    def targets(numbers: range) -> list[str]:
        own = itertools.takewhile(lambda row: row.get("concepts") == concepts, map(rows.read, numbers))
        return [other.target for other in map(render, own) if other and other.input == prompt.input]

    return [*reversed(targets(range(index - 1, -1, -1))), *targets(range(index, rows.count))]


def _as_one_answer(spans: list[str]) -> list[str]:
    """Quoref's spans are the parts of one answer, in any order."""
    spans = list(dict.fromkeys(spans))
    orders = itertools.permutations(spans) if len(spans) <= _MOST_SPANS_REORDERED else [spans]
    return [", ".join(order) for order in orders]


def _printed_or_set(body: nodes.Template) -> Iterator[nodes.Node]:
    for node in body.find_all((nodes.Output, nodes.Assign)):
        yield from node.nodes if isinstance(node, nodes.Output) else [node.node]  # type: ignore[attr-defined]


def _picks(node: nodes.Node, is_printed: bool) -> Iterator[AnswerList]:
    is_drawn = isinstance(node, nodes.Filter) and node.name in _DRAWS
    if (is_drawn or _is_first(node)) and (path := _list_path(node.node)):  # type: ignore[attr-defined]
        yield AnswerList(path, is_drawn, is_printed and path == path_of(node.node))  # type: ignore[attr-defined]
    else:
        for child in node.iter_child_nodes():
            yield from _picks(child, False)


def _list_path(node: nodes.Node | None) -> FieldPath | None:
    """The list in the row from which `node` is filtered or mapped."""
    if not isinstance(node, nodes.Filter):
        return path_of(node)
    inner = _list_path(node.node)
    if inner and node.name in ("first", "last"):
        return (*inner, 0 if node.name == "first" else -1)
    return None if node.name == "sort" else inner


def _is_first(node: nodes.Node) -> bool:
    if isinstance(node, nodes.Getitem):
        return isinstance(node.arg, nodes.Const) and node.arg.value == 0
    return isinstance(node, nodes.Filter) and node.name == "first"


def _is_key(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const) and isinstance(node.value, str)
