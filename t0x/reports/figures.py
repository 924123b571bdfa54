"""The T0 paper's main figure, and the parts that other figures share with it. Nothing here touches pyplot's state."""

import io
import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from t0x.evaluation.metrics import ACCURACY, OTHER_FIGURES, TEXT_FIGURES
from t0x.evaluation.table import float_format
from t0x.reports.dataset_names import SHORT_NAMES
from t0x.reports.formats import one_line
from t0x.reports.intervals import median_interval
from t0x.reports.published import Series, published_beside
from t0x.reports.runs import RunRecord, Split, SplitRecord, records_by_split

_PAGE_INCHES, _COLUMN_INCHES = 7.0, 3.4
POINTS = 8
_MOST_NAMED_RUNS, _LONGEST_WORD = 6, 12  # Beyond these, a legend names the runs of a lone panel.
# Okabe and Ito's colours, which stay apart under colour blindness.
_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"]
_MARKERS = {"T5+LM": "v", "T0 3B": "s", "T0 11B": "D", "Flipped 3B": "^", "GPT-3": "*", "T0+": "P", "T0++": "X"}
GREY = "#444444"
_IN_PERCENT = (*OTHER_FIGURES, *TEXT_FIGURES)


class _NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows plain figures only once pyplot has been used."""
        return render(self, "png", dpi=130)


def blank_figure(narrow: bool, inches_high: float) -> Figure:
    return _NotebookFigure((_COLUMN_INCHES if narrow else _PAGE_INCHES, inches_high))


def is_narrow(figure: Figure) -> bool:
    return figure.get_figwidth() <= _COLUMN_INCHES


def render(figure: Figure, kind: str, dpi: int = 250) -> bytes:
    file = io.BytesIO()
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(kind)
    # Many publishers refuse the default fonts, Type 3. The salt makes the same figure the same file.
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "t0x"}):
        figure.savefig(file, format=kind, dpi=dpi, metadata=undated)
    return file.getvalue()


def dot_figure(runs: list[RunRecord], footnote: str, narrow: bool = False) -> Figure:
    by_split, colours = records_by_split(runs), colours_of([run.name for run in runs])
    lines = math.ceil(len(by_split) / (2 if narrow else 4))
    columns = math.ceil(len(by_split) / lines)
    figure = blank_figure(narrow or columns == 1, 1.5 * lines + 0.6 * (lines == 1))
    ticks = _run_ticks(list(colours)) if len(by_split) == 1 else []
    legend: dict[str, Artist] = {}
    in_percent = []
    for number, (split, records) in enumerate(by_split.items()):
        axes = figure.add_subplot(lines, columns, number + 1)
        for place, run in enumerate(runs):
            if run.name in records:
                legend |= _draw_prompts(axes, place, records[run.name], colours[run.name])
                if len(by_split) == 1 and len(runs) <= _MOST_NAMED_RUNS:
                    legend |= _draw_interval(axes, place, split, records[run.name])
        marks, right = _draw_published(axes, len(runs), published_beside(split, records.values()))
        legend |= draw_chance(axes, -0.6, right, records.values()) | marks
        axes.set_xlim(-0.6, right)
        axes.set_xticks(range(len(ticks)), ticks)
        if is_percent := split.metric in _IN_PERCENT:  # A user's metric may have any range.
            in_percent.append(axes)
        sizes = "/".join(dict.fromkeys(f"{len(record.rows):,}" for record in records.values()))
        title = split_title(split, list(by_split), 14 if columns > 1 else 34)
        axes.set_title(f"{title} (n={sizes})", fontsize=POINTS + 0.5, pad=3)
        axes.tick_params(labelleft=number % columns == 0 or not is_percent)
        if number % columns == 0:
            axes.set_ylabel(axis_label(by_split), fontsize=POINTS)
    _share_scale(in_percent)
    key = "A dot is a prompt, a bar the median, and a band the interquartile range."
    key += " † Published." * any("†" in label for label in legend)
    return finished(figure, {} if ticks else colours, legend, key, footnote)


def _run_ticks(names: Sequence[str]) -> list[str]:
    """The names as labels of the x axis, if they fit there."""
    width = min(_LONGEST_WORD, 42 // len(names))
    lines = [_wrapped(one_line(name), width) for name in names]
    fit = 1 < len(names) <= _MOST_NAMED_RUNS and all(len(own) <= 3 and max(map(len, own)) <= width for own in lines)
    return ["\n".join(own) for own in lines] if fit else []


def _wrapped(name: str, width: int) -> list[str]:
    """`textwrap` would not break `flan-t5-small` after its digit."""
    lines = [""]
    for piece in re.split(r"(?<=[ /_-])", name):
        if lines[-1] and len((lines[-1] + piece).rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    return [line.rstrip() for line in lines]


def _share_scale(panels: Sequence[Axes]) -> None:
    """One scale in percent, around all that they show. From 0 to 100, a gain of ten points could hardly be seen."""
    if panels:
        low, high = min(axes.dataLim.y0 for axes in panels), max(axes.dataLim.y1 for axes in panels)
        low, high = max(0, 5 * math.floor((low - 3) / 5)), min(100, 5 * math.ceil((high + 3) / 5))
        for axes in panels:
            axes.set_ylim(low - 0.04 * (high - low), high + 0.04 * (high - low))
            axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))


def draw_chance(axes: Axes, left: float, right: float, records: Iterable[SplitRecord]) -> dict[str, Artist]:
    """Runs on other rows or prompts may each have a level of their own."""
    levels = {round(record.chance): record.chance for record in records if record.chance is not None}
    style: dict[str, Any] = {"color": GREY, "linewidth": 0.7, "linestyle": (0, (4, 2)), "label": "chance"}
    lines = [axes.plot([left, right], [level, level], **style)[0] for level in levels.values()]
    return {"chance": lines[0]} if lines else {}


def _draw_prompts(axes: Axes, place: int, record: SplitRecord, colour: str) -> dict[str, Artist]:
    values = np.array(record.headlines)
    lower, median, upper = np.percentile(values, [25, 50, 75])
    axes.fill_between([place - 0.42, place + 0.42], lower, upper, color=colour, alpha=0.25, linewidth=0)
    # Spread evenly and not at random, so that equal values stay apart.
    places = place + np.linspace(-0.36, 0.36, len(values) + 2)[1:-1]
    constant = [bool(prompt.constant) for prompt in record.prompts.values()]
    faces = ["white" if is_constant else colour for is_constant in constant]
    size = 12 if len(values) <= 6 else 7
    axes.scatter(places, values, s=size, facecolors=faces, edgecolors=colour, linewidths=0.6, zorder=3)
    bar = bar_colour(record, colour)
    axes.hlines(median, place - 0.42, place + 0.42, color=bar, linewidth=0.8, zorder=4)
    if record.result.trained_on:
        axes.text(
            place, 0.03, "*", horizontalalignment="center", fontsize=POINTS + 1, transform=axes.get_xaxis_transform()
        )
    hollow = Line2D([], [], linestyle="", marker="o", markersize=3.5, color=GREY, markerfacecolor="white")
    return {"constant predictions": hollow} if any(constant) else {}


def _draw_interval(axes: Axes, place: int, split: Split, record: SplitRecord) -> dict[str, Artist]:
    """Dots that lie close together look precise, however few the rows. Only a lone panel has room to correct that."""
    if (interval := median_interval(split, record)) is None:
        return {}
    style: dict[str, Any] = {"color": GREY, "linewidth": 0.6, "marker": "_", "markersize": 4, "markeredgewidth": 0.6}
    axes.plot([place, place], interval, **style, label="interval")
    median, top = record.result.median, max(interval[1], *record.headlines)
    axes.annotate(
        format(median, ".1f" if split.metric in _IN_PERCENT else float_format([median])),
        (place, top), xytext=(0, 3), textcoords="offset points", horizontalalignment="center", fontsize=POINTS - 0.5,
    )  # fmt: skip
    return {"95% interval over rows": Line2D([], [], linestyle="", marker="|", markersize=8, color=GREY)}


def _draw_published(axes: Axes, runs: int, published: dict[Series, float]) -> tuple[dict[str, Artist], float]:
    """To the right of the runs. Returns the legend's entries, and where the panel ends."""
    if not published:
        return {}, runs - 0.4
    step = 0.16 + 0.08 * runs
    axes.axvline(runs - 0.4, color="#bbbbbb", linewidth=0.5)
    marks: dict[str, Artist] = {}
    for number, (series, accuracy) in enumerate(published.items(), 1):
        marks[f"{series.model}† {series.statistic}"] = axes.plot(
            runs - 0.4 + number * step, accuracy, linestyle="", marker=_MARKERS[series.model], color=GREY,
            markersize=5.5 if series.model == "GPT-3" else 3.5, markeredgewidth=0.6,
            markerfacecolor=GREY if series.statistic != "median" else "white",
        )[0]  # fmt: skip
    return marks, runs - 0.4 + (len(published) + 1) * step


