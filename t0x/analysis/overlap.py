"""The rows that two evaluations have in common. Names do not tell, since a user's rows are all `test` by default."""

from collections.abc import Mapping, Sequence
from typing import Any

from t0x.analysis.saved import Saved
from t0x.evaluation.aggregation import TaskResult
from t0x.evaluation.predictions import Prediction
from t0x.evaluation.settings import NO_EFFECT_ON_RESULTS

_OWN_ROWS = ("data", "own_datasets")
# Any other setting may change the text of a row.
_KEEP_THE_TEXT = {*_OWN_ROWS, *"data_dir tasks split limit sample metrics parameters".split(), *NO_EFFECT_ON_RESULTS}


def shared_rows(first: Saved, second: Saved, pairs: Sequence[tuple[TaskResult, TaskResult]]) -> set[int]:
    """By their numbers in `first`. `pairs` has each prompt's result in both."""
    settings = first.results.settings, second.results.settings
    are_named = not any(own.get(name) for own in settings for name in _OWN_ROWS)
    with_same_text: set[int] = set()
    with_same_number: set[int] = set()
    same_places = same_answers = True
    for ours, theirs in pairs:
        texts, targets = set(), {}
        for prediction in second.predictions(theirs):
            texts.add(_text(prediction))
            targets[prediction.row] = prediction.target, prediction.target_text
        for prediction in first.predictions(ours):
            if _text(prediction) in texts:
                with_same_text.add(prediction.row)
            if prediction.row in targets and ours.split == theirs.split:
                with_same_number.add(prediction.row)
                same_places &= targets[prediction.row][0] in (prediction.target, None)
                same_answers &= targets[prediction.row][1] in (prediction.target_text, None)
    if are_named:
        is_one_table = pairs[0][0].dataset == pairs[0][1].dataset
    else:  # Where texts cannot show it, the same labels at the same row numbers do.
        is_one_table = (same_places or same_answers) and not _write_rows_alike(*settings)
    return with_same_text | (with_same_number if is_one_table else set())


def _text(prediction: Prediction) -> int:
    return hash((prediction.input, frozenset(prediction.choices)))


def _write_rows_alike(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    names = (first.keys() | second.keys()) - _KEEP_THE_TEXT
    return not first.get("shots") and all(first.get(name) == second.get(name) for name in names)
