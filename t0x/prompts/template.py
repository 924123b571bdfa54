"""A prompt template, and how it turns a row into a prompt."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import jinja2
from jinja2 import nodes

from t0x.errors import T0xError
from t0x.prompts.analysis import CHOICES, SEPARATOR, Analysis, analyze, undeclared
from t0x.prompts.limits import MAX_CHARACTERS, MAX_SOURCE_CHARACTERS, compile_metered
from t0x.prompts.sandbox import ENVIRONMENT, STATE_KEY, RenderState
from t0x.prompts.syntax_errors import explain
from t0x.prompts.text import ESCAPE, Controls, Text, strings_in

Row = Mapping[str, Any]
T = TypeVar("T")
Key = Literal["jinja", "answer_choices"]  # A template's two texts, as its file names them.

# Stands in for a separator inside a field. multi_news's templates split on this very string.
_ESCAPED_SEPARATOR = "3ed2dface8203c4c9dfb1a5dc58e41e0"
_DISGUISE = "\ue000"  # A character for private use, which starts no control token.


class RenderError(T0xError):
    """A template failed on one row. The message is the cause, and whoever catches it says where."""


class TemplateError(T0xError):
    """A mistake in one of a template's texts, whatever the row. The editor shows `cause` beside that text's box."""

    def __init__(self, template: "Template", key: Key, cause: str, line: int | None = None) -> None:
        super().__init__(template, key, cause, line)  # So that it can be pickled.
        self.template, self.key, self.cause, self.line = template, key, cause, line

    def __str__(self) -> str:
        place = f"line {self.line} of `{self.key}`" if self.line else f"`{self.key}`"
        return f"In {place} of the {self.template}: {self.cause}"


@dataclass(frozen=True)
class Prompt:
    input: str
    target: str
    choices: tuple[str, ...] | None = None
    cut_a_field: bool = False
    spans: tuple[str, ...] = ()  # Of the instruction, where `input` has sentinels in their place.
    credits: Mapping[str, float] | None = None  # For each answer, where the target is not the only one to earn any.
    references: tuple[str, ...] = ()  # Every gold answer, where the row has several.
    # The input with no field longer than so many characters, where a long input is to be shortened in that way.
    cut_to: Callable[[int], str | None] | None = field(default=None, compare=False, repr=False)

    @property
    def target_index(self) -> int:
        return (self.choices or ()).index(self.target)


@dataclass(frozen=True)
class Template:
    """A template in promptsource's language: Jinja, with `|||` between input and target."""

    dataset: str
    name: str
    jinja: str
    answer_choices: str | None = None
    original_task: bool = True
    choices_in_prompt: bool = False
    metrics: tuple[str, ...] = ()
    from_p3: bool = False  # Then long fields are cut, as in promptsource.
    is_trusted: bool = False  # One of P3's or our own, which run faster without being metered.

    def __str__(self) -> str:
        return f"template {self.name!r} of {self.dataset}"

    def render(
        self, row: Row, index: int = 0, *, seed: int = 0, epoch: int = 0, strict: bool = False, with_target: bool = True
    ) -> Prompt | None:
        """The prompt for the row numbered `index`, or None if the template does not apply to it.

        `strict` refuses what promptsource lets pass, such as printing a value that is not there.
        """
        values, key = self._values(row), f"{seed}/{self.dataset}/{self.name}/{index}/{epoch}"
        state = RenderState(key, strict)
        if (texts := self._texts(values, state, with_target)) is None:
            return None
        if not self.from_p3 or "<" in self.jinja:  # The rest of P3 writes no control token.
            traced = _with_origin(texts, values, lambda row: self._texts(row, RenderState(key, strict), with_target))
            traced[0].fields, texts = None if self.from_p3 else values, list(traced)
        return Prompt(texts[0], texts[1], tuple(texts[2:]) or None, state.cut_a_field)

    def render_choices(self, row: Row, index: int = 0, *, seed: int = 0, epoch: int = 0) -> tuple[str, ...]:
        state = RenderState(f"{seed}/{self.dataset}/{self.name}/{index}/{epoch}")
        return tuple(_restored(self._choices(_variables(self._values(row), state))))

    def _values(self, row: Row) -> dict[str, Any]:
        if CHOICES in row:
            raise T0xError(f"The rows of {self.dataset} have a field named {CHOICES!r}, which templates reserve.")
        read = self.fields
        return {name: value for key, value in row.items() if (name := field_name(key)) in read}

    def _texts(self, values: Row, state: RenderState, with_target: bool) -> list[str] | None:
        """The input, the target, and then the choices."""
        variables = _variables(values, state)
        choices = self._choices(variables)
        variables[CHOICES] = (_Choices if state.strict and self._counts_forward else list)(choices) if choices else None
        parts = _split(_run(self._compiled[0], variables, stop_at_target=not with_target))
        if not with_target:
            parts = [parts[0], ""]
        if state.strict and any(parts) and len(parts) != 2:
            raise RenderError(f"it needs one {SEPARATOR} between input and target, and has {len(parts) - 1}")
        return _restored([*parts, *choices]) if len(parts) == 2 and parts[0] else None

    def _choices(self, variables: Row) -> list[str]:
        return _split(_run(self._compiled[1], variables)) if self._compiled[1] else []

    @property
    def fields(self) -> frozenset[str]:
        """The fields of a row that the template reads."""
        return self.analysis.fields

    @functools.cached_property
    def analysis(self) -> Analysis:
        return self._checked(lambda: analyze(*map(ENVIRONMENT.parse, (self.jinja, self.answer_choices or ""))))

    @functools.cached_property
    def _counts_forward(self) -> bool:
        return not any(isinstance(index, nodes.Neg | nodes.Slice) for index in self.analysis.choice_indices)

    @functools.cached_property
    def _compiled(self) -> tuple[jinja2.Template, jinja2.Template | None]:
        # A textual edit, as in promptsource, so that the cut binds to the same operand.
        source = self.jinja.replace("}}", " | cut_long_field }}") if self.from_p3 else self.jinja

        def build(source: str) -> jinja2.Template:
            compiled = ENVIRONMENT.from_string(source) if self.is_trusted else compile_metered(source)
            compiled.globals = dict(compiled.globals)  # Each rendering copies them, which from a ChainMap is slow.
            return compiled

        return self._checked(lambda: (build(source), build(self.answer_choices) if self.answer_choices else None))

    def _checked(self, parse: Callable[[], T]) -> T:
        if len(self.jinja) + len(self.answer_choices or "") > MAX_SOURCE_CHARACTERS:
            raise T0xError(f"The {self} is longer than {MAX_SOURCE_CHARACTERS:,} characters.")
        try:
            return parse()
        except jinja2.TemplateSyntaxError as error:
            raise self._explained(error) from error
        except (RecursionError, SyntaxError, MemoryError, ValueError) as error:  # Limits of Python's own compiler.
            raise T0xError(f"The {self} is nested too deeply, or has too long a number.") from error

    def _explained(self, error: jinja2.TemplateSyntaxError) -> TemplateError:
        """Jinja does not say which of the two texts its error is in, so the choices are read again alone."""
        key: Key = "jinja"
        try:
            undeclared(ENVIRONMENT.parse(self.answer_choices or ""))
        except jinja2.TemplateSyntaxError as in_choices:
            key, error = "answer_choices", in_choices
        except (RecursionError, ValueError):
            pass  # That is reported once the other text is mended.
        line, cause = explain(getattr(self, key), error)
        return TemplateError(self, key, cause, line)


