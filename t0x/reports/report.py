"""Runs side by side."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from etils import epath
from matplotlib.figure import Figure

from t0x.errors import T0xError
from t0x.evaluation.checkpoint_results import CheckpointResults
from t0x.evaluation.results import Results
from t0x.reports import figures, page
from t0x.reports.comparison import compare_runs
from t0x.reports.curve_figure import curve_figure
from t0x.reports.curves import Curves
from t0x.reports.files import write_files
from t0x.reports.formats import Table, markdown_text, one_line
from t0x.reports.names import ResultsOrFolder, default_names
from t0x.reports.notes import footnote, notes
from t0x.reports.runs import RunRecord
from t0x.reports.seeds import seed_notes
from t0x.reports.sources import read_source
from t0x.reports.tables import make_tables
from t0x.runtime.claims import claimed

if TYPE_CHECKING:
    import pandas


class Report:
    """Prints as tables, with the notes that qualify them. `compare` makes one."""

    def __init__(self, runs: list[RunRecord], curves: list[Curves]) -> None:
        comparisons = [compare_runs(runs[0], run) for run in runs[1:]]
        self._runs, self._curves = runs, curves
        self._footnote = footnote(runs, comparisons)
        self._tables = make_tables(runs, comparisons, curves)
        self.notes = [*notes(runs, comparisons), *seed_notes(runs), *(note for run in curves for note in run.notes)]

    @property
    def _summary(self) -> dict[str, Table]:
        return {name: table for name, table in self._tables.items() if name not in ("datasets", "prompts", "curves")}

    def __repr__(self) -> str:
        return "\n\n".join([*map(str, self._summary.values()), "\n".join(map(one_line, self.notes))]).rstrip()

    def _repr_html_(self) -> str:
        return page.render_summary(self._summary, self.notes)

    def to_pandas(self, table: str = "datasets") -> "pandas.DataFrame":
        """`datasets`, `prompts` or `accuracy`; or, where they apply, `differences`, `published`, `generation`,
        `metrics`, `seeds`, `learning` or `curves`.
        """
        import pandas

        if table not in self._tables:
            raise T0xError(f"This report has no table {table!r}. It has {', '.join(self._tables)}.")
        return pandas.DataFrame(self._tables[table].rows, columns=self._tables[table].header)

    def dot_figure(self) -> Figure:
        """A panel for each dataset and a dot for each prompt, beside any published figures."""
        return figures.dot_figure(self._evaluated(), self._footnote)

    def box_figure(self) -> Figure:
        """A box of prompts for each dataset and run, as in the T0 paper's ablations."""
        return figures.box_figure(self._evaluated(), self._footnote)

    def curve_figure(self) -> Figure:
        """Learning curves: a panel for each loss and dataset. Runs that differ only in seed are a mean and a band."""
        if not self._curves:
            raise T0xError("Learning curves need the directory of a run, or the results of several checkpoints.")
        return curve_figure(self._curves)

    def _evaluated(self) -> list[RunRecord]:
        if not self._runs:
            raise T0xError("These runs were evaluated on no task, so they have only learning curves.")
        return self._runs

    def save(self, directory: epath.PathLike) -> epath.Path:
        """Writes the page, the figures and the tables, and returns the page's path."""
        directory = epath.Path(directory).expanduser()
        if directory.exists() and not directory.is_dir():
            raise T0xError(f"{directory} is a file. Name a folder for the report.")
        with claimed(directory):
            write_files(directory, self._files())
        return directory / "report.html"

    def _files(self) -> dict[str, bytes]:
        drawn = {"curves": self.curve_figure()} if self._curves else {}
        drawn |= {"dots": self.dot_figure(), "boxes": self.box_figure()} if self._runs else {}
        files = {f"{name}.{kind}": figures.render(drawn[name], kind) for name in drawn for kind in ("png", "pdf")}
        described = {"curves": "Learning curves", "dots": "A dot for each prompt", "boxes": "Box plots over prompts"}
        images = {described[name]: files[f"{name}.png"] for name in drawn}
        names = list(dict.fromkeys(run.name for runs in (self._runs, self._curves) for run in runs))
        first, *others = (f"## {name.capitalize()}\n\n{table.markdown()}\n" for name, table in self._tables.items())
        texts = {
            "report.html": page.render_page(names, self._runs, self._summary, self.notes, images),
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

    The first is the baseline, from which the others' differences are taken. The directory of a training run, or what
    `evaluate_checkpoints` gave or wrote, adds learning curves.
    """
    is_packed = len(results) == 1 and not isinstance(results[0], CheckpointResults)
    given: Any = results[0] if is_packed and isinstance(results[0], Mapping | list | tuple) else results
    sources: list[ResultsOrFolder] = []
    for source in given.values() if isinstance(given, Mapping) else given:
        if not isinstance(source, Results | CheckpointResults | str | os.PathLike):
            raise T0xError(f"A report is made from results or their folders, not from {type(source).__name__}.")
        sources.append(source)
    if not sources:
        raise T0xError("A report needs the results of at least one evaluation.")
    if names is None:
        names = list(map(str, given)) if isinstance(given, Mapping) else default_names(sources)
    if isinstance(names, str) or len(names) != len(sources) or len(set(names) - {""}) != len(sources):
        raise T0xError(f"Give each of the {len(sources)} runs a name of its own, not {names!r}.")
    read = list(map(read_source, names, sources))
    return Report([run for run, _ in read if run], [curves for _, curves in read if curves])
