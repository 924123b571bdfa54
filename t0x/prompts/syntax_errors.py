"""Jinja's syntax errors, retold as what is wrong and what to type."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import jinja2

from t0x.errors import near_matches
from t0x.prompts.analysis import SEPARATOR
from t0x.prompts.names import name_in_templates
from t0x.prompts.sandbox import ENVIRONMENT

_CLOSERS = {"{{": "}}", "{%": "%}", "{#": "#}"}
_OPENER = re.compile(r"\{[{%#]")
_STRING = r"""(?<!\w)(?:'[^'\n]*'|"[^"\n]*")"""  # An apostrophe in a word opens none.
_TAG_END = re.compile(rf"{_STRING}|(\}}\}}|%\}}|\{{[{{%]|{re.escape(SEPARATOR)}|\Z)")
_COLUMN = re.compile(r"\w[\w #?/()]*")
_OPERATORS = {"and", "else", "if", "in", "is", "not", "or"}
_QUOTED_CHARACTERS = 60


class Mistake(NamedTuple):
    line: int
    cause: str  # Whole sentences.


class _Tag(NamedTuple):
    line: int
    opener: str
    content: str
    closer: str  # Empty if it is not closed.

    def __str__(self) -> str:
        text = " ".join(f"{self.opener}{self.content}{self.closer}".split())
        return f"`{text[:_QUOTED_CHARACTERS]}{'...' * (len(text) > _QUOTED_CHARACTERS)}`"


def explain(source: str, error: jinja2.TemplateSyntaxError) -> Mistake:
    message = str(error.message).rstrip(".")
    if cause := _about_names(message):
        return Mistake(error.lineno, cause)
    for tag in _tags(source):
        if cause := _about_tag(tag):
            return Mistake(tag.line, cause)
    return Mistake(error.lineno, _about_blocks(message))


def _tags(source: str) -> Iterator[_Tag]:
    """A tag that meets another tag or a separator before its own end counts as not closed."""
    place, line, counted = 0, 1, 0
    while opened := _OPENER.search(source, place):
        line, counted = line + source.count("\n", counted, opened.start()), opened.start()
        closer = _CLOSERS[opened[0]]
        if opened[0] == "{#":
            place = found if (found := source.find(closer, opened.end())) >= 0 else len(source)
        else:
            place = next(end for end in _TAG_END.finditer(source, opened.end()) if end[1] is not None).start()
        yield _Tag(line, opened[0], source[opened.end() : place], closer * source.startswith(closer, place))


def _about_names(message: str) -> str | None:
    if not (unknown := re.match(r"No (filter|test) named '(.*)'", message)):
        return None
    kind, name = unknown.groups()
    if kind == "test":
        return f"There is no test named {name!r}.{near_matches(name, ENVIRONMENT.tests)} To compare, write `==`."
    return f"There is no filter named {name!r}.{near_matches(name, ENVIRONMENT.filters)}"


def _about_tag(tag: _Tag) -> str | None:
    content = tag.content.strip("-+").strip()
    if not tag.closer:
        field = re.match(r"[^\W\d][\w.\[\]]*", content)
        example = f", as in `{{{{ {field[0] if field else 'text'} }}}}`" * (tag.opener == "{{")
        return f"{tag} is not closed. End it with `{_CLOSERS[tag.opener]}`{example}."
    if tag.opener == "{{":
        expression = content
    elif tag.opener == "{%" and (condition := re.fullmatch(r"(?:el)?if\b(.*)", content, re.DOTALL)):
        expression = condition[1].strip()
    else:
        return None
    try:
        ENVIRONMENT.parse(f"{{{{ {expression} }}}}")
    except jinja2.TemplateSyntaxError as error:
        return _about_expression(tag, expression, str(error.message))
    except (RecursionError, ValueError):
        pass  # The parser has stopped at something earlier.
    return None


def _about_expression(tag: _Tag, expression: str, message: str) -> str:
    code = re.sub(_STRING, "''", expression)
    if not code:
        example = "{{ text }}" if tag.opener == "{{" else "{% if label == 1 %}"
        return f"{tag} is incomplete. Name a field in it, as in `{example}`."
    if re.search("[\u2018\u2019\u201c\u201d]", code):
        return f"{tag} has curly quotes. Type straight ones: ' or \"."
    if re.search("['\"]", code.replace("''", "")):
        return f"{tag} opens a quote and does not close it. End the text with the same quote."
    for opener, closer in ("[]", "()"):
        if code.count(opener) != code.count(closer):
            return f"{tag} has a bracket with no partner. Each `{opener}` needs a `{closer}`."
    for words in map(str.strip, re.split(r"[\[\]|=]", code)):
        if _COLUMN.fullmatch(words) and _is_no_name(words):
            mended = tag._replace(content=tag.content.replace(words, name_in_templates(words)))
            return f"A field's name has only letters, digits and `_`, and no digit first. For {tag}, write {mended}."
    if "got '='" in message:
        return f"{tag} has a single `=`. To compare two values, write `==`."
    return f"Jinja cannot read {tag}: {message}. A tag holds an expression, such as `answer_choices[label]`."


def _is_no_name(words: str) -> bool:
    is_code = _OPERATORS & set(words.split()) or re.search(r"\w\(", words) or words.isdigit()
    return not (is_code or words.isidentifier())


def _about_blocks(message: str) -> str:
    unknown = re.match(r"Encountered unknown tag '(\w+)'", message)
    block = re.search(r"needs to be closed is '(\w+)'", message)
    is_ending = unknown and unknown[1].startswith(("end", "el"))
    if block and (is_ending or not unknown):
        found = f", and `{{% {unknown[1]} %}}` does not belong to it" if unknown else ""
        return f"`{{% {block[1]} %}}` is not closed{found}. End it with `{{% end{block[1]} %}}`."
    if unknown and is_ending:
        start = unknown[1].removeprefix("end") if unknown[1].startswith("end") else "if"
        return f"`{{% {unknown[1]} %}}` belongs to no block. Remove it, or put `{{% {start or 'if'} ... %}}` before it."
    if unknown:
        return f"Jinja has no statement {unknown[1]!r}. To print a field, write `{{{{ {unknown[1]} }}}}`."
    return (
        f"Jinja cannot read a statement: {message}. They look like `{{% if label == 1 %}}`, "
        "`{% for item in items %}` or `{% set name = text %}`."
    )
