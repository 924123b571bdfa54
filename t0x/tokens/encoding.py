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
from t0x.prompts.flipping import INPUT_CUE, instruction_text, label_text
from t0x.prompts.template import Prompt
from t0x.prompts.text import Turns, escaped, strings_in, unescaped
from t0x.settings import FeatureLengths, Settings
from t0x.tasks.conversations import as_question, latest
from t0x.tasks.task import Direction, as_text
from t0x.tokens.stopping import Stopping
from t0x.tokens.tokenizer import AnyVocabulary, Tokenizer
from t0x.tokens.vocabulary import Tokens, Vocabulary, t5_vocabulary_file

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


class T5Encoding(Encoding):
    """T0's rule: cut on the right, with EOS on the target, and on the input if the model was trained with one."""

    def __init__(
        self,
        vocabulary: AnyVocabulary,
        lengths: FeatureLengths,
        input_eos: bool = False,
        control_tokens: bool = False,
        stop_tokens: Collection[int] = (),
    ) -> None:
        super().__init__(vocabulary, lengths, control_tokens, stop_tokens)
        self._input_eos = self.settings_used["input_eos"] = input_eos
        self._fit = functools.lru_cache(1024)(self._fit_anew)
        self._label = functools.lru_cache(1024)(lambda label: vocabulary.encode_bare(label_text(label)))

    def pair(self, prompt: Prompt, answer: str, direction: Direction = "direct", shots: Shots = ()) -> Pair:
        if direction == "flipped":
            return self._flipped(prompt, answer)
        context, continuation = as_text(prompt, answer, direction)  # Directly: the prompt's input, and the answer.
        eos = self._input_eos or direction == "channel"
        inputs, cut_input = self._fit(self._joined(context, shots), self._lengths.inputs, eos)
        targets, cut_target = self._target(self._escaped(continuation))
        return Pair(inputs, targets, cut_input or cut_target)

    def letter_pair(self, text: str, letter: str, shots: Shots = ()) -> Pair:
        tokens = (*self._encode(self._joined(text, shots)), *[self._vocabulary.eos] * self._input_eos)
        return Pair(tokens[-self._lengths.inputs :], self._bare(letter), len(tokens) > self._lengths.inputs)

    def start(self, text: str, limit: int, shots: Shots = ()) -> tuple[Tokens, int, bool]:
        context, is_cut = self._fit(self._joined(text, shots), self._lengths.inputs, self._input_eos)
        return context, limit, is_cut

    def fits(self, text: str, answers: Sequence[str], direction: Direction = "direct", shots: Shots = ()) -> bool:
        count = len(self._encode(self._joined(text, shots)))
        return (
            count < self._lengths.targets if direction == "channel" else count + self._input_eos <= self._lengths.inputs
        )

    def answer_tokens(self, text: str, answer: str) -> Tokens:
        return self._encode(self._escaped(answer))

    def as_seen(self, choice: str) -> Tokens:
        return self._fit(self._escaped(choice), self._lengths.targets, True)[0][len(self._vocabulary.start) : -1]

    def _bare(self, text: str) -> Tokens:
        return self._encode(self._escaped(text))[len(self._vocabulary.start) :]

    def _target(self, text: str) -> tuple[Tokens, bool]:
        return self._fit(text, self._lengths.targets, True)

    def _fit_anew(self, text: str, length: int, eos: bool) -> tuple[Tokens, bool]:
        tokens = self._encode(text)
        kept = tokens[: length - eos]
        return (*kept, self._vocabulary.eos) if eos else kept, len(kept) < len(tokens)

    def _flipped(self, prompt: Prompt, answer: str) -> Pair:
        """The instance is shortened to leave room for the longest label, so that every choice sees the same one."""
        if not self._vocabulary.sentinels:
            raise T0xError("flipping needs T5's sentinels, which this model's vocabulary lacks; try channel")
        labels = {label: self._label(self._escaped(label)) for label in (answer, *(prompt.choices or ()))}
        head, instance = self._encode(INPUT_CUE), self._bare(prompt.input)
        room = self._lengths.inputs - len(head) - max(map(len, labels.values())) - 1
        kept = instance if len(instance) <= room else _shorten(instance, room, set(self._vocabulary.sentinels.values()))
        targets, cut_target = self._target(instruction_text(prompt.spans))
        return Pair((*head, *kept, *labels[answer], self._vocabulary.eos), targets, cut_target or kept != instance)


def _shorten(tokens: Tokens, room: int, sentinels: Collection[int]) -> Tokens:
    """Keeps every sentinel, and takes tokens from the ends of the longest stretches between them."""
    places: list[int] = []  # How far into its stretch each token is; 0 for a sentinel.
    for token in tokens:
        places.append(0 if token in sentinels else 1 + (places[-1] if places else 0))
    if places.count(0) > room:
        raise T0xError("its sentinels and its longest label alone are longer than TASK_FEATURE_LENGTHS['inputs']")
    return tuple(tokens[index] for index in sorted(sorted(range(len(tokens)), key=places.__getitem__)[:room]))


def stock_t5_encoding(settings: Settings) -> Encoding:
    """For use with no model: T5's vocabulary, or the SentencePiece model that the settings name."""
    if settings.chat_template:
        raise T0xError("CHAT_TEMPLATE is True, but no model is named that has one.")
    vocabulary = Vocabulary.from_file(settings.vocabulary or t5_vocabulary_file())
    return T5Encoding(
        vocabulary, settings.task_feature_lengths, settings.input_eos is not False, settings.control_tokens
    )


class Context(NamedTuple):
    """What a decoder-only model reads before its answer."""

    text: str  # Escaped.
    is_chat: bool = False  # Whether it ends in the assistant's turn.
    turns: Turns = ()  # From which a chat template made it.


