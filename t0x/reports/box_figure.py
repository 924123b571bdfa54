"""The T0 paper's figure for ablations: a box plot over prompts for each dataset and run."""

import math

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from t0x.reports.dataset_names import SHORT_NAMES
from t0x.reports.figures import (
    GREY,
    POINTS,
    axis_label,
    bar_colour,
    blank_figure,
    colours_of,
    draw_chance,
    finished,
    split_title,
)
from t0x.reports.runs import RunRecord, SplitRecord, records_by_split


def box_figure(runs: list[RunRecord], footnote: str, narrow: bool = False) -> Figure:
    by_split, colours = records_by_split(runs), colours_of([run.name for run in runs])
    splits = list(by_split)
    long_names = any(split.dataset not in SHORT_NAMES for split in splits)
    most = min(6 if long_names else 8, 44 // len(runs))
    lines = math.ceil(len(splits) / max(1, most * 2 // 5 if narrow else most))
    columns = math.ceil(len(splits) / lines)
    figure = blank_figure(narrow or columns <= 2, (2.1 if lines == 1 else 1.6) * lines)
    legend: dict[str, Artist] = {}
    step = min(0.8 / len(runs), 0.4)
    for line, axes in enumerate(figure.subplots(lines, squeeze=False, sharey=True)[:, 0]):
        own = splits[line * columns : (line + 1) * columns]
        for centre, split in enumerate(own):
            for number, run in enumerate(runs):
                if record := by_split[split].get(run.name):
                    place = centre + (number - (len(runs) - 1) / 2) * step
                    _draw_box(axes, place, 0.8 * step, record, colours[run.name])
            legend |= draw_chance(axes, centre - 0.5, centre + 0.5, by_split[split].values())
            if centre:
                axes.axvline(centre - 0.5, color="#dddddd", linewidth=0.5)
        axes.set_xticks(range(len(own)), [split_title(split, splits, 16 if long_names else 10) for split in own])
        axes.set_xlim(-0.5, columns - 0.5)
        axes.set_ylabel(axis_label(splits), fontsize=POINTS)
    key = "A box spans the quartiles over prompts, a bar is the median, and whiskers reach the best and worst prompts."
    return finished(figure, colours, legend, key, footnote)


def _draw_box(axes: Axes, place: float, width: float, record: SplitRecord, colour: str) -> None:
    """Not `Axes.boxplot`, which loads pyplot and so chooses a backend."""
    worst, lower, median, upper, best = np.percentile(record.headlines, [0, 25, 50, 75, 100])
    left, right = place - width / 2, place + width / 2
    axes.plot([place, place], [worst, best], marker="_", markersize=3, markeredgewidth=0.6, linewidth=0.6, color=GREY)
    axes.fill_between([left, right], lower, upper, color=colour, linewidth=0.6, zorder=3)
    axes.hlines(median, left, right, color=bar_colour(record, colour), linewidth=1, zorder=4)
    if record.result.trained_on:
        axes.text(place, best, "*", horizontalalignment="center", fontsize=POINTS + 1)
