"""The tables of a report."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from t0x.evaluation.aggregation import COUNTS, DatasetResult, TaskResult
from t0x.evaluation.metrics import ACCURACY, OTHER_FIGURES, TEXT_FIGURES
from t0x.evaluation.seqio_names import SEQIO
from t0x.evaluation.table import average_label, float_format
from t0x.reports.comparison import Comparison
from t0x.reports.curves import TRAINING_LOSS, Curves
from t0x.reports.dataset_names import shortened_label
from t0x.reports.differences import Line, differences_table
from t0x.reports.formats import Cell, Table
from t0x.reports.intervals import intervals_table
from t0x.reports.notes import how_asked
from t0x.reports.protocol import setting
from t0x.reports.published import published_beside
from t0x.reports.runs import RunRecord, Split, SplitRecord, can_average, records_by_split, split_labels
from t0x.reports.seeds import seeds_table
from t0x.reports.sharing import shared_setting

_KEYS = ("dataset", "split", "metric", "run", "template", "label")


def make_tables(
    runs: list[RunRecord], comparisons: list[Comparison], lines: list[Line], curves: list[Curves]
) -> dict[str, Table]:
    """By name, the answer first, and without those that would be empty."""
    tables = {"seeds": seeds_table(runs, curves), "learning": _learning(curves)}
    if runs:
        digits, names = digits_for(runs), list(_names(next(iter(runs[0].splits)), runs))
        # With one or two prompts, the mean is the median.
        has_means = any(len(record.prompts) > 2 for run in runs for record in run.splits.values())
        first = {
            "differences": differences_table(comparisons, lines, names, digits, "median"),
            "runs": _runs(runs, comparisons),
            "accuracy": _accuracy(runs),
            "intervals": intervals_table(runs, digits),
        }
        others = {
            "mean_differences": differences_table(comparisons, lines * has_means, names, digits, "mean"),
            "published": _published(runs),
            "generation": _generation(runs),
            "metrics": _users_metrics(runs),
            "datasets": _datasets(runs),
            "prompts": _prompts(runs),
            "labels": _labels(runs),
        }
        tables = first | tables | {name: dataclasses.replace(own, float_format=digits) for name, own in others.items()}
    return {name: table for name, table in (tables | {"curves": _curves(curves)}).items() if table.rows}


def _runs(runs: list[RunRecord], comparisons: list[Comparison]) -> Table:
    def values(key: str) -> list[Cell]:
        shared = (shared_setting(key, setting(run.settings, key)) for run in runs)
        return [value if value is None or type(value) is int else str(value) for value in shared]

    columns = {"run": [run.name for run in runs], "model": values("model")}
    columns |= {"step": values("step")} if any(values("step")) else {}
    columns |= how_asked(runs)
    differing = (key for comparison in comparisons for key in comparison.settings if key not in columns)
    columns |= {key: own for key in differing if len(set(own := values(key))) > 1}
    caption = "What was evaluated, and how" + ", with each setting in which the runs differ" * bool(comparisons) + "."
    return Table(caption, list(columns), list(zip(*columns.values(), strict=True)))


def _is_t0xs(run: RunRecord, figure: str) -> bool:
    return run.settings["method"] != SEQIO and figure in (*TEXT_FIGURES, *OTHER_FIGURES)


def digits_for(runs: list[RunRecord]) -> str:
    """t0x's own metrics are in percent. A user's may be small, and need more digits."""
    figures = ((run, *item) for run in runs for own in run.splits.values() for item in own.result.metrics.items())
    return "z" + max((float_format([x]) for run, name, x in figures if not _is_t0xs(run, name)), default=".1f")


def _learning(curves: list[Curves]) -> Table:
    rows: list[list[Cell]] = [
        [run.name, str(figure), *(cell for step in (min(points), max(points)) for cell in (step, float(points[step])))]
        for run in curves
        for figure, points in run.points.items()
    ]
    return Table(
        "The ends of each curve.", ["run", "figure", "first step", "first", "last step", "last"], rows, "z.3f", keys=2
    )


def _curves(curves: list[Curves]) -> Table:
    rows: list[list[Cell]] = [
        [run.name, str(figure), step, value]
        for run in curves
        for figure, points in run.points.items()
        for step, value in (() if figure == TRAINING_LOSS else points.items())
    ]
    caption = "Each evaluated step. The training loss is in each run's metrics.jsonl."
    return Table(caption, ["run", "figure", "step", "value"], rows, "z.3f", keys=3)


def measure(splits: Iterable[Split]) -> str:
    """What the headlines of these splits are."""
    metrics = list(dict.fromkeys(split.metric for split in splits))
    return "Accuracy in percent" if metrics == [ACCURACY.name] else " or ".join(metrics)


def _names(split: Split, runs: list[RunRecord]) -> dict[str, Cell]:
    """The metric is named unless it is accuracy everywhere."""
    is_plain = all(other.metric == ACCURACY.name for run in runs for other in run.splits)
    return {name: value for name, value in split._asdict().items() if name != "metric" or not is_plain}


def _accuracy(runs: list[RunRecord]) -> Table:
    def cell(records: Sequence[SplitRecord]) -> str:
        median, iqr = np.mean([(record.result.median, record.result.iqr) for record in records], axis=0)
        return f"{median:{digits}} ({iqr:{digits}})" + "*" * any(record.result.trained_on for record in records)

    digits, by_split = digits_for(runs), records_by_split(runs)
    labels, which_split = split_labels(by_split)
    caption = f"{measure(by_split)}: the median over prompts, and (the interquartile range)."
    names, run_names = list(_names(next(iter(by_split)), runs)), [run.name for run in runs]
    rows: list[list[Cell]] = []
    shown: list[list[Cell]] = []  # With one column to name a split, and the scores before the counts.
    for split, records in by_split.items():
        counts = [_each(own.size for own in records.values()), _each(len(own.prompts) for own in records.values())]
        cells = [cell([records[name]]) if name in records else None for name in run_names]
        rows.append([*_names(split, runs).values(), *counts, *cells])
        shown.append([labels[split], *cells, *counts])
    if can_average(common := [split for split, records in by_split.items() if len(records) == len(runs)]):
        missing = {label for run in runs for label in run.missing}
        label = average_label(len({split[:2] for split in common}), len(missing))
        cells = [cell([run.splits[split] for split in common]) for run in runs]
        rows.append([label, *[None] * (len(names) + 1), *cells])
        shown.append([label, *cells, None, None])
        if len(common) < len(by_split):
            caption += f" The average is over the {len(common)} splits that every run has."
    for_people = Table(f"{caption} {which_split}", ["dataset", *run_names, "rows", "prompts"], shown)
    if len(rows) == 1 and len(runs) > 2:  # A line for each run is narrower.
        [(split, records)] = by_split.items()
        shown = [[name, cell([own]), own.size, len(own.prompts)] for name, own in records.items()]
        for_people = Table(for_people.caption, ["run", shortened_label(labels[split]), "rows", "prompts"], shown)
    return Table(caption, [*names, "rows", "prompts", *run_names], rows, for_people=for_people)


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
    labels, which_split = split_labels(by_split)
    rows: list[list[Cell]] = []
    shown: list[list[Cell]] = []
    for split, accuracies in found.items():
        for statistic in ("mean", "median"):
            # The accuracy of a single prompt is shown among the means.
            theirs = {s.model: a for s, a in accuracies.items() if (s.statistic == "median") == (statistic == "median")}
            ours = {name: getattr(record.result, statistic) for name, record in by_split[split].items()}
            starred = {name: f"{x:.1f}" + "*" * by_split[split][name].result.trained_on for name, x in ours.items()}
            if theirs:
                label = labels[split] + ", median" * (statistic == "median")
                rows.append([*split[:2], statistic, *(ours.get(run.name) for run in runs), *map(theirs.get, models)])
                shown.append([label, *(starred.get(run.name) for run in runs), *map(theirs.get, models)])
    caption = (
        "The mean over prompts, beside published (†) zero-shot accuracies, on complete splits. GPT-3 and BIG-bench "
        f"have one prompt. {which_split} {' '.join(dict.fromkeys(series.source for series in every))}"
    )
    names = [*(run.name for run in runs), *(f"{model}†" for model in models)]
    for_people = Table(caption, ["dataset", *names], shown)
    return Table(caption, ["dataset", "split", "statistic", *names], rows, for_people=for_people)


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
        | {"chance": record.chance, "trained_on": int(record.result.trained_on)}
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


def _labels(runs: list[RunRecord]) -> Table:
    lines: list[dict[str, Cell]] = [
        {**_names(split, runs), "run": name, "template": template, "label": label, "true": true, "predicted": predicted}
        for split, records in records_by_split(runs).items()
        for name, record in records.items()
        for template, prompt in record.prompts.items()
        for label, (true, predicted) in prompt.labels.counts().items()
    ]
    return _from_lines("How often each label is the true one, and how often it is predicted.", lines)


def _fields(result: TaskResult | DatasetResult, *names: str) -> dict[str, Cell]:
    """Those named, and every metric that the result has."""
    return {name: result.metrics.get(name, vars(result).get(name)) for name in names} | result.metrics


def _from_lines(caption: str, lines: list[dict[str, Cell]]) -> Table:
    header = list(dict.fromkeys(name for line in lines for name in line))
    keys = len(list(itertools.takewhile(_KEYS.__contains__, header)))
    return Table(caption, header, [[line.get(name) for name in header] for line in lines], keys=keys)
