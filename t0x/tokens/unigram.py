"""T5's vocabulary from one of its two file formats to the other."""

import base64
import json
from collections.abc import Iterator
from typing import Any

import tokenizers
from tokenizers import decoders, normalizers, pre_tokenizers

from t0x.errors import T0xError
from t0x.tokens.vocabulary import SENTINEL_TEXTS, Vocabulary, parse_sentencepiece

Spec = dict[str, Any]  # The content of a tokenizer.json.

_FIRST_PIECES = ["<pad>", "</s>", "<unk>"]


def as_sentencepiece(spec: Spec, beside: Vocabulary | None) -> Vocabulary | None:
    """The SentencePiece model of which `spec` is a mere conversion, or None if it adds or changes anything.

    SentencePiece is what T5 was trained with, and is several times as fast. `beside` is the folder's own, if any.
    """
    model, steps = spec["model"], list(_steps(spec.get("normalizer"), "normalizers"))
    if not isinstance(model["vocab"], list):
        return None
    pieces = [(piece, score) for piece, score in model["vocab"] if piece.removeprefix("▁") not in _SENTINELS]
    texts = [piece for piece, _ in pieces]
    sentinels = {text: len(pieces) + number for number, text in enumerate(reversed(SENTINEL_TEXTS))}
    added = {token["content"]: token["id"] for token in spec["added_tokens"] if token["content"] not in _FIRST_PIECES}
    last = [piece.removeprefix("▁") for piece, _ in model["vocab"][len(pieces) :]]
    if not added and last == list(sentinels):  # As in mT5's, whose sentinels are ordinary pieces.
        added = sentinels
    splitters = list(_steps(spec.get("pre_tokenizer"), "pretokenizers"))
    if added != sentinels or not all(map(_only_tidies_spaces, steps)) or not _marks_every_word(splitters):
        return None
    if beside and texts == [piece.piece for piece in parse_sentencepiece(beside.model).pieces][: beside.pieces]:
        return beside
    tables = [step["precompiled_charsmap"] for step in steps if step["type"] == "Precompiled"]
    if texts[:3] != _FIRST_PIECES or model.get("byte_fallback") or len(tables) != 1:
        return None
    proto = parse_sentencepiece()
    for piece, score in pieces:
        proto.pieces.add(piece=piece, score=score)
    kinds = proto.SentencePiece
    proto.pieces[0].type, proto.pieces[1].type, proto.pieces[2].type = kinds.CONTROL, kinds.CONTROL, kinds.UNKNOWN
    proto.trainer_spec.pad_id, proto.trainer_spec.eos_id, proto.trainer_spec.unk_id = range(3)
    proto.trainer_spec.bos_id = -1
    proto.normalizer_spec.precompiled_charsmap = base64.b64decode(tables[0])
    return Vocabulary(proto.SerializeToString())


def is_unigram(vocabulary: Vocabulary) -> bool:
    spec = parse_sentencepiece(vocabulary.model).trainer_spec
    return bool(spec.model_type == spec.UNIGRAM)


def as_spec(vocabulary: Vocabulary) -> Spec:
    """What `transformers` makes of a T5's SentencePiece model, but for the EOS."""
    proto = parse_sentencepiece(vocabulary.model)
    if not is_unigram(vocabulary):
        raise T0xError("Tokens can be added only to a unigram SentencePiece model. Save it as a tokenizer.json.")
    own = proto.pieces[: vocabulary.pieces]
    pieces = [(piece.piece, piece.score) for piece in own] + [(text, 0.0) for text in reversed(SENTINEL_TEXTS)]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.Unigram(pieces, vocabulary.unknown, proto.trainer_spec.byte_fallback)
    )
    if table := proto.normalizer_spec.precompiled_charsmap:
        tokenizer.normalizer = normalizers.Precompiled(table)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    tokenizer.decoder = decoders.Sequence(
        [*[decoders.ByteFallback()] * proto.trainer_spec.byte_fallback, decoders.Metaspace()]
    )
    special = [piece.piece for piece in own if piece.type in (piece.CONTROL, piece.UNKNOWN)]
    tokenizer.add_special_tokens([*special, *SENTINEL_TEXTS])
    return dict(json.loads(tokenizer.to_str()))


def adds_eos(spec: Spec) -> bool:
    return any(
        "sep" in step or "SpecialToken" in step.get("single", [{}])[-1]
        for step in _steps(spec.get("post_processor"), "processors")
    )


_SENTINELS = frozenset(SENTINEL_TEXTS)


def _steps(step: Spec | None, key: str) -> Iterator[Spec]:
    if step and step.get("type") == "Sequence":
        for inner in step[key]:
            yield from _steps(inner, key)
    elif step:
        yield step


def _only_tidies_spaces(step: Spec) -> bool:
    return step["type"] in ("Precompiled", "Strip") or step.get("pattern") == {"Regex": " {2,}"}


def _marks_every_word(splitters: list[Spec]) -> bool:
    kinds = {step["type"] for step in splitters}
    has_prefix = all(step.get("add_prefix_space", True) and step.get("prepend_scheme") != "never" for step in splitters)
    return has_prefix and kinds - {"WhitespaceSplit"} == {"Metaspace"}
