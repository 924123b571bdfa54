"""A table as LaTeX that fits one column of a two-column paper, with no package but booktabs.

Long text wraps, and the columns that still do not fit continue in another `tabular` below. Widths are in ems, and are
upper bounds for Computer Modern, which is wider than Times.
"""

import re
from collections.abc import Iterator, Sequence

from t0x.reports.formats import Table, one_line
from t0x.reports.layout import MINUS, Layout, lay_out

_POINTS, _COLUMN_POINTS, _GAP_POINTS = 8, 219, 6  # The column is ACL's, the narrowest of the usual styles.
_WIDTH, _GAP = _COLUMN_POINTS / _POINTS, _GAP_POINTS / _POINTS
_LABEL_WIDTH, _TEXT_WIDTH = 6.5, 9.0  # What a row's name and any other text get before they wrap, at the least.
_MOST_LINES = 50  # Of one `tabular`, since a page cannot break inside it.
_ITALIC = 1.15  # How much wider a heading may be.

_WIDTHS = {
    character: width
    for characters, width in {
        "il.,:;'![]|": 0.3, " fj-": 0.36, "rst()I": 0.42, "cez": 0.48, "0123456789ago/*†↑↓_": 0.54,
        "bdhknpquvxyJS": 0.6, "BCEFLPTZ": 0.77, f"ADGHNOQRUVXYw+{MINUS}": 0.83, "mK%": 0.89,
    }.items()
    for character in characters
}  # fmt: skip
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {character: "{" + character + "}" for character in "[*"}  # They would extend the `\\` of the line before.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
    | {MINUS: "$-$", "†": r"$\dagger$", "↑": r"$\uparrow$", "↓": r"$\downarrow$"}
)


def latex(table: Table, notes: Sequence[str]) -> str:
    """To `\\input` inside a float. The caption and the notes are comments."""
    layout = lay_out(table)
    tabulars = [tabular for widths in _blocks(layout) for tabular in _tabulars(layout, widths)]
    comments = "".join(f"% {one_line(note)}\n" for note in (layout.caption, *notes))
    style = rf"\fontsize{{{_POINTS}}}{{{_POINTS + 2}}}\selectfont\setlength{{\tabcolsep}}{{{_GAP_POINTS / 2:g}pt}}"
    return comments + "{" + style + "%\n" + "\\par\\medskip\n".join(tabulars) + "}%\n"


def _width(text: str) -> float:
    return sum(_WIDTHS.get(character, 1.1) for character in text)


def _pieces(text: str) -> list[str]:
    """A line may end after each."""
    return re.split(r"(?<=[ /_-])", text)


def _blocks(layout: Layout) -> Iterator[dict[int, float]]:
    """The columns of each `tabular`, with their widths. Each starts with column 0, which names the rows."""
    least, most = [], []
    for place, (name, cells) in enumerate(zip(layout.header, layout.columns, strict=True)):
        body, word = max(map(_width, cells)), max(map(_width, _pieces(name)))
        limit = _TEXT_WIDTH if place else _LABEL_WIDTH
        needed = max(body if layout.alignments[place] == "right" else min(body, limit), min(word, limit))
        least.append(min(needed, _WIDTH - _GAP - _LABEL_WIDTH))
        most.append(max(body, _width(name)))
    blocks = [[0]]
    for place in range(1, len(least)):
        if len(blocks[-1]) > 1 and sum(least[n] + _GAP for n in blocks[-1]) + least[place] > _WIDTH:
            blocks.append([0])
        blocks[-1].append(place)
    for block in blocks:
        widths = {place: least[place] for place in block}
        for place in sorted(block, key=lambda n: layout.alignments[n]):  # What is left goes to text before headers.
            spare = _WIDTH - sum(widths.values()) - _GAP * (len(block) - 1)
            widths[place] = min(most[place], widths[place] + spare)
        yield widths


def _tabulars(layout: Layout, widths: dict[int, float]) -> Iterator[str]:
    def line(row: Sequence[str], anchor: str) -> str:
        return " & ".join(_cell(row[n], width, layout.alignments[n], anchor) for n, width in widths.items()) + r" \\"

    parts: list[list[str]] = [[]]
    height = 0  # In lines of text.
    for heading, rows in layout.sections:
        for number, row in enumerate(row for row in rows if any(row[place] for place in widths if place)):
            if height >= _MOST_LINES:
                parts, height = [*parts, []], 0
            if heading and (not number or not parts[-1]):
                title = (
                    rf"\multicolumn{{{len(widths)}}}{{@{{}}l@{{}}}}{{\itshape {_cell(heading, _WIDTH / _ITALIC)}}} \\"
                )
                parts[-1] += [r"\addlinespace"] * bool(parts[-1]) + [title]
                height += 2 + int(_width(heading) / _WIDTH)
            parts[-1].append(line(row, "t"))
            height += 1 + max(int(1.3 * _width(row[n]) / w) if _width(row[n]) > w else 0 for n, w in widths.items())
    begin = r"\noindent\begin{tabular}{@{}" + "".join(layout.alignments[place][0] for place in widths) + "@{}}"
    for part in filter(None, parts):
        yield "\n".join(
            [begin, r"\toprule", line(layout.header, "b"), r"\midrule", *part, r"\bottomrule", "\\end{tabular}%\n"]
        )


def _cell(text: str, width: float, alignment: str = "left", anchor: str = "t") -> str:
    if _width(text) <= width + 1e-9:
        return _escaped(text)
    pieces = [part for piece in _pieces(text) for part in (piece if _width(piece) > width else [piece]) if part]
    wrapped = "".join(_escaped(piece) + r"\allowbreak{}" * (piece[-1] != " ") for piece in pieces[:-1])
    ragged = r"\raggedright" if alignment == "left" else r"\raggedleft"
    return rf"\parbox[{anchor}]{{{width * _POINTS:.1f}pt}}{{{ragged}\strut {wrapped}{_escaped(pieces[-1])}\strut}}"


def _escaped(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", text.translate(_ESCAPES))
