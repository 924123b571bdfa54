"""A vocabulary as `tokenizers` stores it: that of a decoder-only model, or of a T5 that has its own."""

import functools
import itertools
import json
import re
import uuid
from collections.abc import Sequence

import tokenizers

from t0x.prompts.text import ESCAPE, Controls, unescaped
from t0x.tokens.vocabulary import SENTINEL_TEXTS, Tokens, Vocabulary

_SPARE = re.compile(rb'"<unused([1-9]?[0-9])>"')  # Gemma's tokens that no text was trained to use.


class Tokenizer:
    """The content of a `tokenizer.json`. Added tokens that `chat_template` mentions are control tokens too.

    With `spare_sentinels`, `<extra_id_0>` is the text of `<unused0>`, and so on. A control token that is past the
    embedding's `rows`, and that the chat template does not use, is ordinary characters. Gemma 3 has one, for images.
    """

    FILE = "tokenizer.json"

    def __init__(
        self,
        model: bytes,
        eos: int,
        chat_template: str | None = None,
        spare_sentinels: bool = False,
        rows: int | None = None,
    ) -> None:
        self.model, self.eos = model, eos
        self._renames = spare_sentinels and SENTINEL_TEXTS[0].encode() not in model
        self._tokenizer = _loaded(self._content())
        self._control_ids = {
            token.content: number
            for number, token in self._tokenizer.get_added_tokens_decoder().items()
            if token.special
            or (len(token.content.strip()) > 2 and token.content in (chat_template or ""))
            or (spare_sentinels and token.content in SENTINEL_TEXTS)
        }
        self.controls = Controls(list(self._control_ids))
        self.sentinels = {text: self._control_ids[text] for text in SENTINEL_TEXTS if text in self._control_ids}
        self.unknown = self._unknown()
        self._is_control = (set(self._control_ids.values()) - {self.unknown}).__contains__
        probe = self._tokenizer.encode("a")
        added = itertools.takewhile(lambda pair: pair[1], zip(probe.ids, probe.special_tokens_mask, strict=True))
        self.start: Tokens = tuple(token for token, _ in added)  # Llama's BOS; nothing for GPT-2.
        self.adds_eos = probe.ids[-1:] == [eos] and bool(probe.special_tokens_mask[-1])
        self._unwritten = {eos, *self.sentinels.values()}
        optional = {text: n for text, n in self._control_ids.items() if n not in (*self.start, *self._unwritten)}
        self._without_row = {x for x, n in optional.items() if rows and n >= rows and x not in (chat_template or "")}
        self.pieces = int(self._tokenizer.get_vocab_size()) - len(self._without_row)

    def encode(self, text: str, control_tokens: bool = True) -> Tokens:
        """With the BOS that the tokenizer adds, unless the text starts with one, and with no EOS.

        Without `control_tokens`, a special token's text is ordinary characters.
        """
        tokens = self.encode_bare(text, control_tokens)
        return tokens if tokens[: len(self.start)] == self.start else self.start + tokens

    def encode_bare(self, text: str, control_tokens: bool = True) -> Tokens:
        """With nothing added at either end."""
        meant = [x for x in self.controls.unescaped(text) if x[0] not in self._without_row] if control_tokens else []
        if ESCAPE not in text and (control_tokens or not self.controls.pattern.search(text)):
            tokens = self._tokenizer.encode(text, add_special_tokens=False).ids
            if sum(map(self._is_control, tokens)) <= len(meant):  # Normalizing a text can make more.
                return tuple(tokens)
        (guarded, names), pieces, done = self._guarded, [], 0
        for match in meant:
            pieces += [text[done : match.start()], names[match[0]]]
            done = match.end()
        return tuple(guarded.encode(unescaped("".join(pieces) + text[done:]), add_special_tokens=False).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        """Without special tokens."""
        return str(self._tokenizer.decode([token for token in tokens if token not in self._unwritten]))

    def text_of(self, token: int) -> str:
        return str(self._tokenizer.id_to_token(token) or "")

    def id_of(self, text: str) -> int | None:
        return self._tokenizer.token_to_id(text)  # type: ignore[no-any-return]

    def is_control(self, token: int) -> bool:
        return self._is_control(token)

    def unknown_text(self, text: str) -> str:
        """The characters for which there is no token."""
        text = self.controls.pattern.sub(" ", unescaped(text))
        encoded = self._tokenizer.encode(text, add_special_tokens=False)
        spans = (span for token, span in zip(encoded.ids, encoded.offsets, strict=True) if token == self.unknown)
        return "".join(text[start:end].strip() for start, end in spans)

    def _content(self) -> bytes:
        return _SPARE.sub(rb'"<extra_id_\1>"', self.model) if self._renames else self.model

    def _unknown(self) -> int | None:
        """None for a vocabulary that falls back on bytes."""
        if name := getattr(self._tokenizer.model, "unk_token", None):
            return self._tokenizer.token_to_id(name)  # type: ignore[no-any-return]
        is_unigram = isinstance(self._tokenizer.model, tokenizers.models.Unigram)
        return json.loads(self.model)["model"].get("unk_id") if is_unigram else None

    @functools.cached_property
    def _guarded(self) -> tuple[tokenizers.Tokenizer, dict[str, str]]:
        """The same tokenizer with its control tokens under names that no text can hold, and those names."""
        secret, spec = uuid.uuid4().hex, json.loads(self._content())
        names = {text: f"<{secret}{number}>" for text, number in self._control_ids.items()}
        model = spec["model"]
        for token in spec["added_tokens"]:
            token["content"] = names.get(token["content"], token["content"])
        if isinstance(model["vocab"], list):
            model["vocab"] = [[names.get(piece, piece), score] for piece, score in model["vocab"]]
        else:
            model["vocab"] = {names.get(piece, piece): number for piece, number in model["vocab"].items()}
        if model.get("unk_token"):
            model["unk_token"] = names.get(model["unk_token"], model["unk_token"])
        if "merges" in model:
            merges = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
            model["merges"] = [pair for pair in merges if names.keys().isdisjoint([*pair, "".join(pair)])]
        return _loaded(json.dumps(spec | {"post_processor": None}).encode()), names


AnyVocabulary = Vocabulary | Tokenizer


def _loaded(model: bytes) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer.from_buffer(model)
    # A file may have been saved with these on, and would then cut or pad in silence.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
