"""Runs side by side."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from etils import epath
from matplotlib.figure import Figure

from t0x.errors import T0xError
from t0x.evaluation.results import Results, load_results
from t0x.reports import figures, page
from t0x.reports.comparison import compare_runs
from t0x.reports.files import write_files
from t0x.reports.formats import Table, markdown_text, one_line
from t0x.reports.names import ResultsOrFolder, default_names
from t0x.reports.notes import footnote, notes
from t0x.reports.runs import RunRecord, read_run
from t0x.reports.tables import make_tables
from t0x.runtime.claims import claimed

if TYPE_CHECKING:
    import pandas


class Report:
    """Prints as tables, with the notes that qualify them. `compare` makes one."""

    def __init__(self, runs: list[RunRecord]) -> None:
        comparisons = [compare_runs(runs[0], run) for run in runs[1:]]
        self._runs = runs
        self._footnote = footnote(runs, comparisons)
        self._tables = make_tables(runs, comparisons)
        self.notes = list(notes(runs, comparisons))

    @property
    def _summary(self) -> dict[str, Table]:
        return {name: table for name, table in self._tables.items() if name not in ("datasets", "prompts")}

    def __repr__(self) -> str:
        return "\n\n".join([*map(str, self._summary.values()), "\n".join(map(one_line, self.notes))]).rstrip()

    def _repr_html_(self) -> str:
        return page.render_summary(self._summary, self.notes)

    def to_pandas(self, table: str = "datasets") -> "pandas.DataFrame":
        """`datasets`, `prompts` or `accuracy`; or, where they apply, `differences`, `published`, `generation` or
        `metrics`.
        """
        import pandas

        if table not in self._tables:
            raise T0xError(f"This report has no table {table!r}. It has {', '.join(self._tables)}.")
        return pandas.DataFrame(self._tables[table].rows, columns=self._tables[table].header)

    def dot_figure(self) -> Figure:
        """A panel for each dataset and a dot for each prompt, beside any published figures."""
        return figures.dot_figure(self._runs, self._footnote)

    def box_figure(self) -> Figure:
        """A box of prompts for each dataset and run, as in the T0 paper's ablations."""
        return figures.box_figure(self._runs, self._footnote)

    def save(self, directory: epath.PathLike) -> epath.Path:
        """Writes the page, the figures and the tables, and returns the page's path."""
        directory = epath.Path(directory).expanduser()
        if directory.exists() and not directory.is_dir():
            raise T0xError(f"{directory} is a file. Name a folder for the report.")
        with claimed(directory):
            write_files(directory, self._files())
        return directory / "report.html"

    def _files(self) -> dict[str, bytes]:
        drawn = {"dots": self.dot_figure(), "boxes": self.box_figure()}
        files = {f"{name}.{kind}": figures.render(drawn[name], kind) for name in drawn for kind in ("png", "pdf")}
        images = {"A dot for each prompt": files["dots.png"], "Box plots over prompts": files["boxes.png"]}
        first, *others = (f"## {name.capitalize()}\n\n{table.markdown()}\n" for name, table in self._tables.items())
        texts = {
            "report.html": page.render_page(self._runs, self._summary, self.notes, images),
            "report.md": "\n".join([first, *(f"{markdown_text('Note: ' + note)}\n" for note in self.notes), *others]),
        }
        for name, table in self._tables.items():
            texts |= {f"{name}.csv": table.csv(), f"{name}.tex": table.latex(self.notes)}
        return files | {name: text.encode(errors="replace") for name, text in texts.items()}


def compare(
    *results: ResultsOrFolder | Sequence[ResultsOrFolder] | Mapping[str, ResultsOrFolder],
    names: Sequence[str] | None = None,
) -> Report:
    """Reports on `Results` or their folders, given one by one, as a list, or as a dict by name.

    The first is the baseline, from which the others' differences are taken.
    """
    given = results[0] if len(results) == 1 and isinstance(results[0], Mapping | list | tuple) else results
    sources: list[ResultsOrFolder] = []
    for source in given.values() if isinstance(given, Mapping) else given:
        if not isinstance(source, Results | str | os.PathLike):
            raise T0xError(f"A report is made from results or their folders, not from {type(source).__name__}.")
        sources.append(source)
    if not sources:
        raise T0xError("A report needs the results of at least one evaluation.")
    if names is None:
        names = list(map(str, given)) if isinstance(given, Mapping) else default_names(sources)
    if isinstance(names, str) or len(names) != len(sources) or len(set(names) - {""}) != len(sources):
        raise T0xError(f"Give each of the {len(sources)} runs a name of its own, not {names!r}.")
    loaded = (source if isinstance(source, Results) else load_results(source) for source in sources)
    return Report(list(map(read_run, names, loaded)))
