"""A model's vocabulary and conventions: reading them from its files, and writing them into an export."""

import dataclasses
import datetime
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pydantic
from etils import epath

from t0x.checkpoints.hub_files import ModelFiles
from t0x.checkpoints.tokenizer_files import (
    TokenizerUse,
    read_own_vocabulary,
    read_tokenizer_config,
    read_vocabulary,
    write_tokenizer,
)
from t0x.errors import T0xError, first_line
from t0x.models.model import Model
from t0x.runtime.paths import is_remote
from t0x.settings import Settings
from t0x.tasks.conversations import is_plain_chat_template, plain_chat_template
from t0x.tasks.published_training import known_training, model_name
from t0x.tasks.task import Direction
from t0x.tokens.conventions import Conventions
from t0x.tokens.tokenizer import AnyVocabulary, Tokenizer
from t0x.tokens.vocabulary import Vocabulary, t5_vocabulary_file

SIDE_FILE = "t0x.json"  # In an export: what the format's own files cannot say.
_SIDE_FORMAT = 1
_IN_OWN_FILES = ("chat_template", "stop_tokens", "tokenizer_config", "generation_config")
_T5_EMBEDDING_ROWS = 32_128
_RECORD = pydantic.TypeAdapter(Conventions)

# The published T0 and LM-adapted weights, by the last part of a Hub id or a path. Their tokenizers add an EOS, but T0
# was trained without one, and its paper scores both without.
_WITHOUT_INPUT_EOS = re.compile(
    r"(bigscience[-_]+)?T0(p|pp|_3B|_single_prompt|_original_task_only)?"
    r"|(google[-_]+)?t5-(small|base|large|xl|xxl)-lm-adapt|t5[._]1[._]1[._]lm100k[._](small|base|large|xl|xxl)",
    re.IGNORECASE,
)
# Qwen's base models come with the chat template of its tuned ones, and were not trained to follow it.
_QWEN_BASE = re.compile(r"(Qwen[-_]+)?Qwen((1\.5|2|2\.5)(-Coder|-Math)?-[\d.]+B|3-[\d.]+B-Base)", re.IGNORECASE)
_FLIPPED_PAPER = re.compile(r"seonghyeonye/(flipped|channel)_\d+B")
_SIGNS_OF_TUNING = ("trainer_state.json", "training_args.bin")


def with_conventions(model: Model, files: ModelFiles, vocabulary: str | None = None) -> Model:
    """Adds what a Hugging Face model's or a T5X checkpoint's files say. `vocabulary` names a file to use instead."""
    is_t5 = _use(model, None).is_t5
    config, side = files.read_json("config.json"), _read_side_file(files)
    tokenizer_config, chat_template = read_tokenizer_config(files)
    generation = files.read_json("generation_config.json") or {}
    stops = generation.get("eos_token_id", (config or {}).get("eos_token_id"))
    found: dict[str, Any] = {
        "chat_template": None if is_t5 else chat_template,
        "stop_tokens": [stops] if isinstance(stops, int) else stops or [],
        "tokenizer_config": tokenizer_config,
        "generation_config": generation,
    }
    if is_plain_chat_template(chat_template):  # An export has it for other tools' sake.
        found |= {"chat_template": None, "has_plain_turns": True, "ends_answers": True}
    found |= side.get("conventions", {})
    own = read_own_vocabulary(files, _use(model, found["chat_template"]), needed=vocabulary is None)
    is_unsaid = model.max_positions and config and config.get("eos_token_id") is None
    eos = own.vocabulary.id_of(tokenizer_config.get("eos_token", "")) if isinstance(own.vocabulary, Tokenizer) else None
    if is_unsaid and eos not in (None, model.config.eos_token):  # Only the tokenizer names its EOS.
        model = dataclasses.replace(model, config=dataclasses.replace(model.config, eos_token=eos))
        return with_conventions(model, files, vocabulary)
    if model.family.has_encoder:
        found = {"input_eos": own.adds_eos} | _by_origin(files, config) | found
    elif _is_qwen_base(files, own.vocabulary, found["stop_tokens"]):
        found = {"uses_chat_template": False} | found
    try:
        model = dataclasses.replace(
            model,
            config=dataclasses.replace(model.config, **side.get("architecture", {})),
            vocabulary=own.vocabulary,
            conventions=_RECORD.validate_python(found),
            trained_on=tuple(side.get("trained_on", model.trained_on or known_training(files.name))),
        )
    except (ValueError, TypeError) as error:
        raise T0xError(
            f"The {SIDE_FILE} or generation_config.json of {files.name} is damaged: {cause_of(error)}"
        ) from error
    return with_vocabulary(model, vocabulary, may_be_stock=not own.is_unreadable)


