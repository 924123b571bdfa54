"""A model's chat template, rendered as `transformers` renders it, within the limits on any template from outside."""

import datetime
import functools
import json
from collections.abc import Mapping
from typing import Any, NoReturn

import jinja2
from jinja2 import ext, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from t0x.errors import T0xError, first_line
from t0x.prompts.limits import MeteredEnvironment, compile_metered, with_metered_filters
from t0x.prompts.sandbox import STATE_KEY, RenderState
from t0x.prompts.text import Turns

PLACEHOLDER = "2f0c1b7e9d5a4c38"  # For a turn's content, to find what a template writes around it.


class ChatTemplate:
    """`special_tokens` are variables such as `bos_token`. `date` is the day that the template takes for today."""

    def __init__(self, source: str, special_tokens: Mapping[str, Any], date: datetime.date | None = None) -> None:
        self.source = source
        now = datetime.datetime.combine(date, datetime.time()) if date else datetime.datetime.now()
        self._variables = {
            **special_tokens, "tools": None, "documents": None,
            "raise_exception": _raise_exception, "strftime_now": lambda pattern: now.strftime(pattern),
        }  # fmt: skip

    def render(self, turns: Turns, add_generation_prompt: bool = True) -> str:
        messages = [{"role": role, "content": content} for role, content in turns]
        own = {"messages": messages, "add_generation_prompt": add_generation_prompt, STATE_KEY: RenderState("")}
        try:
            return self._compiled.render(self._variables | own)
        except Exception as error:  # A template is a program: it can raise anything.
            raise T0xError(f"The model's chat template failed: {first_line(error)}") from error

    def with_variables(self, **variables: Any) -> "ChatTemplate":
        other = ChatTemplate(self.source, {})
        other._variables = self._variables | variables
        return other

    def continued(self, turns: Turns) -> str:
        """With the last turn left open, for the model to go on with."""
        role, content = turns[-1]
        text = self.render((*turns[:-1], (role, content + PLACEHOLDER)), False).partition(PLACEHOLDER)[0]
        return text if self.render(turns, False).startswith(text) else text.rstrip()

    @functools.cached_property
    def after_question(self) -> str:
        """What ends the user's turn and opens the assistant's."""
        return self._after((("user", PLACEHOLDER),), True)

    @functools.cached_property
    def before_answer(self) -> str:
        """The space that some templates, such as Mistral's, write after that opening and before every answer."""
        question = ("user", "?")
        answered = self.render((question, ("assistant", PLACEHOLDER)), False)
        return " " * answered.startswith(f"{self.render((question,))} {PLACEHOLDER}")

    @functools.cached_property
    def after_answer(self) -> str:
        return self._after((("user", "?"), ("assistant", PLACEHOLDER)), False)

    def _after(self, turns: Turns, add_generation_prompt: bool) -> str:
        _, found, after = self.render(turns, add_generation_prompt).rpartition(PLACEHOLDER)
        if not found:
            raise T0xError(f"The model's chat template leaves out what the {turns[-1][0]} says.")
        return after

    @functools.cached_property
    def _compiled(self) -> jinja2.Template:
        return compile_metered(self.source, _environment())


class _Environment(MeteredEnvironment, ImmutableSandboxedEnvironment):
    pass


class _GenerationTag(ext.Extension):
    """Marks the assistant's text, and changes nothing."""

    tags = {"generation"}  # noqa: RUF012 (Jinja's own declaration)

    def parse(self, parser: Any) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


@functools.cache
def _environment() -> MeteredEnvironment:
    environment = _Environment(
        trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=[ext.loopcontrols, _GenerationTag]
    )
    del environment.globals["lipsum"]
    environment.filters["tojson"] = _to_json  # Jinja's own escapes HTML.
    return with_metered_filters(environment)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    layout = {name: options[name] for name in ("indent", "separators", "sort_keys") if name in options}
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
