"""Rows from TensorFlow Datasets, under the Hub's field names, which are the ones that templates read."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from t0x.prompts.template import Row
from t0x.sources.rows import DownloadError, MissingDataError, Rows

_LETTERS = "ABCDE"
_SPLIT_NAMES = {("winogrande", "train"): "train_xl", ("race", "validation"): "dev"}
_SENTENCE_END = re.compile(r"(?<=[.!?]) ")


def read_tfds(name: str, split: str, has_rounds: bool = False) -> Rows:
    builder = name.partition("/")[0]
    if has_rounds:
        split, _, round = split.partition("_")
        name, split = f"{name}/{round}", split.replace("dev", "validation")
    rows = read_records(name, _SPLIT_NAMES.get((builder, split), split))
    if builder == "race":
        return _one_row_per_question(rows)
    return rows.map(lambda row: {**row, **ADAPTERS[builder](row)}) if builder in ADAPTERS else rows


def read_records(name: str, split: str) -> Rows:
    """A data source has random access, so nothing is scanned before the first batch."""
    try:
        records = tfds.data_source(name, split=split)
    except Exception as error:  # Its errors for a download, a checksum and an archive share no other base.
        is_absent = isinstance(error, ValueError | AssertionError)  # The second is for a manual download.
        kind = MissingDataError if is_absent else DownloadError
        raise kind(f"{name} did not load from TFDS: {' '.join(str(error).split()) or type(error).__name__}") from error
    return Rows(len(records), lambda index: _plain(records[index]))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value


def _one_row_per_question(articles: Rows) -> Rows:
    questions = [
        {"article": row["article"], "question": question, "options": options, "answer": answer}
        for row in map(articles.read, range(articles.count))
        for question, options, answer in zip(row["questions"], row["options"], row["answers"], strict=False)
    ]
    return Rows(len(questions), questions.__getitem__)


def _letter(index: int) -> str:
    return _LETTERS[index] if index >= 0 else ""


def _arc(row: Row) -> Row:
    choices = {"text": row["choices"]["text"], "label": [_letter(index) for index in row["choices"]["label"]]}
    return {"choices": choices, "answerKey": _letter(row["answerKey"])}


def _openbookqa(row: Row) -> Row:
    letters = list(_LETTERS[:4])
    choices = {"text": [row["question"][f"choice_{letter}"] for letter in letters], "label": letters}
    return {"question_stem": row["question"]["stem"], "choices": choices, "answerKey": _letter(row["answerKey"])}


def _hellaswag(row: Row) -> Row:
    """`ctx_b` is the unfinished sentence at the end of the context, if there is one."""
    context = row["context"]
    *finished, last = _SENTENCE_END.split(context)
    is_open = bool(finished) and not last.endswith((".", "!", "?"))
    first, second = (" ".join(finished), last) if is_open else (context, "")
    return {"ctx": context, "ctx_a": first, "ctx_b": second, "label": str(row["label"])}


def _story_cloze(row: Row) -> Row:
    # Templates join the four with white space, so a misplaced boundary changes no T5 token.
    sentences = [*_SENTENCE_END.split(row["context"], maxsplit=3), "", "", ""]
    return {
        **{f"input_sentence_{number}": sentences[number - 1] for number in range(1, 5)},
        **{f"sentence_quiz{number}": ending for number, ending in enumerate(row["endings"], 1)},
        "answer_right_ending": row["label"],
    }


# The fields to add or replace, by builder.
ADAPTERS: dict[str, Callable[[Row], Row]] = {
    "ag_news_subset": lambda row: {"text": f"{row['title']} {row['description']}"},
    "ai2_arc": _arc,
    "anli": lambda row: {"premise": row["context"]},
    "hellaswag": _hellaswag,
    "openbookqa": _openbookqa,
    "story_cloze": _story_cloze,
    "winogrande": lambda row: {"answer": str(row["label"] + 1) if row["label"] >= 0 else ""},
}