class _Choices(list[str]):
    """Python would take -1 for the last choice."""

    def __getitem__(self, index: Any) -> Any:
        if hasattr(index, "__index__") and not 0 <= index.__index__() < len(self):
            raise RenderError(f"the label gives the index {index.__index__()}, out of range for {len(self)} choices")
        return super().__getitem__(index)


def field_name(column: str) -> str:
    """The name under which templates see a column."""
    return column.replace("-", "_")


def _run(compiled: jinja2.Template, variables: Row, stop_at_target: bool = False) -> str:
    pieces, length = [], 0
    try:
        for piece in compiled.generate(variables):
            pieces.append(piece)
            if (length := length + len(piece)) > MAX_CHARACTERS:
                raise T0xError(f"it renders more than {MAX_CHARACTERS:,} characters")
            if stop_at_target and SEPARATOR in piece:
                break
    except Exception as error:  # A template is a program: it can raise anything.
        raise RenderError(str(error) if isinstance(error, T0xError) else f"{type(error).__name__}: {error}") from error
    return "".join(pieces)


def _split(text: str) -> list[str]:
    return [part.strip() for part in text.split(SEPARATOR)]


def _restored(parts: Sequence[str]) -> list[str]:
    return [part.replace(_ESCAPED_SEPARATOR, SEPARATOR) for part in parts]


def _variables(values: Row, state: RenderState) -> dict[str, Any]:
    """A copy, since a template may change a list, and the next template must see the row as it was."""
    return {name: _replaced(value, SEPARATOR, _ESCAPED_SEPARATOR) for name, value in values.items()} | {
        STATE_KEY: state
    }


def _replaced(value: Any, old: str, new: str) -> Any:
    """A copy, with the replacement made in every text, however deeply it is nested."""
    if isinstance(value, str):
        return value.replace(old, new) if old in value else value
    if isinstance(value, list):
        return [_replaced(item, old, new) for item in value]
    if isinstance(value, dict):
        return {_replaced(key, old, new): _replaced(item, old, new) for key, item in value.items()}
    return tuple(_replaced(item, old, new) for item in value) if type(value) is tuple else value


def _with_origin(texts: Sequence[str], values: Row, render: Callable[[Row], list[str] | None]) -> list[Text]:
    """The texts that `render` made of `values`, each able to tell the template's control tokens from the row's.

    The row is rendered again without the characters that can start one. Those that are still in place are the
    template's, by whatever filter, loop or macro it wrote them.
    """
    again: dict[Controls, list[str] | None] = {}

    def render_again(controls: Controls) -> list[str] | None:
        disguised = values
        for character in controls.first_characters:
            disguised = _replaced(disguised, character, _DISGUISE)
        try:
            return render(disguised)
        except RenderError:
            return None

    def escape(number: int, controls: Controls) -> str:
        if not any(character in value for value in strings_in(values) for character in controls.first_characters):
            return texts[number]
        if controls not in again:
            again[controls] = render_again(controls)
        text, other = texts[number], "".join((again[controls] or ())[number : number + 1])

        def is_own(match: re.Match[str]) -> bool:
            if len(other) == len(text):
                return other.startswith(match[0], match.start())
            # The template acts on those characters, as when it removes HTML, so places cannot be compared.
            return match[0] in other and not any(match[0] in value for value in strings_in(values))

        return controls.pattern.sub(lambda match: match[0] if is_own(match) else ESCAPE + match[0], text)

    traced = [Text(text) for text in texts]
    for number, text in enumerate(traced):
        text.escape = functools.partial(escape, number)
    return traced
