"""The files in which `transformers` keeps a tokenizer."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers
from etils import epath

from t0x.checkpoints.hub_files import ModelFiles
from t0x.errors import T0xError, first_line
from t0x.prompts.flipping import SENTINELS
from t0x.tokens import unigram
from t0x.tokens.byte_tokenizer import BYT5_SENTINELS, byte_tokenizer
from t0x.tokens.conventions import Conventions
from t0x.tokens.tokenizer import AnyVocabulary, Tokenizer
from t0x.tokens.vocabulary import SENTINEL_TEXTS, Vocabulary, t5_vocabulary_file

BYTES = "bytes"  # Names ByT5's vocabulary, which has no file.
_CONFIG, _CHAT_TEMPLATE = "tokenizer_config.json", "chat_template.jinja"
_KEPT_OPTIONS = ("model_max_length", "clean_up_tokenization_spaces", "padding_side", "truncation_side")
_TOKEN_LISTS = ("additional_special_tokens", "extra_special_tokens")  # Version 5 renamed it.
_T5_TOKENS = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
_TOKEN_OPTIONS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class TokenizerUse(NamedTuple):
    """What a model needs of its tokenizer."""

    eos: int
    chat_template: str | None
    rows: int  # Of the embedding.
    has_encoder: bool
    is_t5: bool  # False for an encoder-decoder with a decoder-only model's tokenizer.


class OwnVocabulary(NamedTuple):
    vocabulary: AnyVocabulary | None
    adds_eos: bool = True
    is_unreadable: bool = False  # It has one, in files that t0x does not read.


def read_tokenizer_config(files: ModelFiles) -> tuple[dict[str, Any], str | None]:
    """The special tokens and the options that an export keeps, and the chat template."""
    config = files.read_json(_CONFIG) or {}
    config = (files.read_json("special_tokens_map.json") or {}) | {k: v for k, v in config.items() if v is not None}
    kept = {name: config[name] for name in _KEPT_OPTIONS if name in config}
    kept |= {name: text for name, token in config.items() if name.endswith("_token") and (text := _content(token))}
    listed = [config.get(name) or [] for name in _TOKEN_LISTS]
    kept |= {name: _content(token) for named in listed if isinstance(named, dict) for name, token in named.items()}
    others = [_content(token) for tokens in listed if isinstance(tokens, list) for token in tokens]
    if others := [text for text in dict.fromkeys(others) if text not in SENTINEL_TEXTS]:
        kept[_TOKEN_LISTS[0]] = others
    template = (
        file.read_text("utf-8", "replace") if (file := files.find(_CHAT_TEMPLATE)) else config.get("chat_template")
    )
    if isinstance(template, list):
        template = {named.get("name"): named.get("template") for named in template if isinstance(named, dict)}
    return kept, template.get("default") if isinstance(template, dict) else template


def read_own_vocabulary(files: ModelFiles, use: TokenizerUse, needed: bool) -> OwnVocabulary:
    """If it is not `needed`, because the user has named another, only whether it adds EOS is read."""
    file = files.find(Tokenizer.FILE)
    if not use.is_t5:
        tokenizer = read_vocabulary(file, use) if file and (needed or use.has_encoder) else None
        if tokenizer and len(tokenizer.controls.texts) > 1:  # With no marker but EOS, it is no chat model.
            files.require_known(_CONFIG)
        return OwnVocabulary(tokenizer, isinstance(tokenizer, Tokenizer) and tokenizer.adds_eos)
    config = files.read_json(_CONFIG) or {}
    spec = files.read_json(Tokenizer.FILE) if file else None
    adds_eos = config.get("add_eos_token") is not False and (spec is None or unigram.adds_eos(spec))
    if not needed:
        return OwnVocabulary(None, adds_eos)
    pieces = Vocabulary.from_file(path) if (path := files.find(Vocabulary.FILE)) else None
    if file and spec is not None:
        return OwnVocabulary(_t5_vocabulary(file, spec, pieces), adds_eos)
    kind = str(config.get("tokenizer_class") or (files.read_json("config.json") or {}).get("tokenizer_class") or "")
    if pieces is None and "ByT5" in kind:
        tokenizer_of_bytes = byte_tokenizer(config.get("extra_ids") or BYT5_SENTINELS)
        return OwnVocabulary(_with_added(files.name, tokenizer_of_bytes, _added_tokens(files, config)), adds_eos)
    if pieces is None and ((kind and "T5Tokenizer" not in kind) or files.find("vocab.json")):
        return OwnVocabulary(None, adds_eos, is_unreadable=True)
    if added := _added_tokens(files, config):
        spec = unigram.as_spec(pieces := pieces or Vocabulary.from_file(t5_vocabulary_file()))
        converted = tokenizers.Tokenizer.from_str(json.dumps(spec))
        return OwnVocabulary(_with_added(files.name, converted, added, pieces.eos), adds_eos)
    return OwnVocabulary(pieces, adds_eos)


def read_vocabulary(path: epath.PathLike, use: TokenizerUse) -> AnyVocabulary:
    """A tokenizer.json, or for a T5 also a SentencePiece model or `BYTES`."""
    if use.is_t5 and str(path) == BYTES:
        return Tokenizer(byte_tokenizer(BYT5_SENTINELS).to_str().encode(), use.eos)
    try:
        content = epath.Path(path).expanduser().read_bytes()
        if use.is_t5 and not content.lstrip().startswith(b"{"):
            return Vocabulary.from_file(epath.Path(path).expanduser())
        if use.is_t5:
            return _t5_vocabulary(path, json.loads(content), None)
        return Tokenizer(content, use.eos, use.chat_template, spare_sentinels=use.has_encoder, rows=use.rows)
    except (OSError, ValueError) as error:
        kind = "SentencePiece model or a " * use.is_t5 + Tokenizer.FILE
        raise T0xError(f"Cannot read {path} as a {kind}: {first_line(error)}") from error


def write_tokenizer(vocabulary: AnyVocabulary, conventions: Conventions, folder: Path, has_encoder: bool) -> None:
    """An encoder-decoder's adds EOS only if the model's inputs end with one."""
    # The generic class takes tokenizer.json as it stands, where a model's own class would rebuild parts of it.
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": ["input_ids", "attention_mask"]}
    content = vocabulary.model
    if isinstance(vocabulary, Vocabulary):
        (folder / Vocabulary.FILE).write_bytes(content)
        if not unigram.is_unigram(vocabulary):  # It has no form as a tokenizer.json that t0x can write.
            own = {"tokenizer_class": "T5Tokenizer", "extra_ids": 0 if vocabulary.holds_sentinels else SENTINELS}
            (folder / _CONFIG).write_text(json.dumps(own | {"add_eos_token": conventions.input_eos}, indent=2) + "\n")
            return
        content = json.dumps(unigram.as_spec(vocabulary)).encode()
    tokenizer = tokenizers.Tokenizer.from_buffer(content)
    tokens: dict[str, Any] = {"eos_token": tokenizer.id_to_token(vocabulary.eos)}
    if has_encoder:
        tokens = {name: text for name, text in _T5_TOKENS.items() if tokenizer.token_to_id(text) is not None} | tokens
        ends = conventions.input_eos or conventions.direction != "direct"
        around = {tokenizer.id_to_token(token): token for token in (*vocabulary.start, vocabulary.eos)}
        *start, eos = around
        single = [*start, "$A", *[eos] * ends]
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single=single, pair=[*single, "$B", *[eos] * ends], special_tokens=list(around.items())
        )
        content = tokenizer.to_str().encode()
    tokens |= conventions.tokenizer_config
    sentinels = [text for text in vocabulary.sentinels if tokenizer.token_to_id(text) is not None]  # Not spare ones.
    if listed := [*sentinels, *tokens.get(_TOKEN_LISTS[0], ())]:
        tokens[_TOKEN_LISTS[0]] = listed
    if conventions.is_chat:
        tokens["chat_template"] = conventions.chat_template  # Where older versions look for it.
        (folder / _CHAT_TEMPLATE).write_text(str(conventions.chat_template), "utf-8")
    (folder / Tokenizer.FILE).write_bytes(content)
    (folder / _CONFIG).write_text(json.dumps(config | tokens, indent=2) + "\n")


def _t5_vocabulary(path: epath.PathLike, spec: unigram.Spec, beside: Vocabulary | None) -> AnyVocabulary:
    try:
        eos = next((token["id"] for token in spec["added_tokens"] if token["content"] == _T5_TOKENS["eos_token"]), 1)
        return unigram.as_sentencepiece(spec, beside) or Tokenizer(epath.Path(path).expanduser().read_bytes(), eos)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise T0xError(
            f"Cannot read {path} as a {Tokenizer.FILE}: {type(error).__name__}: {first_line(error)}"
        ) from error


def _added_tokens(files: ModelFiles, config: dict[str, Any]) -> dict[int, tokenizers.AddedToken]:
    """Those that a tokenizer saved with no tokenizer.json has beyond T5's own, by id."""
    special = read_tokenizer_config(files)[0].get(_TOKEN_LISTS[0], ())
    listed: dict[int, Any] = {
        number: {"content": text, "special": text in special}
        for text, number in (files.read_json("added_tokens.json") or {}).items()
    } | {int(number): token for number, token in config.get("added_tokens_decoder", {}).items()}
    return {
        number: tokenizers.AddedToken(
            token["content"], **{name: token[name] for name in _TOKEN_OPTIONS if name in token}
        )
        for number, token in sorted(listed.items())
        if token["content"] not in (*SENTINEL_TEXTS, *_T5_TOKENS.values())
    }


def _with_added(
    name: str, tokenizer: tokenizers.Tokenizer, added: dict[int, tokenizers.AddedToken], eos: int = 1
) -> Tokenizer:
    tokenizer.add_tokens(list(added.values()))
    for number, token in added.items():
        if tokenizer.token_to_id(token.content) != number:
            raise T0xError(
                f"{name} adds the token {token.content!r} as number {number}, which does not follow T5's sentinels. "
                f"Save its tokenizer as a {Tokenizer.FILE}."
            )
    return Tokenizer(tokenizer.to_str().encode(), eos)


def _content(token: Any) -> str | None:
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None
