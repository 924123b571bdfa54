"""What a run says when it ends."""

import dataclasses
import html
import re
from collections.abc import Iterator, Sequence
from typing import Any

import tabulate
from etils import epath

from t0x.checkpoints.model_dir import read_log
from t0x.errors import unknown_name
from t0x.evaluation.metrics import ACCURACY
from t0x.evaluation.results import Results
from t0x.tasks.catalog import Role, find_dataset


@dataclasses.dataclass(frozen=True, repr=False)
class TrainingSummary:
    model_dir: str
    step: int
    validation: list[dict[str, Any]]  # The lines of `validation.jsonl`.
    trained_on: Sequence[str]
    best_step: int | None
    results: Results | None  # Of FINAL_EVAL_TASKS.

    def __repr__(self) -> str:
        return "\n".join(filter(None, [self._table("simple"), *self._notes(), str(self.results or "")]))

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())
        return self._table("html") + notes + (self.results._repr_html_() if self.results else "")

    def to_pandas(self, table: str = "metrics") -> Any:
        """`metrics` has a row per step, and `validation` one per evaluation."""
        import pandas

        if table not in (logs := ("metrics", "validation")):
            raise unknown_name("table", table, logs)
        return pandas.DataFrame(read_log(epath.Path(self.model_dir), table))

    def _table(self, form: str) -> str:
        """The first evaluation beside the last."""
        if not self.validation:
            return ""
        first, last = self.validation[0], self.validation[-1]
        shown = [name for name in last if name != "step" and not name.startswith("selection_")]
        lines = [last] if first is last else [first, last]
        rows = [[self._label(name), *(line.get(name) for line in lines)] for name in shown]
        headers = ["", *(f"step {line['step']}" for line in lines)]
        return str(tabulate.tabulate(rows, headers, form, floatfmt=".2f"))

    def _notes(self) -> Iterator[str]:
        yield f"Step {self.step} is saved in {self.model_dir}."
        if self.best_step not in (None, self.step):
            yield f"Step {self.best_step} did best on the validation rows: {self.model_dir}/best."
        if self.results:
            yield f"Step {self.results.settings['step']}, in {self.model_dir}/results:"

    def _label(self, figure: str) -> str:
        if figure == "loss":
            return "validation loss per token"
        name, metric = re.fullmatch(r"(.*?)(?: \(([^()]*)\))?", figure, re.DOTALL).groups(ACCURACY.name)  # type: ignore[union-attr]
        dataset, label = find_dataset(name.rpartition(" ")[0]), f"{name}, median {metric}"
        if dataset.name not in self.trained_on:
            return label
        return f"{label} ({'HELD OUT, BUT ' * bool(dataset.role & Role.HELD_OUT)}trained on)"
