"""Splits a template into instruction and instance, as Flipped Learning does (Ye et al. 2022).

template      Review: {{text}} Good or bad? ||| ...
instance      <extra_id_0>The kettle leaks.<extra_id_1>
instruction   <extra_id_0> Review: <extra_id_1>  Good or bad?
"""

import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from t0x.errors import T0xError
from t0x.prompts.analysis import SEPARATOR
from t0x.prompts.template import Template
from t0x.prompts.text import composed

SENTINELS = 100
INPUT_CUE = "input:"

_TAG_OR_SEPARATOR = re.compile(r"(\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}|\|\|\|)", re.DOTALL)
_STATEMENT = re.compile(r"\{%[-+]?\s*(\w+)")
# The authors' rule leaves text between literal braces in the instance.
_SPAN = re.compile(r"(?:^|(?<=\}))[^{}]+(?=\{|\Z)")


class CannotFlipError(T0xError):
    pass


class Flipped(NamedTuple):
    masked: Template  # Renders the instance, with a sentinel in place of each span.
    spans: tuple[str, ...]


@functools.cache
def flip(template: Template) -> Flipped:
    spans: list[str] = []

    def mask(span: re.Match[str]) -> str:
        spans.append(span[0])
        return f"<extra_id_{len(spans) - 1}>"

    source = "".join(
        _SPAN.sub(mask, piece) if is_input_text else piece for piece, is_input_text in _pieces(template.jinja)
    )
    if not "".join(spans).strip():
        raise CannotFlipError(f"The {template} cannot be flipped: it has no instruction text.")
    if len(spans) > SENTINELS:
        raise CannotFlipError(
            f"The {template} cannot be flipped: it has {len(spans)} spans, for {SENTINELS} sentinels."
        )
    return Flipped(dataclasses.replace(template, jinja=source), tuple(spans))


def why_not_flippable(template: Template) -> str | None:
    try:
        flip(template)
    except CannotFlipError as error:
        return str(error)
    return None


@functools.lru_cache(4096)
def instruction_text(spans: tuple[str, ...]) -> str:
    """Every span is in it, even one in a branch that the row did not take."""
    return composed(lambda: "".join(f"<extra_id_{number}> {span}" for number, span in enumerate(spans)))


def label_text(label: str) -> str:
    return composed("output: {}".format, label)


def flipped_input(instance: str, label: str) -> str:
    return composed("{} {}\n {}".format, INPUT_CUE, instance, label_text(label))


def _pieces(source: str) -> Iterator[tuple[str, bool]]:
    """The source in order, and whether each piece is literal text of the input."""
    depth = 0
    separator_depth = None  # While in a target, how many `if`s its separator is inside.
    for number, piece in enumerate(_TAG_OR_SEPARATOR.split(source)):
        yield piece, number % 2 == 0 and separator_depth is None
        keyword = match[1] if number % 2 and (match := _STATEMENT.match(piece)) else None
        if piece == SEPARATOR and separator_depth is None:
            separator_depth = depth
        elif keyword in ("else", "elif") and separator_depth == depth:
            separator_depth = None  # Another branch, with an input of its own.
        elif keyword == "endif" and separator_depth == depth:
            separator_depth = depth - 1
        depth += (keyword == "if") - (keyword == "endif")
