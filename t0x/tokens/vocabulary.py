"""Text to token ids, with T5's conventions for sentinels."""

import re
from collections.abc import Sequence
from typing import Any

import sentencepiece
from etils import epath

from t0x.errors import T0xError
from t0x.prompts.flipping import SENTINELS

Tokens = tuple[int, ...]

SENTINEL_PATTERN = r"<extra_id_([1-9]?[0-9])>"
_SENTINEL = re.compile(SENTINEL_PATTERN)
_T5_REPOSITORY = "google-t5/t5-small"  # Every T5, T0 and Flan-T5 has the same vocabulary.


class Vocabulary:
    """A SentencePiece model, followed by T5's hundred sentinels in descending order."""

    FILE = "spiece.model"

    def __init__(self, model: bytes) -> None:
        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.eos, self.unknown = int(self._processor.eos_id()), int(self._processor.unk_id())
        self.pieces = int(self._processor.piece_size())
        # T5X's copy of the vocabulary has the sentinels as its last pieces.
        self.holds_sentinels = "<extra_id_0>" in self._processor.id_to_piece(self.pieces - 1)
        self.pieces -= SENTINELS * self.holds_sentinels

    @classmethod
    def from_file(cls, path: epath.PathLike) -> "Vocabulary":
        try:
            return cls(epath.Path(path).read_bytes())
        except (OSError, RuntimeError, IndexError) as error:
            raise T0xError(f"Cannot read {path} as a SentencePiece model: {error}") from error

    def transformers_settings(self) -> dict[str, Any]:
        return {"tokenizer_class": "T5Tokenizer", "extra_ids": 0 if self.holds_sentinels else SENTINELS}

    def encode(self, text: str) -> Tokens:
        """Each stretch of text between sentinels is encoded on its own."""
        first, *rest = _SENTINEL.split(text)
        tokens = self._processor.encode(first)
        for number, stretch in zip(rest[::2], rest[1::2], strict=True):
            tokens += [self.pieces + SENTINELS - 1 - int(number), *self._processor.encode(stretch)]
        return tuple(tokens)

    def decode(self, tokens: Sequence[int]) -> str:
        """Without sentinels, as `transformers` leaves out special tokens. An unknown token shows as ⁇."""
        return str(self._processor.decode([token for token in tokens if token < self.pieces]))


def t5_vocabulary_file() -> str:
    import huggingface_hub

    try:
        return huggingface_hub.hf_hub_download(_T5_REPOSITORY, Vocabulary.FILE)
    except OSError as error:
        raise T0xError(
            f"Could not fetch T5's vocabulary. Get {Vocabulary.FILE} from {_T5_REPOSITORY} on the Hub, and name it "
            "with --vocabulary, VOCABULARY in gin, or T0X_VOCABULARY for SeqIO."
        ) from error