def axis_label(splits: Iterable[Split]) -> str:
    first, *others = dict.fromkeys(split.metric for split in splits)
    return "Each dataset's metric" if others else "Accuracy (%)" if first == ACCURACY.name else first


def bar_colour(record: SplitRecord, colour: str) -> str:
    """With no spread, as for a single prompt, a black bar would hide which run it is."""
    return "black" if record.result.iqr else colour


def colours_of(names: Sequence[str]) -> dict[str, str]:
    many = map(matplotlib.colors.to_hex, matplotlib.colormaps["viridis"](np.linspace(0, 0.9, len(names))))
    return dict(zip(names, _COLOURS if len(names) <= len(_COLOURS) else many, strict=False))


def split_title(split: Split, splits: Sequence[Split], width: int, with_metric: bool = True) -> str:
    title = SHORT_NAMES.get(split.dataset) or split.dataset.removeprefix("bigbench/").replace("/", "/ ").replace(
        "_", " "
    )
    if split.dataset == "anli" and split.split.startswith("dev_"):
        title += f" {split.split.removeprefix('dev_').upper()}"
    elif sum(other.dataset == split.dataset for other in splits) > 1:
        title += f" {split.split}"
    title += f" {split.metric}" * (with_metric and any(other.metric != split.metric for other in splits))
    return textwrap.fill(one_line(title), width).replace("/ ", "/")