def with_vocabulary(model: Model, path: epath.PathLike | None, may_be_stock: bool = True) -> Model:
    """The model with the named vocabulary, or else its own, or else T5's if the embedding fits that."""
    use, vocabulary = _use(model, model.conventions.chat_template), model.vocabulary
    if path is not None:
        vocabulary = read_vocabulary(path, use)
    elif vocabulary is None and may_be_stock and use.is_t5 and model.config.vocab_size == _T5_EMBEDDING_ROWS:
        vocabulary = Vocabulary.from_file(t5_vocabulary_file())
    if vocabulary is not None and vocabulary.pieces > model.config.vocab_size:
        raise T0xError(
            f"The vocabulary has {vocabulary.pieces:,} pieces, but the embedding of {model.name} has only "
            f"{model.config.vocab_size:,} rows."
        )
    return dataclasses.replace(model, vocabulary=vocabulary)


def with_chat_template(model: Model, source: str) -> Model:
    """The model with the chat template of another model, or with the one in a file."""
    if model.max_positions is None or not isinstance(model.vocabulary, Tokenizer):
        raise T0xError(f"CHAT_TEMPLATE_FROM is for a decoder-only model with a tokenizer, and {model.name} is not one.")
    if (path := epath.Path(source).expanduser()).suffix == ".jinja":
        if not path.is_file():
            raise T0xError(f"The chat template {source} does not exist.")
        template: str | None = path.read_bytes().decode("utf-8-sig", "replace")
    else:
        (files := ModelFiles(source if is_remote(source) else os.path.expanduser(source))).find("config.json")
        template = read_tokenizer_config(files)[1]
    if not template:
        raise T0xError(f"CHAT_TEMPLATE_FROM names {source}, which has no chat template.")
    changes: dict[str, Any] = {"uses_chat_template": True, "has_plain_turns": False, "chat_date": None}
    changes["ends_with_eos"] = _ends_with_eos(model.conventions)
    return dataclasses.replace(
        model,
        vocabulary=Tokenizer(model.vocabulary.model, model.vocabulary.eos, template, rows=model.config.vocab_size),
        conventions=dataclasses.replace(model.conventions, chat_template=template, **changes),
    )


def as_new(model: Model, vocabulary: epath.PathLike | None) -> Model:
    """Random weights get T5's vocabulary, or the named one, and end their inputs with EOS as T5 does."""
    conventions = Conventions(input_eos=model.max_positions is None)
    return with_vocabulary(dataclasses.replace(model, conventions=conventions), vocabulary)


def as_trained(model: Model, settings: Settings, direction: Direction = "direct", resumed_format: int = 0) -> Model:
    """The model with the conventions that a run will teach it, to train with and to store.

    `resumed_format` is the format of the model directory, if the run is resumed. It then keeps its own conventions.
    """
    conventions = model.conventions.overridden(settings)
    if resumed_format:
        return dataclasses.replace(
            model, conventions=dataclasses.replace(conventions, resumes_format_1=resumed_format == 1)
        )
    date = conventions.chat_date or datetime.date.today()  # So that a run resumed tomorrow has the same tokens.
    conventions = dataclasses.replace(
        conventions,
        direction=direction,
        ends_answers=True,
        ends_with_eos=conventions.is_chat and _ends_with_eos(model.conventions),
        chat_date=date if "strftime_now" in (conventions.chat_template or "") else None,
    )
    return dataclasses.replace(model, conventions=conventions)


def _ends_with_eos(before: Conventions) -> bool:
    """Once a model with these conventions has been tuned through a chat template."""
    return before.ends_with_eos or not before.is_chat


def to_record(conventions: Conventions) -> dict[str, Any]:
    return dict(_RECORD.dump_python(conventions, mode="json", exclude={"resumes_format_1"}))


def from_record(record: Mapping[str, Any]) -> Conventions:
    return _RECORD.validate_python(record)