class CausalEncoding(Encoding):
    """lm-eval's rule: a space before the answer, no EOS in scoring, and a long input loses its start."""

    _vocabulary: Tokenizer

    def __init__(
        self,
        tokenizer: Tokenizer,
        lengths: FeatureLengths,
        max_positions: int,
        control_tokens: bool = False,
        stop_tokens: Collection[int] = (),
        ends_answers: bool = False,
        as_format_1: bool = False,
    ) -> None:
        super().__init__(tokenizer, lengths, control_tokens, stop_tokens)
        self._max_positions, self._ends_answers = max_positions, ends_answers
        self.shared_targets, self._ends_cut_answers = lengths.targets, as_format_1
        if as_format_1:  # Its texts could have two BOS.
            self._encode = functools.lru_cache(1024)(lambda text: tokenizer.start + tokenizer.encode_bare(text))

    def pair(self, prompt: Prompt, answer: str, direction: Direction = "direct", shots: Shots = ()) -> Pair:
        return self._directed(prompt, answer, direction, shots, ends=False)

    def training_pair(self, prompt: Prompt, answer: str, direction: Direction = "direct") -> Pair:
        return self._directed(prompt, answer, direction, (), ends=True)

    def letter_pair(self, text: str, letter: str, shots: Shots = ()) -> Pair:
        return self._pair(self._context(text, shots), letter)

    def start(self, text: str, limit: int, shots: Shots = ()) -> tuple[Tokens, int, bool]:
        limit, context = min(limit, self._max_positions // 2), self._context(text, shots)
        tokens, room = self._inputs(context, is_scored=False), self._room(limit)
        return (self._cut(context, tokens, room) if len(tokens) > room else tokens), limit, len(tokens) > room

    def fits(self, text: str, answers: Sequence[str], direction: Direction = "direct", shots: Shots = ()) -> bool:
        def is_whole(context: Context, answer: str) -> bool:
            targets, is_cut = self._kept_targets(context, answer, (), 1)
            return len(self._inputs(context)) <= self._room(len(targets)) and not (is_cut and direction == "channel")

        if direction == "channel":
            return all(is_whole(self._context(answer, shots), text) for answer in answers)
        context = self._context(text, shots)
        return all(is_whole(context, answer) for answer in answers)

    def answer_tokens(self, text: str, answer: str) -> Tokens:
        return self._targets(self._context(text, ()), self._escaped(answer))

    def as_seen(self, choice: str) -> Tokens:
        return self._encode(f" {self._escaped(choice)}")[: self._lengths.targets]

    def shown(self, text: str, shots: Shots = ()) -> str:
        return unescaped(self._context(text, shots).text)

    def is_finished(self, generated: Sequence[int]) -> bool:
        """A base model never ends its text, so its answer is its first line."""
        decode = self._vocabulary.decode
        return super().is_finished(generated) or (
            not self._ends_answers and "\n" in decode(generated[-1:]) and "\n" in decode(generated).lstrip()
        )

    def answer(self, generated: Sequence[int]) -> str:
        text = super().answer(generated)
        return text if self._ends_answers else text.partition("\n")[0].strip()

    def _directed(self, prompt: Prompt, answer: str, direction: Direction, shots: Shots, ends: bool) -> Pair:
        if direction == "flipped":
            raise T0xError("flipping needs T5's sentinels, which a decoder-only model lacks; try channel")
        given, predicted = as_text(prompt, answer, direction)
        # In the channel direction every choice must be scored on the same text, however long its own label is.
        labels = (answer, *(prompt.choices or ())) if direction == "channel" else ()
        reserved = max((len(self._inputs(self._context(label, ()))) for label in labels), default=1)
        return self._pair(self._context(given, shots), predicted, ends, min(reserved, self._max_positions // 2))

    def _pair(self, context: Context, answer: str, ends: bool = False, reserved: int = 1) -> Pair:
        inputs = self._inputs(context)
        targets, is_cut = self._kept_targets(context, answer, self._ending(context) if ends else (), reserved)
        room = self._room(len(targets))
        return (
            Pair(self._cut(context, inputs, room), targets, True)
            if len(inputs) > room
            else Pair(inputs, targets, is_cut)
        )

    def _kept_targets(self, context: Context, answer: str, ending: Tokens, reserved: int) -> tuple[Tokens, bool]:
        targets = self._targets(context, self._escaped(answer))
        kept = targets[: max(0, min(self._lengths.targets, self._max_positions + 1 - reserved) - len(ending))]
        if len(kept) < len(targets) and ending and not self._ends_cut_answers:  # It would teach to stop mid-sentence.
            return targets[: len(kept) + len(ending)], True
        return kept + ending, len(kept) < len(targets)

    def _room(self, target_tokens: int) -> int:
        return min(self._lengths.inputs, self._max_positions + 1 - target_tokens)

    # A chat model differs in the five methods that follow.

    def _context(self, text: str, shots: Shots) -> Context:
        return Context(self._joined(text, shots))

    def _inputs(self, context: Context, is_scored: bool = True) -> Tokens:
        return self._encode(context.text.rstrip())

    def _targets(self, context: Context, answer: str) -> Tokens:
        # Encoded together and split at the context's length, because tokens can merge across the boundary.
        return self._encode(f"{context.text} {answer}")[len(self._inputs(context)) :]

    def _ending(self, context: Context) -> Tokens:
        return (self._vocabulary.eos,)

    def _cut(self, context: Context, tokens: Tokens, room: int) -> Tokens:
        start = self._vocabulary.start[: room - 1]
        return start + tokens[len(start) - room :]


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
