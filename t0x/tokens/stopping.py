"""Where a generated text ends: at a stop token, or at any of some strings."""

from collections.abc import Collection, Sequence

from t0x.tokens.tokenizer import AnyVocabulary


class Stopping:
    """A string that is a control token's text stops at that token, since decoded text leaves those out."""

    def __init__(self, vocabulary: AnyVocabulary, stop_tokens: Collection[int], strings: Sequence[str]) -> None:
        self._vocabulary = vocabulary
        controls = {text for text in strings if text in vocabulary.controls.texts}
        self.stop_tokens = frozenset({*stop_tokens, *(vocabulary.encode_bare(text)[-1] for text in controls)})
        self._strings = [text for text in strings if text not in controls]
        self._window = max(map(len, map(str.encode, strings)), default=0) + 1  # No token is less than a byte.

    def is_finished(self, generated: Sequence[int]) -> bool:
        if generated[-1] in self.stop_tokens:
            return True
        return bool(self._strings) and any(
            map(self._vocabulary.decode(generated[-self._window :]).count, self._strings)
        )

    def text(self, generated: Sequence[int]) -> str:
        """Up to the first of the strings."""
        text = self._vocabulary.decode([token for token in generated if token not in self.stop_tokens])
        return min((text.partition(stop)[0] for stop in self._strings), key=len, default=text)

    def answer(self, generated: Sequence[int]) -> str:
        return self.text(generated).strip()

    def unwritable(self) -> list[str]:
        """The strings that the vocabulary cannot spell, such as a newline in T5's."""
        decode, encode = self._vocabulary.decode, self._vocabulary.encode_bare
        return [text for text in self._strings if text not in decode(encode(f"a{text}a", False))]
