"""A prompt and one answer as the tokens that a model reads and predicts, in training and evaluation alike.

Public methods take text as templates render it. Private ones take it escaped (see `t0x.prompts.text`).
"""

import abc
import bisect
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from t0x.errors import T0xError
from t0x.prompts.template import Prompt
from t0x.prompts.text import escaped, strings_in, unescaped
from t0x.settings import FeatureLengths
from t0x.tasks.conversations import as_question, latest
from t0x.tasks.task import Direction
from t0x.tokens.stopping import Stopping
from t0x.tokens.tokenizer import AnyVocabulary
from t0x.tokens.vocabulary import Tokens

Shots = Sequence[tuple[str, str]]  # Each a question and its answer.

_FEW_CHARACTERS = 3  # A field or an answer may lose so many, such as a currency sign, if the rest of the row is read.


class Pair(NamedTuple):
    context: Tokens
    continuation: Tokens
    truncated: bool


class Encoding(abc.ABC):
    """Turns prompts into tokens, and generated tokens into answers, as one model expects."""

    shared_targets = 0  # How many tokens of a conversation's answers one sequence can learn. An encoder reads anew.

    def __init__(
        self, vocabulary: AnyVocabulary, lengths: FeatureLengths, control_tokens: bool, stop_tokens: Collection[int]
    ) -> None:
        self._vocabulary, self._lengths, self._control_tokens = vocabulary, lengths, control_tokens
        self._encode = functools.lru_cache(1024)(vocabulary.encode)  # Each choice asks for its input again.
        self.stop_tokens = frozenset({vocabulary.eos, *stop_tokens})
        self._stoppings: dict[tuple[str, ...], Stopping] = {}
        # What the settings came to, once the model's conventions had filled them in.
        self.settings_used = {"input_eos": False, "chat_template": False, "control_tokens": control_tokens}

    @abc.abstractmethod
    def pair(self, prompt: Prompt, answer: str, direction: Direction = "direct", shots: Shots = ()) -> Pair:
        """The tokens with which to score an answer."""

    def training_pair(self, prompt: Prompt, answer: str, direction: Direction = "direct") -> Pair:
        """The tokens with which to learn an answer, and to stop after it."""
        return self.pair(prompt, answer, direction)

    def turn_pair(self, question: str, answer: str) -> Pair:
        """`training_pair` for an answer in a conversation, as it was written there."""
        return self.training_pair(Prompt(question, answer), answer.strip())

    @abc.abstractmethod
    def letter_pair(self, text: str, letter: str, shots: Shots = ()) -> Pair:
        """No EOS after the letter. A long text loses its start, since the options are at its end."""

    @abc.abstractmethod
    def start(self, text: str, limit: int, shots: Shots = ()) -> tuple[Tokens, int, bool]:
        """The context from which to generate up to `limit` tokens, the limit that holds, and whether it was cut."""

    @abc.abstractmethod
    def fits(self, text: str, answers: Sequence[str], direction: Direction = "direct", shots: Shots = ()) -> bool:
        """Whether the text stays whole, with each of the answers."""

    @abc.abstractmethod
    def answer_tokens(self, text: str, answer: str) -> Tokens:
        """The tokens that would be generated after `text`, without EOS."""

    @abc.abstractmethod
    def as_seen(self, choice: str) -> Tokens:
        """What the model can tell of a choice."""

    def shown(self, text: str, shots: Shots = ()) -> str:
        """The text as the model gets it, before any cut."""
        return unescaped(self._joined(text, shots))

    def is_finished(self, generated: Sequence[int]) -> bool:
        return generated[-1] in self.stop_tokens

    def answer(self, generated: Sequence[int]) -> str:
        return self._vocabulary.decode([token for token in generated if token not in self.stop_tokens]).strip()

    def stopping(self, strings: tuple[str, ...] | None) -> "Encoding | Stopping":
        """What has `is_finished` and `answer` for these stop strings. With None, the model's conventions hold."""
        if strings is not None and strings not in self._stoppings:
            stopping = Stopping.of(self._vocabulary, self.stop_tokens, strings)
            stopping.require_writable(lambda text: self._vocabulary.encode_bare(text, False))
            self._stoppings[strings] = stopping
        return self if strings is None else self._stoppings[strings]

    def lost_characters(self, text: str) -> int:
        """How many of the text's characters the vocabulary has no token for."""
        unknown = self._vocabulary.unknown
        has_any = unknown is not None and unknown in self._encode(self._escaped(text))
        return len(self._vocabulary.unknown_text(text)) if has_any else 0

    def why_unusable(self, prompt: Prompt, with_choices: bool) -> str | None:
        """What, as tokens, keeps the model from reading the prompt or from telling its choices apart."""
        if self._encode(self._escaped(prompt.input)) == self._vocabulary.start:
            return f"its input {prompt.input[:200]!r} has no tokens"
        by_tokens: dict[Tokens, str] = {}
        for choice in (prompt.choices or ()) if with_choices else ():
            if not (tokens := self.as_seen(choice)):
                return f"the choice {choice!r} is empty as tokens"
            if (other := by_tokens.setdefault(tokens, choice)) != choice:
                return f"the choices {other[:200]!r} and {choice[:200]!r} become the same tokens"
        for what, text, allowed in self._texts_to_read(prompt):
            lost = self.lost_characters(text)
            if lost > allowed and lost > (count := len("".join(text.split()))) / 2:
                lacked = f"{min(lost, count)} of the {count} characters in {text[:40]!r}"
                return f"the model cannot read most of {what}: its vocabulary lacks {lacked}"
        return None

    def _texts_to_read(self, prompt: Prompt) -> Iterator[tuple[str, str, int]]:
        """What each is, the text, and how many characters it may lose however short it is."""
        fields = getattr(prompt.input, "fields", None)
        if self.lost_characters(prompt.input):
            every = ((name, text) for name, value in (fields or {}).items() for text in strings_in(value))
            printed = [(name, text) for name, text in every if text.strip() in prompt.input]
            yield from ((f"its field {name!r}", text, _FEW_CHARACTERS) for name, text in printed)
            yield "its text", " ".join(text for _, text in printed), 0
            yield "its input", prompt.input, 0
        if fields is not None:
            yield "its target", prompt.target, _FEW_CHARACTERS

    def _escaped(self, text: str) -> str:
        return text if self._control_tokens else escaped(text, self._vocabulary.controls)

    def _joined(self, text: str, shots: Shots) -> str:
        answered = (f"{self._escaped(question)} {self._escaped(answer)}" for question, answer in shots)
        return "\n\n".join([*answered, self._escaped(text)]) if shots else self._escaped(text)


