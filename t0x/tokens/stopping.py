"""Where a generated text ends: at a stop token, or at any of some strings."""

from collections.abc import Callable, Collection, Sequence

from t0x.errors import T0xError
from t0x.tokens.tokenizer import AnyVocabulary


class Stopping:
    def __init__(self, decode: Callable[[list[int]], str], tokens: Collection[int], strings: Sequence[str]) -> None:
        self._decode, self.stop_tokens, self.strings = decode, frozenset(tokens), strings
        self._window = max(map(len, map(str.encode, strings)), default=0) + 1  # No token is less than a byte.

    @classmethod
    def of(cls, vocabulary: AnyVocabulary, tokens: Collection[int], strings: Sequence[str]) -> "Stopping":
        """A string that is a control token's text stops at that token, since decoded text leaves those out."""
        controls = {text: vocabulary.encode_bare(text)[-1] for text in strings if text in vocabulary.controls.texts}
        return cls(vocabulary.decode, {*tokens, *controls.values()}, [x for x in strings if x not in controls])

    def is_finished(self, generated: Sequence[int]) -> bool:
        if generated[-1] in self.stop_tokens:
            return True
        return bool(self.strings) and any(map(self._decode(list(generated[-self._window :])).count, self.strings))

    def text(self, generated: Sequence[int]) -> str:
        """Up to the first of the strings."""
        text = self._decode([token for token in generated if token not in self.stop_tokens])
        return min((text.partition(stop)[0] for stop in self.strings), key=len, default=text)

    def answer(self, generated: Sequence[int]) -> str:
        return self.text(generated).strip()

    def require_writable(self, encode: Callable[[str], Sequence[int]]) -> None:
        """T5's vocabulary has no newline, for one."""
        for text in (text for text in self.strings if text not in self._decode(list(encode(f"a{text}a")))):
            raise T0xError(f"The model's vocabulary cannot write {text!r}, so --stop would never meet it.")
