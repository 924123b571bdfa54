"""Text that knows which of its characters a template wrote, since only those may become control tokens.

What counts as a control token depends on the model, so a `Text` is asked only when it is about to be tokenized.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

Turns = tuple[tuple[str, str], ...]  # Each a role and what it said.

# Before the text of a control token, this keeps it ordinary characters. It is half of a surrogate pair, which no valid
# text holds and no tokenizer accepts, so a row cannot forge it and it cannot reach a model unnoticed.
ESCAPE = "\ud800"


class Controls:
    """The texts that a vocabulary reads as control tokens."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = texts
        self.pattern = re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or r"\Zx")
        self.first_characters = frozenset(text[0] for text in texts)

    def unescaped(self, text: str) -> Iterator[re.Match[str]]:
        return (match for match in self.pattern.finditer(text) if not text.endswith(ESCAPE, 0, match.start()))


class Text(str):
    """Equal to its characters in every way. Slices and copies of it are plain text, which makes no control token."""

    escape: Callable[[Controls], str] | None = None
    fields: Mapping[str, Any] | None = None  # The row's, if a user's template made it.
    turns: Turns = ()
    with_last_turn: "Callable[[str], Text] | None" = None  # Gives the same conversation with another last question.

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def escaped(text: str, controls: Controls) -> str:
    """With `ESCAPE` before each control token's text that a template did not write."""
    if not controls.pattern.search(text):
        return text
    if isinstance(text, Text) and text.escape:
        return text.escape(controls)
    return controls.pattern.sub(lambda match: ESCAPE + match[0], text)


def unescaped(text: str) -> str:
    return text.replace(ESCAPE, "")


def composed(compose: Callable[..., str], *parts: str) -> Text:
    """`compose(*parts)`, in which each part keeps its origin, and what `compose` adds counts as a template's.

    Of a conversation, only the last question changes.
    """
    if parts and isinstance(parts[0], Text) and parts[0].with_last_turn:
        return parts[0].with_last_turn(composed(compose, parts[0].turns[-1][1], *parts[1:]))
    text = Text(compose(*parts))
    text.escape = lambda controls: compose(*(escaped(part, controls) for part in parts))
    return text


def conversation(plain: str, turns: Turns) -> Text:
    """An input that is `turns` to a model with a chat template, and `plain` to any other."""
    text = composed(str, plain)
    text.turns, text.fields = turns, getattr(plain, "fields", None)
    return text


def strings_in(value: Any) -> Iterator[str]:
    """However deeply they are nested."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)
