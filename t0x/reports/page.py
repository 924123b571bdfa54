"""The report as HTML: a page that needs no other file and no script, and a fragment for notebooks."""

import base64
import functools

import jinja2

from t0x.evaluation.table import float_format
from t0x.reports.formats import Table
from t0x.reports.runs import ERRORS_KEPT, RunRecord, records_by_split

_ERRORS_ON_PAGE = 5000
_LONGEST_TEXT = 1200


def render_summary(tables: dict[str, Table], notes: list[str]) -> str:
    return _templates().get_template("summary.html").render(tables=tables, notes=notes, images={})


def render_page(
    names: list[str], runs: list[RunRecord], tables: dict[str, Table], notes: list[str], images: dict[str, bytes]
) -> str:
    """`images` are PNG files, by their description."""
    prompts = sum(len(record.prompts) for run in runs for record in run.splits.values())
    return (
        _templates()
        .get_template("page.html")
        .render(
            names=names,
            runs=runs,
            tables=tables,
            notes=notes,
            images={description: base64.b64encode(image).decode() for description, image in images.items()},
            by_split=records_by_split(runs),
            most_errors=max(1, min(ERRORS_KEPT, _ERRORS_ON_PAGE // max(1, prompts))),
        )
    )


def _decimal(value: float) -> str:
    return format(value, float_format([value]))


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
    environment.filters.update(shortened=_shortened, thousands="{:,}".format, decimal=_decimal)
    return environment
