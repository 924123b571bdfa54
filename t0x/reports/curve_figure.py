"""Learning curves: a panel for each figure, and a line for each run or for each group of seeds."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from t0x.reports.curves import TRAINING_LOSS, Curves
from t0x.reports.figures import POINTS, blank_figure, colours_of, finished, split_title
from t0x.reports.runs import Split
from t0x.reports.seeds import group_name, seed_groups

_MOST_POINTS, _MOST_MARKED = 200, 25


def curve_figure(curves: Sequence[Curves], narrow: bool = False) -> Figure:
    groups = {group_name(group): group for group in seed_groups(curves)}
    colours = colours_of(list(groups))
    figures = sorted(dict.fromkeys(name for run in curves for name in run.points), key=lambda x: isinstance(x, Split))
    splits = [name for name in figures if isinstance(name, Split)]
    trained_on = {dataset for run in curves for dataset in run.trained_on}
    lines = math.ceil(len(figures) / (1 if narrow else 2 if len(figures) == 4 else 3))
    columns = math.ceil(len(figures) / lines)
    figure = blank_figure(columns == 1, 1.8 * lines + 0.3)
    for number, name in enumerate(figures):
        axes = figure.add_subplot(lines, columns, number + 1)
        for label, group in groups.items():
            _draw(
                axes, [run.points[name] for run in group if name in run.points], colours[label], name == TRAINING_LOSS
            )
        title = split_title(name, splits, 28, with_metric=False) if isinstance(name, Split) else name.capitalize()
        axes.set_title(
            title + "*" * (isinstance(name, Split) and name.dataset in trained_on), fontsize=POINTS + 1, pad=3
        )
        axes.set_ylabel(textwrap.fill(name.metric, 24) if isinstance(name, Split) else "per token", fontsize=POINTS)
        axes.set_xlabel("step" * (number + columns >= len(figures)), fontsize=POINTS)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.ticklabel_format(axis="y", useOffset=False)
    key = ["A dataset's figure is its median over prompts."] * bool(splits) + ["* Not zero-shot."] * bool(trained_on)
    if any(len(group) > 1 for group in groups.values()):
        key.append("Runs that differ only in seed are their mean, in a band of one standard deviation.")
    if any(
        run.points.get(x, {}).keys() != own[0].points.get(x, {}).keys()
        for own in groups.values()
        for run in own
        for x in figures
    ):
        key.append("A thin line is one seed, with steps that another lacks.")
    if any(len(run.points.get(TRAINING_LOSS, ())) > _MOST_POINTS for run in curves):
        key.append(f"The training loss is averaged in {_MOST_POINTS} windows.")
    return finished(figure, colours, {}, " ".join(key))


def _draw(axes: Axes, seeds: Sequence[dict[int, float]], colour: str, is_dense: bool) -> None:
    """The mean is over the steps that all seeds have. One that has others is also drawn alone."""
    shared = sorted(set.intersection(*map(set, seeds))) if seeds else []
    for own in (own for own in seeds if len(own) > len(shared)):
        steps, (values,) = _table([own], sorted(own), is_dense)
        axes.plot(steps, values, color=colour, linewidth=0.4, marker="." * (not is_dense), markersize=1.5)
    if not shared:
        return
    steps, table = _table(seeds, shared, is_dense)
    mean, is_marked = table.mean(0), len(steps) == 1 or (len(steps) <= _MOST_MARKED and not is_dense)
    axes.plot(steps, mean, color=colour, linewidth=1, marker="o" * is_marked, markersize=2.5)
    if len(seeds) > 1:
        spread = table.std(0, ddof=1)
        axes.fill_between(steps, mean - spread, mean + spread, color=colour, alpha=0.2, linewidth=0)


def _table(seeds: Sequence[dict[int, float]], steps: Sequence[int], is_dense: bool) -> tuple[np.ndarray, np.ndarray]:
    """The steps, and the values as [seed, step]."""
    table = np.array([steps, *([own[step] for step in steps] for own in seeds)], float)
    if is_dense and len(steps) > _MOST_POINTS:
        table = np.stack([window.mean(1) for window in np.array_split(table, _MOST_POINTS, axis=1)], axis=1)
    return table[0], table[1:]
