"""Postprocessors and metrics, in the forms that `seqio.Evaluator` calls. The numbers come from t0x's own metrics."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from t0x.evaluation.aggregation import Tally, TaskResult
from t0x.evaluation.metrics import template_metrics
from t0x.evaluation.predictions import Prediction
from t0x.prompts.template import Template

Candidate = tuple[tuple[int, int], float]  # (row, choice), and the credit that the choice earns.


def as_text(text: str, example: Mapping[str, Any] | None = None, is_target: bool = False) -> str | list[str]:
    """An answer; or for a target, every gold answer of its row."""
    if not is_target:
        return text.strip()
    references = (example or {}).get("references", ())
    return [one.decode() if isinstance(one, bytes) else str(one) for one in references] or [text.strip()]


def for_generation(template: Template) -> list[Callable[..., dict[str, float]]]:
    """The metrics that `t0x eval --method generate` gives the template."""

    def generation(targets: Sequence[Sequence[str]], predictions: Sequence[str]) -> dict[str, float]:
        tally = Tally(template_metrics(template, is_ranked=False))
        for row, (target, answer) in enumerate(zip(targets, predictions, strict=True)):
            golds = [target] if isinstance(target, str) else target
            tally.add(Prediction("", "", "", row, "", (), (), (), golds[0], False, answer, references=golds))
        return tally.result(TaskResult("", "", "", "")).metrics

    return [generation]


def as_candidate(output: Any, example: Mapping[str, Any], is_target: bool = False) -> Any:
    if not is_target:
        return output
    return tuple(map(int, example["idx"])), float(example.get("credit", example["is_correct"]))


def rank_classification(targets: Sequence[Candidate], scores: Sequence[float]) -> dict[str, float]:
    """Accuracy in percent, with partial credit. The first of a tie wins. An invalid row has one choice, worth 0."""
    rows = defaultdict(list)
    for ((row, choice), credit), score in zip(targets, scores, strict=True):
        if not math.isfinite(score):
            raise ValueError(f"Choice {choice} of row {row} has the non-finite score {score}.")
        rows[row].append((-float(score), choice, credit))
    return {"accuracy": 100 * statistics.fmean(min(candidates)[-1] for candidates in rows.values())}
