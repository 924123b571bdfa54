"""What a SeqIO task's metrics and postprocessor gave, as t0x's results."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import seqio

from t0x.evaluation.aggregation import RESERVED, TaskResult
from t0x.evaluation.predictions import Prediction
from t0x.evaluation.seqio_examples import SeqioExample, as_json, given_lengths, needs_lengths, text_of
from t0x.evaluation.seqio_names import TEMPLATE
from t0x.evaluation.seqio_outputs import TaskOutputs


class Logged(NamedTuple):
    """What `seqio.Evaluator` tells its loggers of one task."""

    metrics: Mapping[str, Any]
    targets: Any  # Postprocessed; or None, from a metric object that does not say.
    inferences: Mapping[str, Any]


def predictions_of(outputs: TaskOutputs, logged: Logged, split: str) -> Iterator[Prediction]:
    """An example that is only scored has its target as its one choice."""
    task, vocabulary = outputs.task, outputs.vocabulary
    postprocessed = {"target": logged.targets, "prediction": logged.inferences.get("prediction")}
    for row, example in enumerate(outputs.examples):
        target, score = text_of(task, example, "targets"), [outputs.scores[row]] if outputs.has("scores") else []
        details = {name: as_json(values[row]) for name, values in postprocessed.items() if values is not None}
        fields: dict[str, Any] = {"choices": (target,), "tokens": (len(example.targets),), "target": None}
        if outputs.has("generated"):
            first, *_ = every = outputs.generated[row]
            texts = [str(vocabulary.decode(list(output.tokens))) for output in every]
            golds, answer = details.get("target", target), details.get("prediction", texts[0])
            details |= {"outputs": texts} if len(texts) > 1 else {}
            fields = {
                "choices": (),
                "tokens": (len(first.tokens),),
                "target": target,
                "prediction": texts[0],
                "credits": (float(answer == golds or (isinstance(golds, list) and answer in golds)),),
                "unfinished": vocabulary.eos_id not in first.tokens or None,
            }
        yield Prediction(
            task.name, split, TEMPLATE, row, text_of(task, example, "inputs"), scores=tuple(score),
            truncated=_is_full(outputs, example), details=details or None, **fields,
        )  # fmt: skip


def _is_full(outputs: TaskOutputs, example: SeqioExample) -> bool:
    """SeqIO hands over tokens that are already cut, so a feature that fills its length counts as cut."""
    lengths = given_lengths(outputs.settings).items()
    return any(len(getattr(example, name)) >= length for name, length in lengths) and not needs_lengths(outputs.task)


def task_result(name: str, split: str, logged: Logged, counts: Counter[str]) -> tuple[TaskResult, list[str]]:
    """With notes on the metrics that results cannot hold. The first that they can is the headline."""
    figures, notes, not_finite = {}, [], []
    for metric, value in logged.metrics.items():
        number = np.asarray(value.value if isinstance(value, seqio.metrics.Scalar) else None)
        if number.size != 1 or number.dtype.kind in "OSU":
            notes.append(f"The metric {metric} of {name} is not one number, and is left out.")
        elif not math.isfinite(number.item()):
            notes.append(f"The metric {metric} of {name} is {number.item()}, and is left out.")
            not_finite.append(str(metric))
        else:
            figures[f"seqio_{metric}" if metric in (*RESERVED, "IQR") else str(metric)] = float(number.item())
    headline = next(iter(figures), "none")
    counted: dict[str, Any] = {"headline_rows": counts["scored"], "not_finite": not_finite, **counts}
    return TaskResult(name, split, TEMPLATE, name, metrics=figures, metric=headline, **counted), notes
