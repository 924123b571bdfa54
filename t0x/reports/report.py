"""Runs side by side."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from etils import epath
from matplotlib.figure import Figure

from t0x.errors import T0xError
from t0x.evaluation.checkpoint_results import CheckpointResults
from t0x.evaluation.results import Results
from t0x.reports import figures, page
from t0x.reports.box_figure import box_figure
from t0x.reports.comparison import compare_runs
from t0x.reports.curve_figure import curve_figure
from t0x.reports.curves import Curves
from t0x.reports.differences import difference_lines, findings
from t0x.reports.files import write_files
from t0x.reports.formats import Table, markdown_text, one_line
from t0x.reports.latex import latex
from t0x.reports.names import ResultsOrFolder, default_names
from t0x.reports.notes import footnote, notes
from t0x.reports.runs import RunRecord
from t0x.reports.seeds import seed_notes
from t0x.reports.side_by_side import disagreements_table, side_by_side
from t0x.reports.sources import read_source
from t0x.reports.tables import digits_for, make_tables
from t0x.runtime.claims import claimed

if TYPE_CHECKING:
    import pandas

_LONG_TABLES = ("datasets", "prompts", "labels", "curves")  # They are files, and are not printed.
_DISAGREEMENTS = "disagreements"


class Report:
    """Prints as tables, with the notes that qualify them. `compare` makes one.

    Attributes:
        findings: For each run after the first, a few sentences on whether and where it is better than the first.
        notes: What differs between the runs, constant prompts, and each run's warnings.
    """

    def __init__(self, runs: list[RunRecord], curves: list[Curves]) -> None:
        comparisons = [compare_runs(runs[0], run) for run in runs[1:]]
        self._runs, self._curves = runs, curves
        self._footnote = footnote(runs, comparisons)
        lines = [line for comparison in comparisons for line in difference_lines(comparison)]
        self._tables = make_tables(runs, comparisons, lines, curves)
        self._prompts = side_by_side(runs)
        self.findings = [findings(comparison, lines, digits_for(runs)) for comparison in comparisons]
        self.notes = [*notes(runs, comparisons), *seed_notes(runs), *(note for run in curves for note in run.notes)]

    @property
    def _summary(self) -> dict[str, Table]:
        return {name: table for name, table in self._tables.items() if name not in _LONG_TABLES}

    def __repr__(self) -> str:
        findings, notes = ("\n".join(map(one_line, texts)) for texts in (self.findings, self.notes))
        return "\n\n".join(filter(None, [findings, *map(str, self._summary.values()), notes]))

    def _repr_html_(self) -> str:
        return page.render_summary(self.findings, self._summary, self.notes)

    def to_pandas(self, table: str = "datasets") -> "pandas.DataFrame":
        """`datasets`, `prompts`, `accuracy` or `runs`; or, where they apply, `differences`, `disagreements`, `labels`,
        `intervals`, `published`, `generation`, `metrics`, `seeds`, `learning` or `curves`.
        """
        import pandas

        if table not in (names := [*self._tables, *[_DISAGREEMENTS] * (len(self._runs) > 1)]):
            raise T0xError(f"This report has no table {table!r}. It has {', '.join(names)}.")
        found = self._tables.get(table) or self._disagreements()
        return pandas.DataFrame(found.rows, columns=found.header)

    def _disagreements(self) -> Table:
        prompts = [prompt for own in self._prompts.values() for prompt in own]
        return disagreements_table([run.name for run in self._runs], prompts)

    def dot_figure(self) -> Figure:
        """A panel for each dataset and a dot for each prompt, beside any published figures."""
        return figures.dot_figure(self._evaluated(), self._footnote)

    def box_figure(self) -> Figure:
        """A box of prompts for each dataset and run, as in the T0 paper's ablations."""
        return box_figure(self._evaluated(), self._footnote)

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
        drawers: dict[str, Callable[[bool], Figure]] = {}
        if self._curves:
            drawers["curves"] = functools.partial(curve_figure, self._curves)
        if self._runs:
            drawers["dots"] = functools.partial(figures.dot_figure, self._runs, self._footnote)
            drawers["boxes"] = functools.partial(box_figure, self._runs, self._footnote)
        files, narrow = {}, {}
        for name, draw in drawers.items():
            figure = draw(False)
            for kind in ("png", "pdf", "svg"):
                files[f"{name}.{kind}"] = figures.render(figure, kind)
                figure.set_layout_engine("none")  # Laying it out takes longer than drawing it.
            # Scaled down to a phone, a wide figure's text could not be read.
            narrow[name] = None if figures.is_narrow(figure) else figures.render(draw(True), "svg")

        sections = [f"## {page.title_of(name)}\n\n{table.markdown()}" for name, table in self._tables.items()]
        notes = [markdown_text(f"Note: {note}") for note in self.notes]
        paragraphs = [*map(markdown_text, self.findings), sections[0], *notes, *sections[1:]]
        texts = {"report.md": "\n\n".join(paragraphs) + "\n"}
        for name, table in self._tables.items():
            texts |= {f"{name}.csv": table.csv(), f"{name}.tex": latex(table, self.notes)}
        if len(self._runs) > 1:
            texts[f"{_DISAGREEMENTS}.csv"] = self._disagreements().csv()
        files |= {name: text.encode(errors="replace") for name, text in texts.items()}
        names = list(dict.fromkeys(run.name for runs in (self._runs, self._curves) for run in runs))
        html = page.render_page(
            names, self._runs, self._prompts, self.findings, self._summary, self.notes, narrow, files
        )
        return files | {"report.html": html.encode(errors="replace")}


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
