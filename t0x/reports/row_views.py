"""Rows as the page shows them: a sample of a prompt's errors, or of the rows on which runs disagree."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from t0x.evaluation.normalization import normalized
from t0x.evaluation.predictions import Prediction
from t0x.reports.layout import MINUS
from t0x.reports.prompt_record import PromptRecord, checksum
from t0x.reports.side_by_side import SideBySide

_FEWEST_DIGITS, _MOST_DIGITS = 2, 6


class Answer(NamedTuple):
    run: str
    prediction: Prediction
    scores: list[str]  # For each choice, the score that decided.


class RowView(NamedTuple):
    row: int
    questions: list[list[Answer]]  # Runs that were given the same input and choices are together.


def errors(run: str, record: PromptRecord, normalizations: Mapping[str, str | None], most: int) -> list[RowView]:
    wrong = np.flatnonzero(record.is_wrong).tolist()
    # Not the first errors, as a file may be sorted by label. A hash favours the same rows in every run.
    sample = heapq.nlargest(most, wrong, key=lambda index: checksum(record.rows[index]))
    return sorted((_view({run: record.prediction(index)}, normalizations) for index in sample), key=lambda own: own.row)


def disagreements(prompt: SideBySide, normalizations: Mapping[str, str | None], most: int) -> list[RowView]:
    """Rows that change a score come before those on which all runs are wrong in different ways."""
    if (found := prompt.disagreements) is None:
        return []
    matters = np.count_nonzero(found.gains, axis=0) > 0
    sample = heapq.nlargest(most, range(len(found.rows)), key=lambda n: (matters[n], checksum(int(found.rows[n]))))
    return [_view(prompt.predictions(found.indices[:, n].tolist()), normalizations) for n in sorted(sample)]


def _view(predictions: Mapping[str, Prediction], normalizations: Mapping[str, str | None]) -> RowView:
    questions = defaultdict(list)
    for run, p in predictions.items():
        answer = Answer(run, p, _apart(_deciding_scores(p, normalizations[run])))
        questions[p.input, p.instruction, tuple(p.choices), p.target].append(answer)
    return RowView(p.row, list(questions.values()))


def _deciding_scores(p: Prediction, normalization: str | None) -> Sequence[float]:
    if p.final_scores is None and p.choices and normalization in ("token", "character", "unconditional"):
        return normalized(normalization, p.choices, p.scores, p.tokens, p.unconditional_scores)  # Formats 1 and 2.
    return p.final_scores or p.scores


def _apart(scores: Sequence[float]) -> list[str]:
    """With enough digits that the winner does not seem tied."""
    best = sorted(set(scores))[-2:]
    enough = (n for n in range(_FEWEST_DIGITS, _MOST_DIGITS) if len({round(score, n) for score in best}) == len(best))
    digits = next(enough, _MOST_DIGITS)
    return [f"{score:z.{digits}f}".replace("-", MINUS) for score in scores]
