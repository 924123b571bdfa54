"""The answer to "which run is better, and where": each difference with its interval, as tables and as sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from t0x.reports import bootstrap
from t0x.reports.comparison import Comparison, Difference
from t0x.reports.dataset_names import shortened_label
from t0x.reports.formats import Cell, Estimate, Table
from t0x.reports.runs import Split, SplitRecord, can_average, split_labels

STATISTICS = ("median", "mean")  # Over prompts, in the order of the bootstrap's columns.
_ROUNDING = 1e-9
_MOST_NAMED = 11

Verdict = Literal["better", "worse", "unclear", "constant"]


@dataclass(frozen=True)
class Interval:
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: Verdict | None = None  # None if there is no interval.

    def cell(self, digits: str) -> Estimate | None:
        if self.difference is None:
            return None
        figure = format(self.difference, "+" + digits)
        if self.verdict in (None, "constant"):
            return Estimate(f"{figure} ({self.verdict or 'no interval'})")
        text = f"{figure} [{self.low:{digits}}, {self.high:{digits}}]"
        if self.verdict == "unclear":
            return Estimate(text)
        return Estimate(f"{'↑' if self.difference > 0 else '↓'} {text}", self.verdict)


@dataclass(frozen=True)
class Line:
    """A run against the baseline, on one split or on the average of several."""

    run: str
    split: Split | None
    label: str
    rows: int | None
    intervals: list[Interval]  # For each of STATISTICS.
    unlike: list[str]


def difference_lines(comparison: Comparison) -> list[Line]:
    labels, _ = split_labels(comparison.baseline.splits)
    name = comparison.run.name
    lines = [
        Line(
            name,
            own.split,
            labels[own.split],
            own.rows,
            _intervals(comparison, [own]),
            [*comparison.settings, *own.unlike],
        )
        for own in comparison.differences
    ]
    paired = [own for own in comparison.differences if own.resampled is not None]
    if can_average([own.split for own in paired]):
        label = f"average of {len(paired)}"
        lines.append(Line(name, None, label, None, _intervals(comparison, paired), comparison.unlike))
    return lines


def _intervals(comparison: Comparison, differences: Sequence[Difference]) -> list[Interval]:
    """Of their average, with 95% percentile intervals."""
    each = [own.resampled for own in differences if own.resampled is not None]
    if not each:
        return [Interval() for _ in STATISTICS]
    whole, *resamples = np.mean([own[: min(map(len, each))] for own in each], axis=0).tolist()
    if not resamples:
        return [Interval(difference) for difference in whole]
    lows, highs = np.nanpercentile(resamples, [2.5, 97.5], axis=0).tolist()
    records = [run.splits[own.split] for own in differences for run in (comparison.baseline, comparison.run)]
    directions = {record.result.higher_is_better for record in records}
    intervals = []
    for statistic, difference, low, high in zip(STATISTICS, whole, lows, highs, strict=True):
        verdict: Verdict = "unclear"
        if high - low < _ROUNDING and all(_rests_on_constants(record, statistic) for record in records):
            verdict = "constant"
        # An average of a score and an error rate has no better side.
        elif (low > _ROUNDING or high < -_ROUNDING) and len(directions) == 1:
            verdict = "better" if (low > 0) in directions else "worse"
        intervals.append(Interval(difference, low, high, verdict))
    return intervals


def _rests_on_constants(record: SplitRecord, statistic: str) -> bool:
    """Whether the prompts that decide the statistic each give one answer on every row."""
    if statistic == "mean":
        return all(prompt.constant for prompt in record.prompts.values())
    ordered = sorted(record.headlines)
    middle = {ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]}
    return middle <= {prompt.task.headline for prompt in record.prompts.values() if prompt.constant}


def differences_table(
    comparisons: Sequence[Comparison], lines: Sequence[Line], names: Sequence[str], digits: str, shown: str
) -> Table:
    """`names` are the fields of a split that get a column. People are shown one of STATISTICS."""
    rows: list[list[Cell]] = [
        [
            line.run,
            *(line.split[: len(names)] if line.split else [line.label, *[None] * (len(names) - 1)]),
            line.rows,
            *(figure for own in line.intervals for figure in (own.difference, own.low, own.high)),
            ", ".join(line.unlike),
            *(own.verdict for own in line.intervals),
        ]
        for line in lines
    ]
    figures = [f"{statistic} {part}" for statistic in STATISTICS for part in ("difference", "low", "high")]
    header = ["run", *names, "rows", *figures, "differs in", *(f"{statistic} verdict" for statistic in STATISTICS)]
    return Table("", header, rows, for_people=_in_cells(comparisons, lines, digits, shown) if lines else None)


def _in_cells(comparisons: Sequence[Comparison], lines: Sequence[Line], digits: str, statistic: str) -> Table:
    baseline, runs = comparisons[0].baseline, [comparison.run.name for comparison in comparisons]
    intervals = {(line.label, line.run): line.intervals[STATISTICS.index(statistic)] for line in lines}
    labels = list(dict.fromkeys(line.label for line in sorted(lines, key=lambda line: line.split is None)))
    cells = [[intervals.get((label, run), Interval()).cell(digits) for run in runs] for label in labels]
    caption = (
        f"Each run minus {baseline.name}, in the {statistic} over prompts, with a 95% interval from "
        f"{bootstrap.RESAMPLES:,} paired resamples of the rows. An arrow marks an interval that excludes zero. "
    )
    if any(own.verdict == "constant" for own in intervals.values()):
        caption += "Constant: the prompts give one answer on every row, so resampling says nothing. "
    caption += split_labels(baseline.splits)[1]
    if len(labels) == 1 and len(runs) > 1:
        return Table(caption, ["run", shortened_label(labels[0])], list(zip(runs, cells[0], strict=True)))
    return Table(caption, ["dataset", *runs], [[label, *own] for label, own in zip(labels, cells, strict=True)])


def findings(comparison: Comparison, lines: Sequence[Line], digits: str) -> str:
    """A paragraph on how the run's medians stand to the baseline's."""
    own = [line for line in lines if line.run == comparison.run.name]
    return " ".join(_sentences(comparison, own, digits))


def _sentences(comparison: Comparison, lines: Sequence[Line], digits: str) -> Iterator[str]:
    run, baseline = comparison.run.name, comparison.baseline.name
    if len(lines) != 1 and not (lines and lines[-1].split is None):
        yield f"{run} and {baseline} have no {'average' if lines else 'split'} in common."
    else:
        overall = lines[-1].intervals[0]
        where = f"on {shortened_label(lines[-1].label)}" if lines[-1].split else f"on the {lines[-1].label} splits"
        figure = (overall.cell(digits) or "their rows cannot be paired").lstrip("↑↓ ")
        if overall.verdict in ("better", "worse"):
            yield f"{run} is {overall.verdict} than {baseline} {where}: {figure}."
        elif overall.verdict == "unclear":
            yield f"{run} is not clearly better or worse than {baseline} {where}: {figure}."
        else:
            cause = ", since their predictions are constant" * (overall.verdict == "constant")
            yield f"{run} cannot be ranked against {baseline} {where}{cause}: {figure}."
    splits = [line for line in lines if line.split]
    for verdict in ("better", "worse") if len(splits) > 1 else ():
        if labels := [line.label for line in splits if line.intervals[0].verdict == verdict]:
            named = f": {', '.join(map(shortened_label, labels))}" * (len(labels) <= _MOST_NAMED)
            yield f"It is {verdict} on {len(labels)} of {len(splits)} splits{named}."
    if comparison.unlike:
        yield f"The runs differ in {', '.join(comparison.unlike)}."
    records = [one.splits[own.split] for one in (comparison.run, comparison.baseline) for own in comparison.differences]
    if any(record.result.trained_on for record in records):
        yield "Not every score is zero-shot."
