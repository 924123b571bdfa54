"""Asking a decoder-only model through its chat template."""

import functools
import itertools
from typing import Any

from t0x.errors import T0xError
from t0x.prompts.letters import split_off_options
from t0x.prompts.template import Prompt
from t0x.prompts.text import ESCAPE, Controls, Text, Turns, escaped, unescaped
from t0x.tasks.conversations import latest
from t0x.tasks.task import Direction
from t0x.tokens.causal_encoding import CausalEncoding, Context
from t0x.tokens.chat import PLACEHOLDER, ChatTemplate
from t0x.tokens.encoding import Pair, Shots
from t0x.tokens.vocabulary import Tokens

_THINK = "<think>"


class ChatEncoding(CausalEncoding):
    """The prompt is a user's turn, shots are earlier turns, and the answer opens the assistant's turn.

    A prompt whose own template writes the chat markers is taken as it stands. Without `wraps`, any other is plain text.
    """

    def __init__(self, template: ChatTemplate, wraps: bool, *arguments: Any, ends_with_eos: bool = False) -> None:
        super().__init__(*arguments)
        self._ends_with_eos = ends_with_eos
        self._template, self._wraps, self._arguments = template, wraps, arguments
        self._render = functools.lru_cache(64)(template.render)
        self._bare = functools.lru_cache(1024)(self._vocabulary.encode_bare)
        self.settings_used["chat_template"] = wraps
        self._ends_answers |= wraps
        try:
            self._opening, self._end_of_turn = template.after_question, self._find_end_of_turn()
            self._before_answer = template.before_answer
        except T0xError as error:
            if wraps:
                raise T0xError(f"{str(error).rstrip('.')}. CHAT_TEMPLATE = False asks in plain text.") from error
            self._opening, self._before_answer, self._end_of_turn = "", "", (self._vocabulary.eos,)
        self._cue = self._opening.strip()
        self._cues = Controls([self._cue] if self._cue else [])
        self.stop_tokens |= {self._end_of_turn[-1]}

    def as_seen(self, choice: str) -> Tokens:
        return self.answer_tokens("?", choice)[: self._lengths.targets]

    def training_pair(self, prompt: Prompt, answer: str, direction: Direction = "direct") -> Pair:
        encoding, answer = self._for_reasoning(answer) if direction == "direct" else (self, answer)
        return encoding._directed(prompt, answer, direction, (), ends=True)

    def turn_pair(self, question: str, answer: str) -> Pair:
        encoding, answer = self._for_reasoning(answer)
        if not (context := encoding._context(question, ())).turns:
            return super().turn_pair(question, answer)
        return encoding._pair(context, encoding._as_written(context, answer), ends=True)

    def _for_reasoning(self, answer: str) -> tuple["ChatEncoding", str]:
        """An answer that opens with reasoning needs a prompt that has not closed it, as Qwen 3's has by default."""
        if not (self._wraps and answer.lstrip().startswith(_THINK) and _THINK in self._opening):
            return self, answer
        if self._escaped(_THINK) != _THINK:
            raise T0xError(f"its answer starts with {_THINK}, which is a token only with CONTROL_TOKENS = True")
        is_opened = self._thinking._opening.rstrip().endswith(_THINK)  # As DeepSeek-R1's prompt does.
        return self._thinking, answer.lstrip().removeprefix(_THINK).lstrip() if is_opened else answer

    @functools.cached_property
    def _thinking(self) -> "ChatEncoding":
        template = self._template.with_variables(enable_thinking=True)
        return ChatEncoding(template, True, *self._arguments, ends_with_eos=self._ends_with_eos)

    def _as_written(self, context: Context, answer: str) -> str:
        """A conversation's answer as the template writes it, which may trim it or put something before it."""
        whole = self._render((*context.turns, ("assistant", self._escaped(answer))), False)
        if not (whole.startswith(context.text) and whole.endswith(self._template.after_answer)):
            return answer.strip()
        written = whole[len(context.text) :].removesuffix(self._template.after_answer).removeprefix(self._before_answer)
        text = Text(unescaped(written))
        text.escape = lambda _: written
        return text

    def _find_end_of_turn(self) -> Tokens:
        """Up to the first control token after an answer, which is as far as a model generates."""
        tokens = self._after(".", self._template.after_answer)
        count = next((count for count, token in enumerate(tokens, 1) if self._vocabulary.is_control(token)), 0)
        return tokens[:count] or (self._vocabulary.eos,)

    def _context(self, text: str, shots: Shots) -> Context:
        if self._is_pasted(text):
            closing = self._template.after_answer
            earlier = (self._mended(question) + self._escaped(answer) + closing for question, answer in shots)
            return Context("".join([*earlier, self._mended(text)]), True)
        if not self._wraps:
            return super()._context(text, shots)
        turns = [turn for question, answer in shots for turn in (*_turns(question), ("assistant", answer))]
        turns += _turns(text)
        system = [turn for turn in _turns(text)[:1] if turn[0] == "system"] if shots else []
        turns = system + [turn for turn in turns if not (shots and turn[0] == "system")]
        return self._of_turns(tuple((role, self._escaped(content)) for role, content in turns))

    def _of_turns(self, turns: Turns) -> Context:
        return Context(self._render(turns), True, turns)

    def _is_pasted(self, text: str) -> bool:
        if not self._cue or self._cue not in text:
            return False
        return self._control_tokens or any(self._cues.unescaped(escaped(text, self._cues)))

    def _mended(self, text: str) -> str:
        """Gives back the last newline, which rendering strips, and moves lettered options into the user's turn."""
        text = self._escaped(text)
        at = max((match.start() for match in self._cues.unescaped(text)), default=len(text))
        question, (answer_start, options) = text[:at], split_off_options(text[at + len(self._cue) :])
        if options:
            question = question.rstrip() + options + question[len(question.rstrip()) :]
        return question + self._cue + (answer_start or self._opening.partition(self._cue)[2])

    def _inputs(self, context: Context, is_scored: bool = True) -> Tokens:
        if not context.is_chat:
            return super()._inputs(context)
        text = context.text.rstrip(" ") if is_scored else context.text  # A last space is part of the answer's token.
        return self._bare(text) if context.turns else self._encode(text)  # A chat template writes its own BOS.

    def _targets(self, context: Context, answer: str) -> Tokens:
        if not context.is_chat or (not context.text.endswith(self._opening.lstrip()) and not context.turns):
            return super()._targets(context, answer)  # Plain text, or an answer that the prompt has begun.
        opening = self._opening.rstrip(" ")
        return self._after(opening, self._opening[len(opening) :] + self._before_answer + answer)

    def _after(self, before: str, text: str) -> Tokens:
        """A text's tokens where it follows another, since a tokenizer may put a space at the start of a text."""
        start, whole = self._bare(before), self._bare(before + text)
        return whole[len(start) :] if whole[: len(start)] == start else self._bare(text)

    def _ending(self, context: Context) -> Tokens:
        return self._end_of_turn if context.is_chat and not self._ends_with_eos else super()._ending(context)

    def _cut(self, context: Context, tokens: Tokens, room: int) -> Tokens:
        """Drops the earliest exchanges, and then the start of the question. The template's own tokens stay."""
        if not context.is_chat:
            return super()._cut(context, tokens, room)
        if context.turns:
            context = self._of_turns(latest(context.turns, lambda own: len(self._inputs(self._of_turns(own))) <= room))
            tokens = self._inputs(context)
        if len(tokens) <= room:
            return tokens
        before = self._inputs(context._replace(text=self._before_question(context)))
        head = [
            token for token, _ in itertools.takewhile(lambda two: two[0] == two[1], zip(before, tokens, strict=False))
        ]
        if (own := len(head) + len(self._bare(self._opening))) >= room:
            raise T0xError(
                f"the chat template's own {own} tokens leave no room for the prompt within {room}; raise "
                "TASK_FEATURE_LENGTHS['inputs']"
            )
        return (*head, *tokens[len(head) - room :])

    def _before_question(self, context: Context) -> str:
        if context.turns:
            return self._render((*context.turns[:-1], (context.turns[-1][0], PLACEHOLDER))).partition(PLACEHOLDER)[0]
        text = context.text.rpartition(self._cue)[0].removesuffix(ESCAPE)
        after_marker = max((match.end() for match in self._vocabulary.controls.unescaped(text)), default=0)
        role, newline, _ = text[after_marker : after_marker + 16].partition("\n")
        return text[:after_marker] + (role + newline if newline else "")


def _turns(text: str) -> Turns:
    return getattr(text, "turns", ()) or (("user", text),)
