"""The table that an evaluation prints."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tabulate

from t0x.evaluation.aggregation import COUNTS, DatasetResult, TaskResult
from t0x.evaluation.metrics import ACCURACY
from t0x.evaluation.seqio_names import SEQIO, TEMPLATE
from t0x.evaluation.settings import EvalSettings
from t0x.scoring.decoding_settings import DECODING_SETTINGS

_PROTOCOL = "method cloze normalization shots fixed_shots label_words corruption strong_shuffle rouge_stemming".split()
_CONVENTIONS = ("input_eos", "chat_template", "control_tokens")


def results_table(
    tasks: Sequence[TaskResult], datasets: Sequence[DatasetResult], missing: Sequence[str], form: str
) -> str:
    if not datasets:
        figures = list(dict.fromkeys(name for task in tasks for name in task.metrics))
        rows = [[t.dataset, t.template, *map(t.metrics.get, figures), *(getattr(t, c) for c in COUNTS)] for t in tasks]
        return _tabulated(rows, ["dataset", "template", *figures, *COUNTS], form, texts=2)
    headlines = {result.metric for result in datasets}
    figures = list(dict.fromkeys(name for result in datasets for name in result.metrics))
    named = ["metric"] * (headlines != {ACCURACY.name} or tasks[0].template == TEMPLATE)
    figures = figures if named else [name for name in figures if name not in headlines]
    counts = [*COUNTS, *["shots_dropped"] * any(task.shots_dropped for task in tasks)]
    lines: list[dict[str, Any]] = []
    for result in datasets:
        own = [task for task in tasks if (task.dataset, task.split) == (result.dataset, result.split)]
        others = {other.metric for other in datasets if (other.dataset, other.split) == (result.dataset, result.split)}
        own = [task for task in own if task.metric == result.metric or len(others) == 1]
        totals = {count: sum(getattr(task, count) for task in own) for count in counts}
        name = result.dataset + "*" * result.trained_on
        lines.append(vars(result) | result.metrics | totals | {"dataset": name, "IQR": result.iqr})
    lines += _totals(lines, tasks, datasets, missing)
    headers = ["dataset", "split", "prompts", *named, "median", "IQR", "mean", *figures, *counts]
    return _tabulated([[line.get(name) for name in headers] for line in lines], headers, form, texts=1)


def _totals(
    lines: Sequence[Mapping[str, Any]],
    tasks: Sequence[TaskResult],
    datasets: Sequence[DatasetResult],
    missing: Sequence[str],
) -> list[dict[str, Any]]:
    has_own_scales = any(task.template == TEMPLATE for task in tasks) and len({d.metric for d in datasets}) > 1
    if len(lines) < 2 or has_own_scales:
        return []
    average = {name: float(np.mean([line[name] for line in lines])) for name in ("median", "IQR", "mean")}
    totals = [{"dataset": average_label(len({(d.dataset, d.split) for d in datasets}), len(missing))} | average]
    # The subjects of one benchmark, as in MMLU, which is also quoted over all its rows.
    kinds = {(result.dataset.partition("/")[0], result.metric, result.prompts) for result in datasets}
    if len(kinds) == 1 and kinds.pop()[1:] == (ACCURACY.name, 1):
        scored = [task for task in tasks if task.headline is not None]
        share = np.average([task.metrics[task.metric] for task in scored], weights=[t.headline_rows for t in scored])
        totals.append({"dataset": "all rows", "mean": float(share), "scored": sum(task.scored for task in scored)})
    return totals


def average_label(splits: int, missing: int) -> str:
    return f"average over {splits} of {splits + missing}" if missing else "average"


def _tabulated(rows: Sequence[Sequence[Any]], headers: Sequence[str], form: str, texts: int) -> str:
    formats = float_formats(rows, headers)
    return str(tabulate.tabulate(rows, headers, form, floatfmt=formats, disable_numparse=list(range(texts))))


def float_formats(rows: Sequence[Sequence[Any]], headers: Sequence[str]) -> list[str]:
    return [".1f" if name == "IQR" else float_format(row[place] for row in rows) for place, name in enumerate(headers)]


def float_format(cells: Iterable[Any]) -> str:
    """A column of small numbers, as a user's metric may give, keeps more digits."""
    return ".3f" if 0 < max((abs(cell) for cell in cells if isinstance(cell, float)), default=0) < 1 else ".1f"


def footer(settings: Mapping[str, Any], datasets: Sequence[DatasetResult]) -> list[str]:
    """How the model was asked."""
    settings = {**settings, "normalization": None} if settings["method"] == SEQIO else settings
    protocol = ", ".join(f"{name}={settings[name]}" for name in _PROTOCOL if settings.get(name))
    decoding = ((name, settings.get(name), EvalSettings.recorded_default(name)) for name in sorted(DECODING_SETTINGS))
    protocol += "".join(f", {name}={value}" for name, value, default in decoding if value not in (None, default))
    what = "Each dataset's own metric" if datasets else "Predictions for rows with no label"
    if settings["method"] == SEQIO:
        what = "Each SeqIO task's own metrics"
    elif {result.metric for result in datasets} == {ACCURACY.name}:
        what = "Accuracy in percent"
    conventions = ", ".join(f"{name}={settings[name]}" for name in _CONVENTIONS if name in settings)
    return [f"{what}, with {protocol}.", *[f"Conventions: {conventions}."] * bool(conventions)]