def finished(figure: Figure, colours: dict[str, str], marks: dict[str, Artist], *footnotes: str) -> Figure:
    """Adds the legend above and the footnotes below, and makes the figure taller by what they take."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[:].set_linewidth(0.6)
        axes.tick_params(labelsize=POINTS - 0.5, length=2, width=0.6)
        axes.grid(axis="y", color="#e8e8e8", linewidth=0.5)
        axes.set_axisbelow(True)
    width, height = figure.get_size_inches()
    characters = int(width * 16)
    labels = [textwrap.fill(one_line(label), characters - 10) for label in (*colours, *marks)]
    columns = max(1, min(len(labels), (characters + 4) // (max(map(len, labels), default=0) + 4)))
    handles = [*(Patch(color=colour) for colour in colours.values()), *marks.values()]
    if labels:
        figure.legend(
            handles, labels, loc="outside upper center", ncols=columns, frameon=False, fontsize=POINTS - 0.5,
            handlelength=1.4, handletextpad=0.5, columnspacing=1.2,
        )  # fmt: skip
    lines = [own for text in footnotes for own in textwrap.wrap(one_line(text), characters + 6, break_on_hyphens=False)]
    figure.supxlabel("\n".join(lines), fontsize=POINTS - 1, color=GREY)
    figure.set_figheight(height + 0.15 * (math.ceil(len(labels) / columns) + len(lines) + 1))
    figure.set_layout_engine("constrained")
    for text in figure.findobj(Text):  # A name between dollar signs is not a formula.
        text.set(parse_math=False, usetex=False)
    return figure
