"""The report as HTML: a page that needs no other file and no script, and a fragment for notebooks."""

import base64
import functools
import math
from collections.abc import Mapping

import jinja2

from t0x.reports import row_views
from t0x.reports.formats import Table
from t0x.reports.layout import MINUS, Layout, lay_out
from t0x.reports.prompt_record import PromptRecord
from t0x.reports.runs import ENSEMBLE_SCORES, OWN_SCORES, RunRecord, Split
from t0x.reports.sharing import shared_setting, without_folders
from t0x.reports.side_by_side import SideBySide
from t0x.reports.tables import digits_for

_ROWS_IN_A_SAMPLE, _ROWS_ON_PAGE = 25, 5000
_LONGEST_TEXT = 1200
_LARGEST_DOWNLOAD = 2 << 20  # In bytes. A larger file is not put inside the page.
_WIDTHS = range(16, 81, 4)  # In ems: those of a page below which some table becomes a list of cards.
_MEDIA = {"csv": "text/csv", "tex": "application/x-tex", "pdf": "application/pdf", "svg": "image/svg+xml"}
_TITLES = {
    "mean_differences": "Differences in the mean",
    "accuracy": "Scores",
    "intervals": "Scores with intervals",
    "metrics": "Your own metrics",
}
_FIGURES = {"curves": "Learning curves", "dots": "A dot for each prompt", "boxes": "Box plots over prompts"}
_SCORES = {
    "raw": "the summed log-likelihood",
    "token": "the log-likelihood per token",
    "character": "the log-likelihood per character",
    "unconditional": "the log-likelihood, less that with no prompt",
    OWN_SCORES: "the number that the method gave",
    ENSEMBLE_SCORES: "the ensemble's log-probability",
}


def title_of(table: str) -> str:
    return _TITLES.get(table, table.capitalize())


def render_summary(findings: list[str], tables: dict[str, Table], notes: list[str]) -> str:
    return _templates().get_template("summary.html").render(findings=findings, tables=tables, notes=notes)


def render_page(
    names: list[str],
    runs: list[RunRecord],
    prompts: dict[Split, list[SideBySide]],
    findings: list[str],
    tables: dict[str, Table],
    notes: list[str],
    figures: Mapping[str, bytes | None],
    files: Mapping[str, bytes],
) -> str:
    """`files` are the report's others, by name. `figures` names those among them, each with its narrow SVG, if any."""
    samples = sum(len(prompt.records) + (len(prompt.records) > 1) for own in prompts.values() for prompt in own)
    most = max(1, min(_ROWS_IN_A_SAMPLE, _ROWS_ON_PAGE // max(1, samples)))
    normalizations, digits = {run.name: run.deciding_score for run in runs}, digits_for(runs)
    return _templates().get_template("page.html").render(
        names=names, runs=runs, findings=findings, tables=tables, notes=notes, most=most, widths=_WIDTHS,
        prompts={split: sorted(own, key=_best_first) for split, own in prompts.items()},
        figures={name: (_FIGURES[name], narrow and _address("svg", narrow)) for name, narrow in figures.items()},
        addresses={
            name: _address(kind, content)
            for name, content in files.items()
            if (kind := name.rpartition(".")[2]) in _MEDIA and (kind == "svg" or len(content) <= _LARGEST_DOWNLOAD)
        },
        files=list(files),
        scores={
            _SCORES.get(kind, kind): [name for name, own in normalizations.items() if own == kind]
            for kind in filter(None, normalizations.values())
        },
        figure=lambda value: format(value, digits).replace("-", MINUS),
        errors_of=functools.partial(row_views.errors, normalizations=normalizations, most=most),
        disagreements_of=functools.partial(row_views.disagreements, normalizations=normalizations, most=most),
    )  # fmt: skip


def _best_first(prompt: SideBySide) -> float:
    tasks = [record.task for record in prompt.records.values()]
    return sum((task.headline or 0) * (-1 if task.higher_is_better else 1) for task in tasks) / len(tasks)


def _address(kind: str, content: bytes) -> str:
    return f"data:{_MEDIA[kind]};base64,{base64.b64encode(content).decode()}"


def _tally(record: PromptRecord) -> str:
    """In numbers that agree with the accuracy, in which an invalid row is wrong."""
    task, invalid = record.task, len(record.invalid_rows)
    wrong, rows = sum(record.is_wrong) + invalid, len(record.rows) + invalid
    if record.is_only_scored:
        text = f"{rows:,} scored"
    elif record.is_ranked or task.metric == "accuracy":
        text = f"{wrong:,} wrong of {rows:,}"
    else:  # An answer may still earn most of its ROUGE.
        text = f"{wrong:,} of {rows:,} are not exactly a target"
    among = {"invalid": invalid, "with partial credit": record.partly_right}
    if parts := [f"{count:,} {name}" for name, count in among.items() if count]:
        text += f" ({', '.join(parts)})"
    others = {"invalid and left out": task.invalid - invalid, "truncated": task.truncated, "tied": task.tied}
    return " · ".join([text, *(f"{count:,} {name}" for name, count in others.items() if count)])


def _ems_needed(layout: Layout) -> int:
    """About the least width at which it is legible as a table, rounded up to one of `_WIDTHS`."""
    total = 0.0
    for name, cells, alignment in zip(layout.header, layout.columns, layout.alignments, strict=True):
        body, word = max(map(len, cells)), max(map(len, name.split()), default=0)
        total += 0.8 + 0.58 * max(body if alignment == "right" else min(body, 12), word * 1.1)
    return min(_WIDTHS[-1], max(_WIDTHS[0], _WIDTHS.step * math.ceil(total / _WIDTHS.step)))


def _shortened(text: str) -> str:
    """Keeps both ends, since the question may follow a passage or exemplars."""
    half, cut = _LONGEST_TEXT // 2, len(text) - _LONGEST_TEXT
    return f"{text[:half]} [… {cut:,} characters not shown …] {text[-half:]}" if cut > 0 else text


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("t0x.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(shortened=_shortened, thousands="{:,}".format, without_folders=without_folders)
    environment.globals.update(
        lay_out=lay_out, ems_needed=_ems_needed, title_of=title_of, tally=_tally, shared_setting=shared_setting
    )
    return environment
