"""Conversations: their turns as files hold them, their text for a model with no chat template, and their windows."""

import bisect
import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from t0x.prompts.template import Prompt, RenderError
from t0x.prompts.text import Text, Turns, conversation

# With ShareGPT's names for them.
_ROLES = {"system": "system", "user": "user", "assistant": "assistant", "human": "user", "gpt": "assistant"}
_ROLES |= {"developer": "system", "model": "assistant", "tool": "tool", "ipython": "ipython"}
# A chat template would write these into the text, so a conversation without them would be another.
_NOT_READ = ("tool_calls", "function_call", "reasoning_content", "thinking")

_PLAIN_CHAT_TEMPLATE = """\
{%- set is_answered = messages[-1].role == 'assistant' and not add_generation_prompt %}
{%- set asked = messages[:-1] if is_answered else messages %}
{%- if asked[-1].role == 'user' and not asked[:-1] | rejectattr('role', 'eq', 'system') | list %}
{{- asked | map(attribute='content') | map('trim') | select | join('\\n\\n') }}
{%- else %}
{%- for turn in asked %}{{ turn.role | capitalize }}: {{ turn.content | trim }}{{ '\\n' }}{% endfor %}Assistant:
{%- endif %}
{%- if is_answered %} {{ messages[-1].content | trim }}{{ end }}{% endif %}"""


@dataclass(frozen=True)
class Conversation(Prompt):
    """A prompt whose target is the last of several answers that training learns."""

    turns: Turns = ()  # All of them, as they were written.
    learnt: frozenset[int] = frozenset()  # The places of those answers.

    def answers(self, fits: Callable[[Text, str], bool]) -> Iterator[tuple[Text, str]]:
        """Each after its question, which has as many of the earlier exchanges as `fits` allows with that answer."""
        window: list[tuple[str, str]] = []
        for place, turn in enumerate(self.turns):
            if place in self.learnt:
                window = list(latest(tuple(window), functools.partial(_fits_with, fits, turn[1])))
                yield as_question(tuple(window)), turn[1]
            window.append(turn)


def _fits_with(fits: Callable[[Text, str], bool], answer: str, turns: Turns) -> bool:
    return fits(as_question(turns), answer.strip())


def read_turns(messages: Sequence[Any], system: str = "") -> tuple[Turns, list[int]]:
    """The turns, and the places of the answers to learn: those that follow something, and have no `weight` of 0."""
    if system:
        messages = [{"role": "system", "content": system}, *messages]
    turns = tuple(map(_turn, messages))
    answers = (place for place, (role, _) in enumerate(turns) if place and role == "assistant")
    return turns, [place for place in answers if _is_learnt(messages[place])]


def _turn(message: Any) -> tuple[str, str]:
    if not isinstance(message, Mapping):
        message = {"content": message}
    role = message.get("role") or message.get("from")
    content = message.get("value") if message.get("content") is None else message["content"]
    for name in filter(message.get, _NOT_READ):
        raise RenderError(f"one of its messages has `{name}`, which t0x does not read. Write that into its `content`")
    if isinstance(content, list) and all(isinstance(part, Mapping) and part.get("type") == "text" for part in content):
        content = "".join(str(part.get("text") or "") for part in content)
    if not isinstance(role, str) or not isinstance(content, str | int | float):
        raise RenderError(f"each of its messages must have a `role` and text for `content`, unlike {str(message)[:80]}")
    if (name := role.strip().lower()) not in _ROLES:  # It might be an assistant's, and would not be learnt.
        raise RenderError(f"one of its messages has the role {role!r}, and not system, user, assistant or tool")
    return _ROLES[name], str(content)


def _is_learnt(message: Mapping[str, Any]) -> bool:
    if (weight := message.get("weight")) not in (None, 0, 1):
        raise RenderError(f"a message's `weight` must be 0 or 1, not {weight!r}")
    return bool(weight != 0)


def as_question(turns: Turns) -> Text:
    """The turns before an answer. In plain text, one question needs no speakers' names."""
    if turns[-1][0] == "user" and all(role == "system" for role, _ in turns[:-1]):
        plain = "\n\n".join(filter(None, (content.strip() for _, content in turns)))
    else:
        plain = "\n".join([*(f"{role.capitalize()}: {content.strip()}" for role, content in turns), "Assistant:"])
    text = conversation(plain, turns)
    text.fields = {"messages": [content for _, content in turns]}
    text.with_last_turn = lambda content: as_question((*turns[:-1], (turns[-1][0], content)))
    return text


def plain_chat_template(start: str, end: str) -> str:
    """The plain text of `as_question`, for other tools, with the texts of any BOS and of EOS."""
    start, end = (json.dumps(text, ensure_ascii=False) for text in (start, end))
    return f"{{{{ {start} }}}}{{%- set end = {end} %}}\n{_PLAIN_CHAT_TEMPLATE}"


def is_plain_chat_template(source: str | None) -> bool:
    return (source or "").endswith(_PLAIN_CHAT_TEMPLATE)


def latest(turns: Turns, fits: Callable[[Turns], bool]) -> Turns:
    """The opening system turns, and as many of the last exchanges as fit, but at least one."""
    first = next((place for place, (role, _) in enumerate(turns) if role != "system"), len(turns))
    later = range(first + 1, len(turns))
    starts = [first, *(place for place in later if turns[place][0] == "user" and turns[place - 1][0] != "user")]

    def without(exchanges: int) -> Turns:
        return turns[:first] + turns[starts[exchanges] :]

    # Few are dropped at a time as a conversation goes on, so the search starts there.
    low, high = 0, 0
    while high < len(starts) - 1 and not fits(without(high)):
        low, high = high + 1, min(2 * high + 1, len(starts) - 1)
    return without(bisect.bisect_left(range(high), True, low, key=lambda exchanges: fits(without(exchanges))))
