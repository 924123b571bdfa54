"""The results of one evaluation at several steps of a run."""

import html
from collections.abc import Iterator, Mapping
from typing import Any

import tabulate

from t0x.evaluation.results import Results
from t0x.evaluation.table import float_formats


class CheckpointResults(Mapping[int, Results]):
    """What `evaluate_checkpoints` returns: `Results` by step. It prints as a table of each split's headline."""

    def __init__(self, by_step: Mapping[int, Results], notes: list[str]) -> None:
        self._by_step, self.notes = dict(sorted(by_step.items())), notes

    def __getitem__(self, step: int) -> Results:
        return self._by_step[step]

    def __iter__(self) -> Iterator[int]:
        return iter(self._by_step)

    def __len__(self) -> int:
        return len(self._by_step)

    def __repr__(self) -> str:
        return "\n".join([self._table("simple"), *self._notes()])

    def _repr_html_(self) -> str:
        return self._table("html") + "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())

    def to_pandas(self, table: str = "datasets") -> Any:
        """That table of each step's results, one under another, with a column `step`."""
        import pandas

        tables = {step: results.to_pandas(table) for step, results in self.items()}
        return pandas.concat(tables, names=["step"]).reset_index("step").reset_index(drop=True)

    def _table(self, form: str) -> str:
        lines = [
            {"step": step} | {f"{d.dataset}{'*' * d.trained_on} {d.split} {d.metric}": d.median for d in own.datasets}
            for step, own in self.items()
        ]
        headers = list(dict.fromkeys(name for line in lines for name in line))
        rows = [[line.get(name) for name in headers] for line in lines]
        return str(tabulate.tabulate(rows, headers, form, floatfmt=float_formats(rows, headers)))

    def _notes(self) -> list[str]:
        """The last step's warnings stand for all."""
        return [*self.notes, *(self[max(self)].warnings if self else ())]
