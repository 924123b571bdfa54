"""The results of an evaluation."""

import dataclasses
import hashlib
import html
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from etils import epath

from t0x.errors import T0xError, unknown_name
from t0x.evaluation import results_dir
from t0x.evaluation.aggregation import DatasetResult, Measured, Tally, TaskResult, summarize
from t0x.evaluation.methods import built_in_methods
from t0x.evaluation.metrics import ACCURACY, BUILT_IN, OTHER_FIGURES, as_metrics, distinct
from t0x.evaluation.metrics.base import Metric
from t0x.evaluation.predictions import Prediction, Predictions
from t0x.evaluation.settings import EvalSettings, Normalization
from t0x.evaluation.table import footer, results_table
from t0x.runtime.claims import claimed

_PREDICTIONS_COMPARED = 100


@dataclass(frozen=True, repr=False)
class Results:
    """What `evaluate` returns. It prints as a table.

    Attributes:
        settings: Every setting as it was used. A method or metric appears by its name.
        tasks: For each template and split, its counts, its `metrics`, and which `metric` is its headline.
        datasets: For each split, the `median`, `iqr` and `mean` of the headline over its templates.
        missing: The splits that were left out for lack of data.
        warnings: The notes under the table.
        predictions: A `Prediction` for each scored row.
    """

    settings: dict[str, Any]
    tasks: list[TaskResult]
    datasets: list[DatasetResult]
    missing: list[str]
    warnings: list[str]
    timing: dict[str, float]
    predictions: Sequence[Prediction]
    fingerprints: dict[str, str] = field(default_factory=dict, compare=False)  # Of what the settings only name.

    def __repr__(self) -> str:
        return "\n".join([results_table(self.tasks, self.datasets, self.missing, "simple"), *self._notes()])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())
        return results_table(self.tasks, self.datasets, self.missing, "html") + notes

    def _notes(self) -> list[str]:
        return [*footer(self.settings, self.datasets), *self.warnings]

    def to_pandas(self, table: str = "tasks") -> Any:
        """`tasks` has a row per prompt, `datasets` one per split, and `predictions` one per scored row."""
        import pandas

        if table not in (tables := ("tasks", "datasets", "predictions")):
            raise unknown_name("table", table, tables)
        if table == "predictions":
            texts = ("predicted_text", "target_text", "is_correct")
            rows = [
                vars(p) | {name: getattr(p, name) for name in texts[: 1 if p.target is None else 3]}
                | {name: value for name, value in (p.metrics or {}).items() if name not in vars(p)}
                for p in self.predictions
            ]  # fmt: skip
        else:
            rows = [_fields(result) | result.metrics for result in getattr(self, table)]
        return pandas.DataFrame(rows).drop(columns="metrics", errors="ignore").dropna(axis="columns", how="all")

    def normalized(self, normalization: Normalization, metrics: Any = ()) -> "Results":
        """The same scores, ranked under another normalisation. No model is needed.

        Results hold no code, so a metric of your own is measured again only if it is among `metrics`.
        """
        if normalization not in get_args(Normalization):
            raise unknown_name("normalization", normalization, get_args(Normalization))
        method = built_in_methods().get(self.settings["method"])
        if method is None or "normalization" not in method.supported_settings:
            able = " or ".join(m.name for m in built_in_methods().values() if "normalization" in m.supported_settings)
            raise T0xError(
                f"Normalisations are for the method {able}, and these results are of {self.settings['method']}."
            )
        given = as_metrics(metrics)
        tallies = {(t.dataset, t.split, t.template): Tally(metrics_of(t, self.settings, given)) for t in self.tasks}
        predictions = Predictions(
            tallies[p.dataset, p.split, p.template].add(method.rerank(p, normalization)) for p in self.predictions
        )
        tasks = [tallies[task.dataset, task.split, task.template].result(task) for task in self.tasks]
        lost = {name for old, new in zip(self.tasks, tasks, strict=True) for name in old.metrics.keys() - new.metrics}
        note = f"Not measured again, since results do not hold a metric's code: {', '.join(sorted(lost))}."
        return dataclasses.replace(
            self,
            settings=self.settings | {"normalization": normalization},
            tasks=tasks,
            datasets=summarize(tasks, [result.dataset for result in self.datasets if result.trained_on]),
            warnings=[*self.warnings, *[note] * bool(lost)],
            predictions=predictions,
            fingerprints={key: value for key, value in self.fingerprints.items() if key not in ("job", "answers")},
        )

    def save(self, directory: epath.PathLike, overwrite: bool = False) -> None:
        """Writes `results.json` and `predictions.jsonl`.

        It replaces the results of the same evaluation, and those of another only with `overwrite`. It never replaces
        a file that t0x did not write.
        """
        with claimed(directory := epath.Path(directory).expanduser()):
            self.write(directory, overwrite)

    def write(self, directory: epath.Path, overwrite: bool) -> None:
        """`save`, for a job that already holds the folder."""
        some = itertools.islice(self.predictions, _PREDICTIONS_COMPARED)
        answers = hashlib.sha256(ascii([(p.prediction, p.scores) for p in some]).encode()).hexdigest()[:16]
        fingerprints = self.fingerprints | {"answers": answers}
        # With no digest of the weights, only their answers can tell two models of one name apart.
        compared = self.fingerprints if "weights" in self.fingerprints else fingerprints
        results_dir.require_replaceable(directory, self.settings, compared, overwrite=overwrite)
        summary = {name: value for name, value in vars(self).items() if name != "predictions"}
        summary |= {name: list(map(_as_json, summary[name])) for name in ("tasks", "datasets")}
        results_dir.write_files(directory, summary | {"fingerprints": fingerprints}, self.predictions)


