"""A prompt and one answer as the tokens that a model reads and predicts, in training and evaluation alike."""

import bisect
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from t0x.errors import T0xError
from t0x.prompts.flipping import instruction_text
from t0x.prompts.template import Prompt
from t0x.settings import FeatureLengths
from t0x.tasks.task import Direction, as_text
from t0x.tokens.tokenizer import Tokenizer
from t0x.tokens.vocabulary import Tokens, Vocabulary


class Pair(NamedTuple):
    context: Tokens
    continuation: Tokens
    truncated: bool


Shots = Sequence[tuple[str, str]]  # Each a question and its answer.


class _Common:
    @property
    def settings_used(self) -> dict[str, bool]:
        return {"input_eos": False, "chat_template": False, "control_tokens": False}

    def shown(self, text: str, shots: Shots = ()) -> str:
        return "\n\n".join([*(f"{question} {answer}" for question, answer in shots), text])

    def lost_characters(self, text: str) -> int:
        return 0

    def why_unusable(self, prompt: Prompt, with_choices: bool) -> str | None:
        by_tokens: dict[Tokens, str] = {}
        for choice in (prompt.choices or ()) if with_choices else ():
            if not (tokens := self.as_seen(choice)):  # type: ignore[attr-defined]
                return f"the choice {choice!r} is empty as tokens"
            if (other := by_tokens.setdefault(tokens, choice)) != choice:
                return f"the choices {other[:200]!r} and {choice[:200]!r} become the same tokens"
        return None


class T5Encoding(_Common):
    """T0's rule: cut on the right, with EOS on the target, and on the input only if asked."""

    def __init__(self, vocabulary: Vocabulary, lengths: FeatureLengths, input_eos: bool = False) -> None:
        self._vocabulary, self._lengths, self._input_eos = vocabulary, lengths, input_eos
        self._encode = functools.lru_cache(1024)(vocabulary.encode)  # Each choice asks for its input again.
        self._fit = functools.lru_cache(1024)(self._fit_anew)

    def pair(self, prompt: Prompt, answer: str, direction: Direction = "direct", shots: Shots = ()) -> Pair:
        if direction == "flipped":
            return self._flipped(prompt, answer)
        context, continuation = as_text(prompt, answer, direction)
        context = self.shown(context, shots)
        inputs, cut_input = self._fit(context, self._lengths.inputs, self._input_eos or direction == "channel")
        targets, cut_target = self._fit(continuation, self._lengths.targets, True)
        return Pair(inputs, targets, cut_input or cut_target)

    def training_pair(self, prompt: Prompt, answer: str, direction: Direction = "direct") -> Pair:
        return self.pair(prompt, answer, direction)

    def letter_pair(self, text: str, letter: str, shots: Shots = ()) -> Pair:
        """No EOS after the letter. A long text loses its start, since the options are at its end."""
        tokens = (*self._encode(self.shown(text, shots)), *[self._vocabulary.eos] * self._input_eos)
        return Pair(tokens[-self._lengths.inputs :], self._encode(letter), len(tokens) > self._lengths.inputs)

    def start(self, text: str, limit: int, shots: Shots = ()) -> tuple[Tokens, int, bool]:
        """The context from which to generate up to `limit` tokens, the limit that holds, and whether it was cut."""
        context, is_cut = self._fit(self.shown(text, shots), self._lengths.inputs, self._input_eos)
        return context, limit, is_cut

    def is_finished(self, generated: Sequence[int]) -> bool:
        return generated[-1] == self._vocabulary.eos

    def answer(self, generated: Sequence[int]) -> str:
        return self._vocabulary.decode(generated).strip()

    def answer_tokens(self, text: str, answer: str) -> Tokens:
        """The tokens that would be generated after `text`, without EOS."""
        return self._encode(answer)

    def as_seen(self, choice: str) -> Tokens:
        """What the model can tell of a choice."""
        return self._fit(choice, self._lengths.targets, True)[0][:-1]

    def unknown_tokens(self, tokens: Tokens) -> int:
        return tokens.count(self._vocabulary.unknown)

    def fits(self, text: str, answers: Sequence[str], direction: Direction = "direct", shots: Shots = ()) -> bool:
        text = self.shown(text, shots)
        if direction == "channel":
            return len(self._encode(text)) < self._lengths.targets
        return len(self._encode(text)) + self._input_eos <= self._lengths.inputs

    def _fit_anew(self, text: str, length: int, eos: bool) -> tuple[Tokens, bool]:
        tokens = self._encode(text)
        kept = tokens[: length - eos]
        return (*kept, self._vocabulary.eos) if eos else kept, len(kept) < len(tokens)

    def _flipped(self, prompt: Prompt, answer: str) -> Pair:
        """The instance is shortened to leave room for the longest label, so that every choice sees the same one."""
        labels = {label: self._encode(f"output: {label}") for label in (answer, *(prompt.choices or ()))}
        head, instance = self._encode("input:"), self._encode(prompt.input)
        room = self._lengths.inputs - len(head) - max(map(len, labels.values())) - 1
        kept = _shorten(instance, room, first_sentinel=self._vocabulary.pieces)
        targets, cut_target = self._fit(instruction_text(prompt.spans), self._lengths.targets, True)
        return Pair((*head, *kept, *labels[answer], self._vocabulary.eos), targets, cut_target or kept != instance)


