"""The tables of a report."""

import dataclasses
from collections.abc import Callable, Iterable

import numpy as np

from t0x.evaluation.aggregation import COUNTS, DatasetResult, TaskResult
from t0x.evaluation.metrics import ACCURACY, OTHER_FIGURES, TEXT_FIGURES
from t0x.evaluation.seqio_names import SEQIO
from t0x.evaluation.table import average_label, float_format
from t0x.reports import bootstrap
from t0x.reports.comparison import Comparison
from t0x.reports.curves import TRAINING_LOSS, Curves
from t0x.reports.formats import Cell, Table
from t0x.reports.published import published_beside
from t0x.reports.runs import RunRecord, Split, SplitRecord, can_average, records_by_split
from t0x.reports.seeds import seeds_table


def make_tables(runs: list[RunRecord], comparisons: list[Comparison], curves: list[Curves]) -> dict[str, Table]:
    """By name, without those that would be empty."""
    tables = {"seeds": seeds_table(runs, curves), "learning": _learning(curves)}
    if runs:
        of_results = {
            "published": _published(runs),
            "differences": _differences(runs[0], comparisons),
            "generation": _generation(runs),
            "metrics": _users_metrics(runs),
            "datasets": _datasets(runs),
            "prompts": _prompts(runs),
        }
        digits = _float_format(runs)
        of_results = {name: dataclasses.replace(table, float_format=digits) for name, table in of_results.items()}
        tables = {"accuracy": _accuracy(runs)} | tables | of_results
    return {name: table for name, table in (tables | {"curves": _curves(curves)}).items() if table.rows}


def _is_t0xs(run: RunRecord, figure: str) -> bool:
    return run.settings["method"] != SEQIO and figure in (*TEXT_FIGURES, *OTHER_FIGURES)


def _float_format(runs: list[RunRecord]) -> str:
    """t0x's own metrics are in percent. A user's may be small, and need more digits."""
    figures = ((run, *item) for run in runs for own in run.splits.values() for item in own.result.metrics.items())
    return "z" + max((float_format([x]) for run, name, x in figures if not _is_t0xs(run, name)), default=".1f")


def _learning(curves: list[Curves]) -> Table:
    rows: list[list[Cell]] = [
        [run.name, str(figure), *(cell for step in (min(points), max(points)) for cell in (step, float(points[step])))]
        for run in curves
        for figure, points in run.points.items()
    ]
    return Table("The ends of each curve.", ["run", "figure", "first step", "first", "last step", "last"], rows, "z.3f")


def _curves(curves: list[Curves]) -> Table:
    rows: list[list[Cell]] = [
        [run.name, str(figure), step, value]
        for run in curves
        for figure, points in run.points.items()
        for step, value in (() if figure == TRAINING_LOSS else points.items())
    ]
    caption = "Each evaluated step. The training loss is in each run's metrics.jsonl."
    return Table(caption, ["run", "figure", "step", "value"], rows, "z.3f")


def measure(splits: Iterable[Split]) -> str:
    """What the headlines of these splits are."""
    metrics = list(dict.fromkeys(split.metric for split in splits))
    return "Accuracy in percent" if metrics == [ACCURACY.name] else " or ".join(metrics)


def _names(split: Split, runs: list[RunRecord]) -> dict[str, Cell]:
    """The metric is named unless it is accuracy everywhere."""
    is_plain = all(other.metric == ACCURACY.name for run in runs for other in run.splits)
    return {name: value for name, value in split._asdict().items() if name != "metric" or not is_plain}


def _accuracy(runs: list[RunRecord]) -> Table:
    def cell(record: SplitRecord) -> str:
        return f"{record.result.median:{digits}} ({record.result.iqr:{digits}})" + "*" * record.result.trained_on

    digits = _float_format(runs)
    by_split = records_by_split(runs)
    rows: list[list[Cell]] = [
        [
            *_names(split, runs).values(),
            _each(record.size for record in records.values()),
            _each(len(record.prompts) for record in records.values()),
            *(cell(records[run.name]) if run.name in records else None for run in runs),
        ]
        for split, records in by_split.items()
    ]
    caption = f"{measure(by_split)}: the median over prompts, and (the interquartile range)."
    names = list(_names(next(iter(by_split)), runs))
    if can_average(common := [split for split, records in by_split.items() if len(records) == len(runs)]):
        averages = [
            np.mean([(run.splits[s].result.median, run.splits[s].result.iqr) for s in common], 0) for run in runs
        ]
        missing = {label for run in runs for label in run.missing}
        label = average_label(len({split[:2] for split in common}), len(missing))
        rows.append([label, *[None] * (len(names) + 1), *(f"{m:{digits}} ({iqr:{digits}})" for m, iqr in averages)])
        if len(common) < len(by_split):
            caption += f" The average is over the {len(common)} splits that every run has."
    return Table(caption, [*names, "rows", "prompts", *(run.name for run in runs)], rows)