def metrics_of(task: TaskResult, settings: Mapping[str, Any], given: Sequence[Metric] = ()) -> list[Metric]:
    """Those of t0x's own that the task had, and those given, with its headline still the first."""
    named = settings.get("metrics") or ()
    had = [m for m in BUILT_IN if m.name in task.metrics or (m.text_figures and m.text_figures[0] in task.metrics)]
    had.sort(key=lambda metric: metric.name not in named)
    saved = settings.get("parameters", {})
    stemming = EvalSettings(model="", rouge_stemming=settings.get("rouge_stemming", False))
    had = [type(metric)(**saved.get(metric.name, {})).with_settings(stemming) for metric in had]
    metrics = [*(metric for metric in given if metric.name in named[:1]), ACCURACY, *had, *given]
    return distinct(sorted(metrics, key=lambda metric: (metric.headline or metric.name) != task.metric))


def _fields(result: Measured) -> dict[str, Any]:
    """With what it is of before what was measured."""
    shared = [own.name for own in dataclasses.fields(Measured)]
    return dict(sorted(vars(result).items(), key=lambda item: item[0] in shared))


def _as_json(result: Measured) -> dict[str, Any]:
    """Each number of `metrics` is also a key of its own, or is under `text_metrics`."""
    others = {name: value for name, value in result.metrics.items() if name not in result.text_metrics}
    return _fields(result) | dict.fromkeys(OTHER_FIGURES) | others | {"text_metrics": result.text_metrics}


def _from_json(kind: type[Any], saved: Mapping[str, Any]) -> Any:
    if "metrics" not in saved:  # Before format 3, the headline was always accuracy.
        metrics = {name: saved[name] for name in OTHER_FIGURES if saved.get(name) is not None}
        older = {"metrics": metrics | saved.get("text_metrics", {})}
        if kind is TaskResult:
            older["headline_rows"] = saved["scored"] + saved["invalid"]
        else:
            older["metrics"] = {ACCURACY.name: saved["median"]} | older["metrics"]
        saved = {**saved, **older}
    result = kind(**{own.name: saved[own.name] for own in dataclasses.fields(kind) if own.name in saved})
    _ = sum(result.metrics.values()) + sum(saved.get(name, 0) for name in ("median", "iqr", "mean"))  # All numbers.
    return result


def load_results(directory: epath.PathLike) -> Results:
    """Reads what `t0x eval` wrote, in any format. It needs no method or metric of the user's."""
    directory = epath.Path(directory).expanduser()
    summary = results_dir.read_summary(directory)
    try:
        tasks = [_from_json(TaskResult, task) for task in summary["tasks"]]
        datasets = [_from_json(DatasetResult, dataset) for dataset in summary["datasets"]]
        scored, missing, timing = sum(task.scored for task in tasks), list(summary["missing"]), summary["timing"]
        known, _ = {(task.dataset, task.split, task.template) for task in tasks}, summary["settings"]["method"]
    except (KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise T0xError(f"{directory / results_dir.SUMMARY} is damaged: {cause}.") from error
    read = results_dir.read_predictions(directory)
    predictions = Predictions(p for p in read if (p.dataset, p.split, p.template) in known)
    if len(predictions) != scored:
        raise T0xError(f"{directory} has {len(predictions):,} predictions, but its results count {scored:,}.")
    fingerprints = summary.get("fingerprints", {})
    return Results(
        summary["settings"], tasks, datasets, missing, summary["warnings"], timing, predictions, fingerprints
    )
