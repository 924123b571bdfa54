"""Two tries, row by row."""

import math
from typing import NamedTuple

from t0x.editor.tries import Try
from t0x.evaluation.metrics import ACCURACY
from t0x.evaluation.predictions import Prediction


class Comparison(NamedTuple):
    shared: int  # How many rows both scored. The rest are not compared.
    differing: list[int]
    metric: str | None  # By which one is better on a row. None for rows with no label.
    better: int  # How many rows the first is better on.
    worse: int
    p_value: float


def compare(one: Try, other: Try) -> Comparison:
    pairs = {row: (own, other.predictions[row]) for row, own in one.predictions.items() if row in other.predictions}
    values = [own.metrics or {} for pair in pairs.values() for own in pair]
    # Two headlines may be different metrics, and BLEU has no value for a row.
    metric = next((name for name in (one.result.metric, ACCURACY.name) if all(name in own for own in values)), None)
    gains = {row: _value(first, metric) - _value(second, metric) for row, (first, second) in pairs.items()}
    differing = [row for row, pair in pairs.items() if gains[row] or _answers_differ(*pair)]
    better, worse = sum(gain > 0 for gain in gains.values()), sum(gain < 0 for gain in gains.values())
    return Comparison(len(pairs), differing, metric, better, worse, sign_test(better, worse))


def sign_test(better: int, worse: int) -> float:
    """The two-sided chance of so uneven a split, if each row is as likely to go either way: McNemar's exact test."""
    count = better + worse
    return min(1.0, 2 * sum(math.comb(count, fewer) for fewer in range(min(better, worse) + 1)) / (1 << count))


def _value(prediction: Prediction, metric: str | None) -> float:
    return (prediction.metrics or {})[metric] if metric else 0.0


def _answers_differ(one: Prediction, other: Prediction) -> bool:
    """`good` under one wording and `yes` under another may be the same answer."""
    if one.predicted_text == other.predicted_text:
        return False
    if not (one.choices and other.choices):  # Generated texts can be compared only if they aim at the same words.
        return one.target_text == other.target_text and not (one.is_correct and other.is_correct)
    if set(one.choices) == set(other.choices):
        return True
    if one.target is None:
        return one.prediction != other.prediction
    # Two wrong answers in other words can be told apart only by place, and only where there are several to give.
    is_same_order = len(one.choices) == len(other.choices) > 2 and one.target == other.target
    return is_same_order and one.prediction != other.prediction
