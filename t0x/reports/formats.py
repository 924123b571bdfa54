"""A table, and how it is written so that a user's text stays text."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tabulate import tabulate

Cell = str | int | float | None

_LATEX = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {character: "{" + character + "}" for character in "[*"}  # They would extend the `\\` of the line before.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
)


def one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text)


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~$&#]", r"\\\g<0>", one_line(text))


def _latex_text(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", one_line(text).translate(_LATEX))


def _spreadsheet_cell(cell: Cell) -> Cell:
    return "'" + cell if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    float_format: str = "z.1f"

    @property
    def alignments(self) -> list[str]:
        """Figures go to the right, even those inside text, such as a median with its IQR."""
        is_text = re.compile(r"[^\d\s.,/()*]").search
        columns = zip(*self.rows, strict=True)
        return ["left" if any(isinstance(c, str) and is_text(c) for c in column) else "right" for column in columns]

    def cells(self, escape: Callable[[str], str] = one_line, minus: str = "-") -> list[list[str]]:
        """The header and then the rows, as text."""

        def shown(cell: Cell) -> str:
            if cell is None or isinstance(cell, str):
                return escape(cell or "")
            return format(cell, self.float_format if isinstance(cell, float) else ",").replace("-", minus)

        return [[shown(cell) for cell in row] for row in (self.header, *self.rows)]

    def _tabulated(self, style: str, escape: Callable[[str], str]) -> str:
        header, *rows = self.cells(escape)
        return tabulate(rows, header, style, colalign=self.alignments, disable_numparse=True)

    def __str__(self) -> str:
        return f"{self._tabulated('simple', one_line)}\n{one_line(self.caption)}"

    def markdown(self) -> str:
        return f"{markdown_text(self.caption)}\n\n{self._tabulated('pipe', markdown_text)}"

    def csv(self) -> str:
        text = io.StringIO()
        csv.writer(text).writerows(map(_spreadsheet_cell, row) for row in (self.header, *self.rows))
        return text.getvalue()

    def latex(self, notes: Sequence[str]) -> str:
        """A booktabs `tabular`, to `\\input` inside a float. The caption and the notes are comments."""
        header, *rows = (" & ".join(row) + r" \\" for row in self.cells(_latex_text, "$-$"))
        comments = [f"% {one_line(note)}" for note in (self.caption, *notes)]
        begin = r"\begin{tabular}{" + "".join(alignment[0] for alignment in self.alignments) + "}"
        return "\n".join(
            [*comments, begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", "\\end{tabular}\n"]
        )