def _shorten(tokens: Tokens, room: int, first_sentinel: int) -> Tokens:
    """Keeps every sentinel, and takes tokens from the ends of the longest stretches between them."""
    if len(tokens) <= room:
        return tokens
    places: list[int] = []  # How far into its stretch each token is; 0 for a sentinel.
    for token in tokens:
        places.append(0 if token >= first_sentinel else 1 + (places[-1] if places else 0))
    if places.count(0) > room:
        raise T0xError("its sentinels and its longest label alone are longer than TASK_FEATURE_LENGTHS['inputs']")
    return tuple(tokens[index] for index in sorted(sorted(range(len(tokens)), key=places.__getitem__)[:room]))


class CausalEncoding(_Common):
    """lm-eval's rule: a space before the answer, no EOS in scoring, and a long input loses its start."""

    def __init__(self, tokenizer: Tokenizer, lengths: FeatureLengths, max_positions: int) -> None:
        self._tokenizer, self._lengths, self._max_positions = tokenizer, lengths, max_positions
        self._encode = functools.lru_cache(256)(tokenizer.encode)

    def pair(
        self, prompt: Prompt, answer: str, direction: Direction = "direct", shots: Shots = (), *, eos: bool = False
    ) -> Pair:
        if direction == "flipped":
            raise T0xError("flipping needs T5's sentinels, which a decoder-only model lacks; try channel")
        context, continuation = as_text(prompt, answer, direction)
        # In the channel direction every choice must be scored on the same text, however long its own label is.
        reserved = max(len(self._encode(c)) for c in (answer, *(prompt.choices or ()))) if direction == "channel" else 1
        return self._pair(self.shown(context, shots), continuation, eos, min(reserved, self._max_positions // 2))

    def training_pair(self, prompt: Prompt, answer: str, direction: Direction = "direct") -> Pair:
        """With EOS, so that the model learns to stop."""
        return self.pair(prompt, answer, direction, eos=True)

    def letter_pair(self, text: str, letter: str, shots: Shots = ()) -> Pair:
        return self._pair(self.shown(text, shots), letter)

    def start(self, text: str, limit: int, shots: Shots = ()) -> tuple[Tokens, int, bool]:
        limit, tokens = min(limit, self._max_positions // 2), self._encode(self.shown(text, shots).rstrip())
        context = self._keep_end(tokens, min(self._lengths.inputs, self._max_positions + 1 - limit))
        return context, limit, context != tokens

    def is_finished(self, generated: Sequence[int]) -> bool:
        """A base model never ends its text, so its answer is its first line."""
        decode = self._tokenizer.decode
        return generated[-1] == self._tokenizer.eos or (
            "\n" in decode(generated[-1:]) and "\n" in decode(generated).lstrip()
        )

    def answer(self, generated: Sequence[int]) -> str:
        return self._tokenizer.decode(generated).lstrip().partition("\n")[0].strip()

    def answer_tokens(self, text: str, answer: str) -> Tokens:
        # Encoded together and split at the context's length, because tokens can merge across the boundary.
        return self._encode(f"{text} {answer}")[len(self._encode(text.rstrip())) :]

    def as_seen(self, choice: str) -> Tokens:
        return self._encode(f" {choice}")[: self._lengths.targets]

    def unknown_tokens(self, tokens: Tokens) -> int:
        return 0  # These vocabularies fall back on bytes.

    def fits(self, text: str, answers: Sequence[str], direction: Direction = "direct", shots: Shots = ()) -> bool:
        text = self.shown(text, shots)
        if direction == "channel":
            return not any(self._pair(answer, text).truncated for answer in answers)
        pairs = (self._pair(text, answer) for answer in answers)
        return all(len(pair.context) == len(self._encode(text)) for pair in pairs)

    def _pair(self, context: str, continuation: str, eos: bool = False, reserved: int = 1) -> Pair:
        inputs, targets = self._encode(context.rstrip()), self.answer_tokens(context, continuation)
        kept_targets = targets[: min(self._lengths.targets, self._max_positions + 1 - reserved) - eos]
        ending = (*kept_targets, *[self._tokenizer.eos] * eos)
        room = min(self._lengths.inputs, self._max_positions + 1 - len(ending))
        return Pair(self._keep_end(inputs, room), ending, len(inputs) > room or kept_targets != targets)

    def _keep_end(self, tokens: Tokens, room: int) -> Tokens:
        start = self._tokenizer.start[: room - 1]
        return start + tokens[len(start) - room :] if len(tokens) > room else tokens


Encoding = T5Encoding | CausalEncoding


def shortened(prompt: Prompt, encoding: Encoding, direction: Direction, frame: Callable[[str], str] = str) -> Prompt:
    """A user's prompt with its longest fields cut until it fits, inside `frame`. The instruction stays whole."""
    cut_to, answers = prompt.cut_to, prompt.choices or [prompt.target]

    def is_too_long(text: str | None) -> bool:
        return bool(text) and not encoding.fits(frame(str(text)), answers, direction)

    if cut_to is None or direction == "flipped" or not is_too_long(prompt.input):  # Flipping shortens by itself.
        return prompt
    too_many = 64  # Doubled and then halved, so that the cost follows the room and not the field.
    while too_many < len(prompt.input) and not is_too_long(cut_to(too_many)):
        too_many *= 2
    characters = bisect.bisect_left(range(too_many), True, key=lambda count: is_too_long(cut_to(count))) - 1
    if characters < 1 or not (text := cut_to(characters)):
        raise T0xError("it is longer than TASK_FEATURE_LENGTHS allows, however short its fields are cut")
    return dataclasses.replace(prompt, input=text, cut_a_field=True)
