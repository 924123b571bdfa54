"""A table, and how it is written so that a user's text stays text."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from tabulate import tabulate

Cell = str | int | float | None


class Estimate(str):
    """A figure with its interval, as one cell. `verdict` is "better" or "worse" if the interval excludes zero."""

    verdict: str | None

    def __new__(cls, text: str, verdict: str | None = None) -> Self:
        estimate = super().__new__(cls, text)
        estimate.verdict = verdict
        return estimate


def one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text)


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~$&#]", r"\\\g<0>", one_line(text))


def _spreadsheet_cell(cell: Cell) -> Cell:
    return "'" + cell if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _is_text(cell: Cell) -> bool:
    return isinstance(cell, str) and not isinstance(cell, Estimate) and bool(re.search(r"[^\d\s.,/()*-]", cell))


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    float_format: str = "z.1f"
    keys: int = 1  # How many columns, from the left, say what a row is of.
    for_people: "Table | None" = None  # The same figures in fewer cells. CSV and pandas get the table itself.

    @property
    def shown(self) -> "Table":
        return self.for_people or self

    @property
    def alignments(self) -> list[str]:
        """Figures go to the right, even those inside text, such as a median with its IQR."""
        return ["left" if any(map(_is_text, column)) else "right" for column in zip(*self.rows, strict=True)]

    def text_of(self, cell: Cell, minus: str = "-") -> str:
        if isinstance(cell, Estimate):
            return Estimate(cell.replace("-", minus), cell.verdict)
        if cell is None or isinstance(cell, str):
            return one_line(cell or "")
        return format(cell, self.float_format if isinstance(cell, float) else ",").replace("-", minus)

    def _tabulated(self, style: str, escape: Callable[[str], str]) -> str:
        header, *rows = ([escape(self.text_of(cell)) for cell in row] for row in (self.header, *self.rows))
        return tabulate(rows, header, style, colalign=self.alignments, disable_numparse=True)

    def __str__(self) -> str:
        return f"{self.shown._tabulated('simple', str)}\n{one_line(self.shown.caption)}"

    def markdown(self) -> str:
        return f"{markdown_text(self.shown.caption)}\n\n{self.shown._tabulated('pipe', markdown_text)}"

    def csv(self) -> str:
        text = io.StringIO()
        csv.writer(text).writerows(map(_spreadsheet_cell, row) for row in (self.header, *self.rows))
        return text.getvalue()
