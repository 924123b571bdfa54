"""A SentencePiece vocabulary, with T5's conventions for sentinels."""

from collections.abc import Sequence
from typing import Any

import sentencepiece
from etils import epath

from t0x.errors import T0xError
from t0x.prompts.flipping import SENTINELS
from t0x.prompts.text import Controls, unescaped

Tokens = tuple[int, ...]

SENTINEL_PATTERN = r"<extra_id_([1-9]?[0-9])>"
SENTINEL_TEXTS = tuple(f"<extra_id_{number}>" for number in range(SENTINELS))
_T5_REPOSITORY = "google-t5/t5-small"  # Every T5, T0 and Flan-T5 has the same vocabulary.


class Vocabulary:
    """A SentencePiece model, followed by T5's hundred sentinels in descending order."""

    FILE = "spiece.model"
    controls = Controls(SENTINEL_TEXTS)  # SentencePiece itself reads `</s>` and `<pad>` as ordinary characters.
    start: Tokens = ()

    def __init__(self, model: bytes) -> None:
        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.eos, self.unknown = int(self._processor.eos_id()), int(self._processor.unk_id())
        self.pieces = int(self._processor.piece_size())
        # T5X's copy of the vocabulary has the sentinels as its last pieces, which any text could then match.
        self.holds_sentinels = SENTINEL_TEXTS[0] in self._processor.id_to_piece(self.pieces - 1)
        if self.holds_sentinels:
            self.pieces -= SENTINELS
            proto = parse_sentencepiece(model)
            del proto.pieces[self.pieces :]
            self._processor = sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())
        self.sentinels = {text: self.pieces + SENTINELS - 1 - number for number, text in enumerate(SENTINEL_TEXTS)}

    @classmethod
    def from_file(cls, path: epath.PathLike) -> "Vocabulary":
        try:
            return cls(epath.Path(path).read_bytes())
        except (OSError, RuntimeError, IndexError) as error:
            raise T0xError(f"Cannot read {path} as a SentencePiece model: {error}") from error

    def encode(self, text: str, control_tokens: bool = True) -> Tokens:
        """The text's tokens, with no EOS. Without `control_tokens`, a sentinel's text is ordinary characters."""
        if "<extra_id_" not in text:
            return tuple(self._processor.encode(unescaped(text)))
        tokens, done = [], 0
        for match in self.controls.unescaped(text) if control_tokens else ():
            tokens += [*self._processor.encode(unescaped(text[done : match.start()])), self.sentinels[match[0]]]
            done = match.end()
        return (*tokens, *self._processor.encode(unescaped(text[done:])))

    encode_bare = encode

    def decode(self, tokens: Sequence[int]) -> str:
        """Without sentinels, as `transformers` leaves out special tokens. An unknown token shows as ⁇."""
        return str(self._processor.decode([token for token in tokens if token < self.pieces]))

    def unknown_text(self, text: str) -> str:
        """The characters for which there is no token."""
        text = self.controls.pattern.sub(" ", unescaped(text))
        pieces = zip(self._processor.encode(text), self._processor.encode(text, out_type=str), strict=True)
        return "".join(piece for token, piece in pieces if token == self.unknown)


def parse_sentencepiece(model: bytes = b"") -> Any:
    from sentencepiece import sentencepiece_model_pb2

    return sentencepiece_model_pb2.ModelProto.FromString(model)  # type: ignore[attr-defined]


def t5_vocabulary_file() -> str:
    import huggingface_hub

    try:
        return huggingface_hub.hf_hub_download(_T5_REPOSITORY, Vocabulary.FILE)
    except OSError as error:
        raise T0xError(
            f"Could not fetch T5's vocabulary. Get {Vocabulary.FILE} from {_T5_REPOSITORY} on the Hub, and name it "
            "with --vocabulary, VOCABULARY in gin, or T0X_VOCABULARY for SeqIO."
        ) from error