def _each(counts: Iterable[int]) -> Cell:
    """One count if the runs agree on it, or else each run's."""
    first, *others = every = list(counts)
    return first if set(others) <= {first} else "/".join(f"{count:,}" for count in every)


def _published(runs: list[RunRecord]) -> Table:
    """A line for each statistic, so that a mean never stands beside a median."""
    by_split = records_by_split(runs)
    found = {split: published_beside(split, records.values()) for split, records in by_split.items()}
    every = [series for accuracies in found.values() for series in accuracies]
    models = list(dict.fromkeys(series.model for series in every))
    rows: list[list[Cell]] = []
    for split, accuracies in found.items():
        for statistic in ("mean", "median"):
            # The accuracy of a single prompt is shown among the means.
            theirs = {s.model: a for s, a in accuracies.items() if (s.statistic == "median") == (statistic == "median")}
            ours = {name: getattr(record.result, statistic) for name, record in by_split[split].items()}
            if theirs:
                rows.append([*split[:2], statistic, *(ours.get(run.name) for run in runs), *map(theirs.get, models)])
    caption = "Beside published (†) zero-shot accuracies, on complete splits. GPT-3 and BIG-bench have one prompt."
    header = ["dataset", "split", "statistic", *(run.name for run in runs), *(f"{model}†" for model in models)]
    return Table(" ".join([caption, *dict.fromkeys(series.source for series in every)]), header, rows)


def _differences(baseline: RunRecord, comparisons: list[Comparison]) -> Table:
    rows: list[list[Cell]] = []
    runs = [baseline, *(comparison.run for comparison in comparisons)]
    names = list(_names(next(iter(baseline.splits)), runs))
    for comparison in comparisons:
        name = comparison.run.name
        for own in comparison.differences:
            figures = [None] * 6 if own.resampled is None else bootstrap.intervals(own.resampled)
            unlike = ", ".join([*comparison.settings, *own.unlike])
            rows.append([name, *_names(own.split, runs).values(), own.rows, *figures, unlike])
        paired = [own.resampled for own in comparison.differences if own.resampled is not None]
        if can_average([own.split for own in comparison.differences if own.resampled is not None]):
            average = bootstrap.intervals(np.mean([own[: min(map(len, paired))] for own in paired], axis=0))
            rows.append(
                [name, f"average of {len(paired)}", *[None] * len(names), *average, ", ".join(comparison.unlike)]
            )
    caption = (
        f"Each run minus {baseline.name}, in points, with a 95% interval from {bootstrap.RESAMPLES:,} paired "
        "resamples of the rows."
    )
    figure_names = [f"{statistic} {part}" for statistic in ("median", "mean") for part in ("difference", "low", "high")]
    return Table(caption, ["run", *names, "rows", *figure_names, "differs in"], rows)


def _generation(runs: list[RunRecord]) -> Table:
    return _medians(
        runs, "Generated text against its references", lambda run, name: _is_t0xs(run, name) and name in TEXT_FIGURES
    )


def _users_metrics(runs: list[RunRecord]) -> Table:
    return _medians(runs, "Your own metrics", lambda run, name: not _is_t0xs(run, name))


def _medians(runs: list[RunRecord], caption: str, is_wanted: Callable[[RunRecord, str], bool]) -> Table:
    by_name = {run.name: run for run in runs}
    lines: list[dict[str, Cell]] = [
        {"dataset": split.dataset, "split": split.split, "run": name, **figures}
        for split, records in records_by_split(runs).items()
        for name, record in records.items()
        if (figures := {key: x for key, x in record.result.metrics.items() if is_wanted(by_name[name], key)})
    ]
    return _from_lines(f"{caption}: the median over prompts.", lines)


def _datasets(runs: list[RunRecord]) -> Table:
    lines = [
        {**_names(split, runs), "run": name, "rows": record.size}
        | _fields(record.result, "prompts", "median", "iqr", "mean")
        | {"constant_prompts": sum(bool(prompt.constant) for prompt in record.prompts.values())}
        for split, records in records_by_split(runs).items()
        for name, record in records.items()
    ]
    return _from_lines("Each run on each split.", lines)


def _prompts(runs: list[RunRecord]) -> Table:
    lines = [
        {**_names(split, runs), "run": name}
        | _fields(prompt.task, "template", *prompt.task.metrics, *COUNTS)
        | {"constant": prompt.constant}
        for split, records in records_by_split(runs).items()
        for name, record in records.items()
        for prompt in record.prompts.values()
    ]
    return _from_lines("Each run on each prompt.", lines)


def _fields(result: TaskResult | DatasetResult, *names: str) -> dict[str, Cell]:
    """Those named, and every metric that the result has."""
    return {name: result.metrics.get(name, vars(result).get(name)) for name in names} | result.metrics


def _from_lines(caption: str, lines: list[dict[str, Cell]]) -> Table:
    header = list(dict.fromkeys(name for line in lines for name in line))
    return Table(caption, header, [[line.get(name) for name in header] for line in lines])
