"""Plain text as examples of prefix language modelling, which turns T5 into T5+LM."""

from collections.abc import Iterator
from typing import Any

from t0x.errors import T0xError
from t0x.settings import FeatureLengths
from t0x.sources.rows import Rows
from t0x.sources.shards import read_files
from t0x.tasks.shuffling import hash_to_int, permute
from t0x.tokens.encoding import Encoding
from t0x.tokens.tokenizer import AnyVocabulary
from t0x.tokens.vocabulary import Tokens
from t0x.training.pipeline.examples import Example

_MOST_TOKENS = 65_536  # Taken from one document at a visit.
_MOST_EMPTY = 10_000
_CHECKED_DOCUMENTS, _CHECKED_CHARACTERS = 200, 2000


class PrefixStream:
    """Stream `number` of `count`. As in T5, a document is cut into segments, and each is split at a random token."""

    def __init__(
        self,
        rows: Rows,
        vocabulary: AnyVocabulary,
        lengths: FeatureLengths,
        seed: int,
        number: int = 0,
        count: int = 1,
        control_tokens: bool = False,
        input_eos: bool = True,
    ) -> None:
        self._rows, self._vocabulary, self._lengths, self._seed = rows, vocabulary, lengths, seed
        self._position, self._stride, self._segment = number, count, 0
        self._control_tokens, self._input_eos = control_tokens, input_eos

    def __iter__(self) -> Iterator[Example]:
        empty = 0
        while empty < _MOST_EMPTY:
            segments = self._segments()
            empty = 0 if segments else empty + 1
            for tokens in segments[self._segment :]:
                self._segment += 1
                split, eos = (
                    1 + hash_to_int(self._seed, self._position, self._segment) % (len(tokens) - 1),
                    self._vocabulary.eos,
                )
                inputs = (*self._vocabulary.start, *tokens[:split], *[eos] * self._input_eos)
                yield Example(inputs, (*tokens[split:][: self._lengths.targets - 1], eos))
            self._position, self._segment = self._position + self._stride, 0
        raise T0xError(f"The corpus gave {_MOST_EMPTY:,} documents in a row with fewer than two tokens.")

    def _segments(self) -> list[Tokens]:
        epoch, index = divmod(self._position, self._rows.count)
        index = permute(index, self._rows.count, f"{self._seed}/corpus/{epoch}")
        text = _text(self._rows, index)
        tokens = self._vocabulary.encode_bare(text, control_tokens=self._control_tokens)
        length = self._lengths.inputs - 1 - len(self._vocabulary.start)  # Each input of T5Gemma's has its own BOS.
        start = hash_to_int(self._seed, self._position) % (1 + max(0, len(tokens) - 1) // _MOST_TOKENS) * _MOST_TOKENS
        tokens = tokens[start : start + _MOST_TOKENS]
        return [segment for at in range(0, len(tokens), length) if len(segment := tokens[at : at + length]) > 1]

    def get_state(self) -> Any:
        return {"position": self._position, "segment": self._segment}

    def set_state(self, state: Any) -> None:
        self._position, self._segment = state["position"], state["segment"]


def _text(rows: Rows, index: int) -> str:
    if not isinstance(text := rows.read(index).get("text"), str):
        raise T0xError(f"The corpus needs text in a field named `text`, and {rows.where(index)} has none.")
    return text


def check_corpus(rows: Rows, encoding: Encoding) -> list[str]:
    """Refuses a corpus of which the model can read little, and notes what it cannot read of any other."""
    texts = [_text(rows, index)[:_CHECKED_CHARACTERS] for index in rows.spread(_CHECKED_DOCUMENTS)]
    lost, total = sum(map(encoding.lost_characters, texts)), sum(len("".join(text.split())) for text in texts)
    finding = f"The vocabulary lacks {lost:,} of {total:,} characters that were checked in the corpus"
    if lost > total / 2:
        raise T0xError(f"{finding}, so the model cannot read it.")
    return [f"{finding}."] if lost else []


def read_corpus(location: str) -> Rows:
    """`tfds:NAME`, a text file with a document on each line, or any files of rows with a `text` field."""
    if location.startswith("tfds:"):
        from t0x.sources.tfds import read_records

        return read_records(location.removeprefix("tfds:"), "train")
    if not (rows := read_files([location], ["text"], lines_as="text")).count:
        raise T0xError(f"The corpus {location} is empty.")
    return rows
