"""A table made narrow, for a page or a paper: one column names a row, and what rows share is a heading over them."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

from t0x.reports.dataset_names import shortened_label
from t0x.reports.formats import Table, one_line

MINUS = "\N{MINUS SIGN}"
_OF_A_SPLIT = ("split", "metric")  # These go with the name of the dataset before them.


class Section(NamedTuple):
    heading: str  # Empty for none.
    rows: list[list[str]]


@dataclass(frozen=True)
class Layout:
    caption: str
    header: list[str]
    alignments: list[str]
    sections: list[Section]

    @property
    def columns(self) -> list[tuple[str, ...]]:
        """The cells under each header."""
        return list(zip(*(row for section in self.sections for row in section.rows), strict=True))


def lay_out(table: Table) -> Layout:
    table = table.shown
    keys, header = table.keys, [one_line(name) for name in table.header]
    rows = [[table.text_of(cell, MINUS) for cell in row] for row in table.rows]
    shared = max(place for place in range(keys) if header[place] not in _OF_A_SPLIT or not place)
    if len({tuple(row[:shared]) for row in rows}) > len(rows) / 2:  # Headings would take more lines than they save.
        shared = 0

    def joined(cells: list[str], start: int, end: int) -> str:
        pieces = ((" " if header[n] in _OF_A_SPLIT else ", ") + cells[n] for n in range(start, end) if cells[n])
        text = "".join(pieces).removeprefix(",").removeprefix(" ")
        return shortened_label(text) if header[start] == "dataset" else text

    sections = [
        Section(heading, [[joined(row, shared, keys), *row[keys:]] for row in own])
        for heading, own in itertools.groupby(rows, lambda row: joined(row, 0, shared))
    ]
    label = ", ".join(name for name in header[shared:keys] if name not in _OF_A_SPLIT)
    return Layout(table.caption, [label, *header[keys:]], ["left", *table.alignments[keys:]], sections)
