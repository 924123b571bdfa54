"""The model's output for a query, read as a prediction."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from t0x.errors import T0xError
from t0x.evaluation.methods.base import Answer
from t0x.evaluation.predictions import Prediction, choose
from t0x.evaluation.queries import Asked, is_truncated

# A method's details under these names are fields of the prediction. Others go in its `details`.
_OPTIONAL = {field.name for field in dataclasses.fields(Prediction) if field.default is None} - {"details", "metrics"}


def predict(asked: Asked, output: Sequence[Any]) -> Prediction:
    _, example, query = asked
    answer, task = query.read(output), example.task  # In ranking, this is `normalization.read_normalized`.
    if not isinstance(answer, Answer):
        raise _bad_answer(asked, f"{type(answer).__name__} in place of a t0x.Answer")
    fields = _generated(asked, output, answer) if query.max_tokens else _ranked(asked, output, answer)
    fields |= {
        "truncated": is_truncated(example, query),
        "lost_characters": example.lost_characters or None,
        "references": example.prompt.references or None if example.prompt.target else None,
        "details": {name: value for name, value in answer.details.items() if name not in _OPTIONAL} or None,
    }
    fields |= {name: value for name, value in answer.details.items() if name in _OPTIONAL}
    return Prediction(task.dataset.name, example.split.split, task.template.name, example.row, query.input, **fields)


def _ranked(asked: Asked, scores: Sequence[Any], answer: Answer) -> dict[str, Any]:
    prompt, choices = asked.example.prompt, asked.example.choices
    if len(answer.scores) != len(choices) or not all(map(math.isfinite, answer.scores)):
        raise _bad_answer(asked, f"the scores {list(answer.scores)} for {len(choices)} choices")
    sums = tuple(score.log_likelihood for score in scores[: len(choices)])
    return choose(sums, answer.scores) | {
        "choices": choices,
        "scores": sums,
        "tokens": tuple(score.tokens for score in scores[: len(choices)]),
        "target": prompt.target_index if prompt.target else None,
        "credits": prompt.credits and tuple(prompt.credits[choice] for choice in choices),
    }


def _generated(asked: Asked, tokens: Sequence[int], answer: Answer) -> dict[str, Any]:
    prompt = asked.example.prompt
    if answer.text is None:
        raise _bad_answer(asked, "an answer with no text")
    credit = (
        prompt.credits.get(answer.text, 0.0) if prompt.credits else answer.text in (prompt.target, *prompt.references)
    )
    return {
        "choices": (),
        "scores": (),
        "tokens": (len(tokens),),
        "target": prompt.target or None,
        "prediction": answer.text,
        "credits": (float(credit),) if prompt.target else None,
    }


def _bad_answer(asked: Asked, what: str) -> T0xError:
    example = asked.example
    return T0xError(
        f"On row {example.row} of {example.task.name}, the method {example.settings.method.name} gave {what}."
    )
