"""The vocabulary of a decoder-only model, as `tokenizers` stores it."""

from collections.abc import Sequence
from typing import Any

import tokenizers
from etils import epath

from t0x.errors import T0xError
from t0x.tokens.vocabulary import Tokens


class Tokenizer:
    FILE = "tokenizer.json"

    def __init__(self, model: bytes, eos: int) -> None:
        self.model, self.eos = model, eos
        self._tokenizer = tokenizers.Tokenizer.from_buffer(model)
        # A file may have been saved with these on, and would then cut or pad in silence.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self.pieces = int(self._tokenizer.get_vocab_size())
        self.start = self.encode("")  # Llama's BOS; nothing for GPT-2.

    @classmethod
    def from_file(cls, path: epath.PathLike, eos: int) -> "Tokenizer":
        try:
            return cls(epath.Path(path).read_bytes(), eos)
        except (OSError, ValueError) as error:
            raise T0xError(f"Cannot read {path} as a tokenizer.json: {error}") from error

    def transformers_settings(self) -> dict[str, Any]:
        return {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": self._tokenizer.id_to_token(self.eos)}

    def encode(self, text: str) -> Tokens:
        """With whatever the tokenizer puts at the start of a text, and nothing that it puts at the end."""
        encoded = self._tokenizer.encode(text)
        tokens, is_added = encoded.ids, encoded.special_tokens_mask
        return tuple(tokens[:-1] if tokens[-1:] == [self.eos] and is_added[-1] and len(tokens) > 1 else tokens)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode([token for token in tokens if token != self.eos]))