def write_conventions(model: Model, folder: Path, architecture: Mapping[str, Any] | None = None) -> None:
    """Into an export: in the files of `transformers` as far as they go, and the rest, with `architecture`, beside."""
    conventions, record = model.conventions, to_record(model.conventions)
    side = {name: value for name, value in record.items() if name not in _IN_OWN_FILES}
    if conventions.chat_template and not conventions.is_chat:  # Other tools would apply it.
        side["chat_template"] = conventions.chat_template
    if conventions.has_plain_turns and not conventions.is_chat and isinstance(model.vocabulary, Tokenizer):
        # Other tools then ask as t0x does in plain text.
        *start, end = map(model.vocabulary.text_of, (*model.vocabulary.start, model.vocabulary.eos))
        plain = plain_chat_template("".join(start), end)
        conventions = dataclasses.replace(conventions, chat_template=plain, uses_chat_template=True)
    stops = set(conventions.stop_tokens)
    if model.vocabulary is not None:
        write_tokenizer(model.vocabulary, conventions, folder, model.family.has_encoder)
        stops = set(model.encoding(Settings()).stop_tokens)
    generation = {name: value for name, value in conventions.generation_config.items() if name != "_from_model_config"}
    if model.max_positions is None:
        generation = {"decoder_start_token_id": model.decoder_bos or 0, "pad_token_id": 0} | generation
    if stops:
        generation["eos_token_id"] = sorted(stops) if len(stops) > 1 else min(stops)
    described = {"format": _SIDE_FORMAT, "conventions": side, "trained_on": model.trained_on}
    described |= {"architecture": architecture} if architecture else {}
    for name, content in {"generation_config.json": generation, SIDE_FILE: described}.items():
        (folder / name).write_text(json.dumps(content, indent=2) + "\n")


def _read_side_file(files: ModelFiles) -> dict[str, Any]:
    side = files.read_json(SIDE_FILE) or {}
    if side and side.get("format") != _SIDE_FORMAT:
        raise T0xError(
            f"The {SIDE_FILE} of {files.name} has format {side.get('format')}, and this t0x reads {_SIDE_FORMAT}."
        )
    if not isinstance(side.get("conventions", {}), dict):
        raise T0xError(f"The {SIDE_FILE} of {files.name} is damaged: its conventions are not a JSON object.")
    return side


def _by_origin(files: ModelFiles, config: Mapping[str, Any] | None) -> dict[str, Any]:
    """What is known of a T5 from where it came from, and its tokenizer does not say."""
    if match := _FLIPPED_PAPER.fullmatch(files.name):
        return {"direction": match[1]}
    folder = epath.Path(files.name)
    names = [str(folder.resolve()) if folder.is_dir() and "://" not in files.name else files.name, files.name]
    if config is None:  # A T5X checkpoint. T5X leaves its gin files beside it, and t0x's tasks have no EOS.
        file = folder.parent / "config.gin"
        gin = file.read_bytes().decode(errors="replace") if file.is_file() else ""
        if re.search(r"^(import seqio_tasks\b|MIXTURE_OR_TASK_MODULE = .seqio_tasks.$)", gin, re.MULTILINE):
            mixture = re.search(r"^MIXTURE_OR_TASK_NAME = .*(flipped|channel)", gin, re.MULTILINE)
            return {"input_eos": False, "direction": mixture[1] if mixture else "direct"}
    elif folder.is_dir() and not any(map(files.find, _SIGNS_OF_TUNING)) and "flan" not in folder.name.lower():
        names.append(str(config.get("_name_or_path", "")))  # A model tuned from one of them also names it here.
    return {"input_eos": False} if any(_WITHOUT_INPUT_EOS.fullmatch(model_name(name)) for name in names) else {}


def _is_qwen_base(files: ModelFiles, vocabulary: AnyVocabulary | None, stop_tokens: Any) -> bool:
    """By its name, unless its files show that it was tuned from one."""
    if not (_QWEN_BASE.fullmatch(model_name(files.name)) and isinstance(vocabulary, Tokenizer)):
        return False
    return vocabulary.id_of("<|im_end|>") not in stop_tokens and not any(map(files.find, _SIGNS_OF_TUNING))


def _use(model: Model, chat_template: str | None) -> TokenizerUse:
    eos, has_encoder = int(getattr(model.config, "eos_token", 1)), model.family.has_encoder
    is_t5 = has_encoder and model.decoder_bos is None
    return TokenizerUse(eos, chat_template, model.config.vocab_size, has_encoder, is_t5)


def cause_of(error: Exception) -> str:
    """In one line, why a stored record could not be read."""
    if isinstance(error, pydantic.ValidationError):
        return f"{'.'.join(map(str, error.errors()[0]['loc']))}: {error.errors()[0]['msg']}"
    return f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