def shortened(
    prompt: Prompt, encoding: Encoding, direction: Direction, frame: Callable[[str], str] = lambda text: text
) -> Prompt:
    """A user's prompt with its longest fields cut until it fits, inside `frame`. The instruction stays whole.

    A conversation loses its earliest exchanges instead.
    """
    cut_to, answers = prompt.cut_to, prompt.choices or [prompt.target]

    def is_too_long(text: str | None) -> bool:
        return not encoding.fits(frame(text), answers, direction) if text else False

    if turns := getattr(prompt.input, "turns", ()):
        kept = latest(turns, lambda kept: not is_too_long(as_question(kept)))
        return prompt if kept == turns else dataclasses.replace(prompt, input=as_question(kept), cut_a_field=True)
    if cut_to is None or direction == "flipped" or not is_too_long(prompt.input):  # Flipping shortens by itself.
        return prompt
    too_many = 64  # Doubled and then halved, so that the cost follows the room and not the field.
    while too_many < len(prompt.input) and not is_too_long(cut_to(too_many)):
        too_many *= 2
    characters = bisect.bisect_left(range(too_many), True, key=lambda count: is_too_long(cut_to(count))) - 1
    if characters < 1 or not (text := cut_to(characters)):
        raise T0xError("it is longer than TASK_FEATURE_LENGTHS allows, however short its fields are cut")
    return dataclasses.replace(prompt, input=text, cut_a_field=True)
