"""Whether a model is right as often as it is sure."""

import bisect
import html
import itertools
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tabulate

from t0x.analysis.saved import Given, Saved, log_probabilities
from t0x.errors import T0xError, unknown_name
from t0x.evaluation.predictions import Prediction

TABLES = ("datasets", "prompts", "bins")
_FIGURES = ("accuracy", "confidence", "calibration_error")
_MOST_BINS = 1000

Line = dict[str, Any]


@dataclass(frozen=True, repr=False)
class Calibration:
    """What `measure_calibration` returns. It prints as a table. Each attribute is a list of dicts, in percent.

    Attributes:
        datasets: For each split, the median over its `prompts` of `accuracy`, `confidence` and `calibration_error`.
        prompts: The same for each `template`, with its number of `rows`.
        bins: For each template and bin that has rows: its `lower` and `upper` end, `rows`, `accuracy` and `confidence`.
    """

    datasets: list[Line]
    prompts: list[Line]
    bins: list[Line]
    bin_count: int

    def to_pandas(self, table: str = "prompts") -> Any:
        """`datasets`, `prompts` or `bins`."""
        import pandas

        return pandas.DataFrame(self._lines(table))

    def as_text(self, table: str = "datasets", form: str = "simple") -> str:
        lines = self._lines(table)
        texts = [place for place, cell in enumerate(lines[0].values()) if isinstance(cell, str)]
        rows = [list(line.values()) for line in lines]
        note = f"In percent, with {self.bin_count} bins of equal width."
        note += " Each figure is the median over the prompts." * (table == "datasets")
        shown = tabulate.tabulate(rows, list(lines[0]), form, floatfmt=".1f", disable_numparse=texts)
        return f"{shown}<p>{html.escape(note)}</p>" if form == "html" else f"{shown}\n{note}"

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_text(form="html")

    def _lines(self, table: str) -> list[Line]:
        if table not in TABLES:
            raise unknown_name("table", table, TABLES)
        return list(getattr(self, table))


def measure_calibration(results: Given, bins: int = 10) -> Calibration:
    """The expected calibration error of each prompt, from what `evaluate` returned or from its folder.

    A row's confidence is the probability of its predicted choice, in a softmax over the scores that were ranked. Rows
    go into `bins` bins of equal width by confidence. The error is the gap between a bin's accuracy and its mean
    confidence, averaged over the rows.
    """
    if type(bins) is not int or not 1 <= bins <= _MOST_BINS:
        raise T0xError(f"The number of bins must be a whole number from 1 to {_MOST_BINS:,}, not {bins!r}.")
    saved = Saved(results)
    datasets, prompts, all_bins = [], [], []
    for (dataset, split), tasks in saved.splits.items():
        names, lines = {"dataset": dataset, "split": split}, list[Line]()
        for task in tasks:
            if own := _binned(saved.predictions(task), bins):
                all_bins += [names | {"template": task.template} | line for line in own]
                lines.append(names | {"template": task.template} | _over_bins(own))
        if lines:
            medians = {name: statistics.median(line[name] for line in lines) for name in _FIGURES}
            datasets.append(names | {"prompts": len(lines)} | medians)
            prompts += lines
    if not prompts:
        raise T0xError("Calibration needs labelled rows with scored choices, and these results have none.")
    return Calibration(datasets, prompts, all_bins, bins)


def _binned(predictions: Iterable[Prediction], count: int) -> list[Line]:
    """A bin holds its upper end."""
    ends = [number / count for number in range(count + 1)]
    sums = np.zeros((count, 3))
    for prediction in (p for p in predictions if len(p.choices) > 1 and p.target is not None):
        # A choice that is there twice is one answer.
        is_predicted = [choice == prediction.predicted_text for choice in prediction.choices]
        confidence = float(np.exp(log_probabilities(prediction))[is_predicted].sum())
        place = bisect.bisect_left(ends, round(confidence, 12), 1, count) - 1
        sums[place] += 1, 100 * prediction.is_correct, 100 * confidence
    return [
        {"lower": 100 * lower, "upper": 100 * upper, "rows": int(rows)}
        | {"accuracy": right / rows, "confidence": confidence / rows}
        for (lower, upper), (rows, right, confidence) in zip(itertools.pairwise(ends), sums.tolist(), strict=True)
        if rows
    ]


def _over_bins(bins: list[Line]) -> Line:
    gaps = [line | {"calibration_error": abs(line["accuracy"] - line["confidence"])} for line in bins]
    rows = [line["rows"] for line in bins]
    return {"rows": sum(rows)} | {name: statistics.fmean([line[name] for line in gaps], rows) for name in _FIGURES}
