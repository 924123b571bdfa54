"""Asking an encoder-decoder that has a decoder-only model's tokenizer, as T5Gemma has Gemma's."""

import sys
from typing import Any

from t0x.errors import T0xError
from t0x.prompts.template import Prompt
from t0x.tasks.task import Direction
from t0x.tokens.chat_encoding import ChatEncoding
from t0x.tokens.encoding import Pair, Shots
from t0x.tokens.t5_encoding import T5Encoding
from t0x.tokens.vocabulary import Tokens


class BosEncoding(T5Encoding):
    """T0's rule. An input keeps the tokenizer's BOS, if any. A target has none, since the decoder starts from it."""

    def letter_pair(self, text: str, letter: str, shots: Shots = ()) -> Pair:
        pair, start = super().letter_pair(text, letter, shots), self._vocabulary.start
        return pair._replace(context=start + pair.context[len(start) :])

    def answer_tokens(self, text: str, answer: str) -> Tokens:
        return self._bare(answer)

    def as_seen(self, choice: str) -> Tokens:
        return self._target(self._escaped(choice))[0][:-1]

    def _target(self, text: str) -> tuple[Tokens, bool]:
        start = len(self._vocabulary.start)
        tokens, is_cut = self._fit(text, self._lengths.targets + start, True)
        return tokens[start:], is_cut


class EncoderChatEncoding(ChatEncoding):
    """The encoder reads the turns, up to the opening of the assistant's, and the decoder writes the answer."""

    def __init__(self, template: Any, tokenizer: Any, lengths: Any, *arguments: Any) -> None:
        super().__init__(template, True, tokenizer, lengths, sys.maxsize, *arguments)  # The two share no positions.
        self.shared_targets = 0

    def _directed(self, prompt: Prompt, answer: str, direction: Direction, shots: Shots, ends: bool) -> Pair:
        if direction == "flipped":
            raise T0xError("a flipped prompt is not a turn of a conversation; set CHAT_TEMPLATE = False")
        return super()._directed(prompt, answer, direction, shots, ends)
