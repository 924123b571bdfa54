"""Prompts and answers as one sequence, for a decoder-only model."""

import functools
from collections.abc import Collection, Sequence
from typing import NamedTuple

from t0x.errors import T0xError
from t0x.prompts.template import Prompt
from t0x.prompts.text import Turns, unescaped
from t0x.settings import FeatureLengths
from t0x.tasks.task import Direction, as_text
from t0x.tokens.encoding import Encoding, Pair, Shots
from t0x.tokens.tokenizer import Tokenizer
from t0x.tokens.vocabulary import Tokens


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
