"""Mistakes in a user's template that are valid Jinja, and would give a raw error or a meaningless score."""

import re
from collections.abc import Collection, Iterable, Sequence

from jinja2 import nodes

from t0x.errors import near_matches
from t0x.prompts.analysis import CHOICES, SEPARATOR
from t0x.prompts.fields import path_of
from t0x.prompts.names import name_in_templates, plain_name
from t0x.prompts.targets import likely_targets
from t0x.prompts.template import Row, Template, TemplateError

_IN_SINGLE_BRACES = re.compile(r"(?<!\{)\{([^{}\n]+)\}")
_OTHER_SEPARATORS = re.compile(r"\s*[,;/|\n]+\s*")


def check_parts(template: Template, with_target: bool = True, rows: Iterable[Row] = ()) -> None:
    """That it has a target if one is needed, and choices if it reads them. `rows` are read only for a hint."""
    analysis = template.analysis
    if with_target and SEPARATOR not in template.jinja:
        cause = f"It needs one {SEPARATOR} and then a target, which is the answer that the model should give."
        if targets := likely_targets(rows):
            cause += f" End it with, say, `{SEPARATOR} {{{{ {targets[0]} }}}}`."
        raise TemplateError(template, "jinja", cause)
    if not template.answer_choices and (with_target or CHOICES in analysis.before_target) and _needs_choices(template):
        cause = (
            "There are no choices, but the template reads them. Give them in the order of the labels, as in "
            f"`bad {SEPARATOR} good`."
        )
        raise TemplateError(template, "answer_choices", cause)


def _needs_choices(template: Template) -> bool:
    """A template may also set its choices itself, or ask whether it has any."""
    body = template.analysis.body
    uses = {name.ctx for name in body.find_all(nodes.Name) if name.name == CHOICES}
    tests = (node.test for node in body.find_all((nodes.If, nodes.CondExpr)))  # type: ignore[attr-defined]
    return uses == {"load"} and (CHOICES,) not in map(path_of, tests)


def check_fields(template: Template, needed: Collection[str], columns: Collection[str], first_row: str) -> None:
    """That the rows have the fields that are `needed`, and that the input reads some. `first_row` is its place."""
    analysis, names = template.analysis, {plain_name(column): name_in_templates(column) for column in columns}
    known = sorted(map(name_in_templates, columns))
    listing = f"The fields are {', '.join(known)}."
    for lacked in sorted(set(needed) - set(columns)):
        cause = (
            f"It reads {lacked!r}, which {first_row} lacks, as do the others.{near_matches(lacked, known)} {listing}"
        )
        is_in_body = any(name.name == lacked for name in analysis.body.find_all(nodes.Name))
        raise TemplateError(template, "jinja" if is_in_body else "answer_choices", cause)
    if template.from_p3:
        return
    read = set(map(plain_name, analysis.fields))
    unread = [text for text in _IN_SINGLE_BRACES.findall(analysis.literal_text) if _spells(text, names.keys() - read)]
    example = names[plain_name(unread[0])] if unread else min(known, default="text")
    advice = f"A field needs double braces, as in {{{{ {example} }}}}."
    if not analysis.fields & analysis.before_target:
        cause = f"It reads no field for its input, so {first_row} and all the others get the same one."
        raise TemplateError(template, "jinja", f"{cause} {advice} {listing}")
    if unread:
        cause = f"It has {{{unread[0]}}}, which does not read that field of {first_row}. {advice}"
        raise TemplateError(template, "jinja", cause)


def _spells(text: str, plain_names: Collection[str]) -> bool:
    """Quotes make it JSON or a set, which a prompt may well show."""
    return bool(re.fullmatch(r"[\w -]+", text)) and plain_name(text) in plain_names


def check_choices(template: Template, choices_by_row: Iterable[Sequence[str]]) -> None:
    """That some row leaves the model a choice. A repeat is no fault: `No ||| No ||| Yes` merges two classes."""
    only: Sequence[str] = ()
    for choices in choices_by_row:
        if len(set(choices)) > 1:
            return
        only = only or (choices if any(choices) else ())  # An empty choice is a fault of its row.
    if not only:
        return
    parts = list(filter(None, _OTHER_SEPARATORS.split(only[0])))
    is_fixed_list = len(only) == 1 < len(parts) and "{" not in str(template.answer_choices)
    example = f" {SEPARATOR} ".join(parts if is_fixed_list else ["bad", "good"])
    what = "There is only one choice" if len(only) == 1 else "All the choices are the same"
    cause = (
        f"{what} ({only[0][:80]!r}), so the model could never be wrong. Give two or more that differ, with "
        f"{SEPARATOR} between them, as in `{example}`."
    )
    raise TemplateError(template, "answer_choices", cause)
