"""Evaluation during training and after it, and the score by which a checkpoint is chosen."""

import dataclasses
import statistics
from collections.abc import Sequence
from typing import Any

from etils import epath

from t0x.checkpoints.loading import layout_of, read_model
from t0x.checkpoints.model_dir import CHECKPOINTS
from t0x.errors import T0xError
from t0x.evaluation.aggregation import DatasetResult
from t0x.evaluation.evaluate import evaluate_into
from t0x.evaluation.metrics import ACCURACY
from t0x.evaluation.queries import check_rows
from t0x.evaluation.results import Results
from t0x.evaluation.results_dir import require_replaceable
from t0x.evaluation.settings import EvalSettings
from t0x.evaluation.suite import Suite, open_suite
from t0x.models.model import Model
from t0x.ops.matmul import resolve_dtype
from t0x.runtime import hosts
from t0x.scoring.request import Request
from t0x.scoring.scorer import Scorer
from t0x.settings import Settings
from t0x.tasks.catalog import Role, find_dataset
from t0x.tasks.splits import Source
from t0x.tasks.task import Direction
from t0x.training.pipeline.examples import Example
from t0x.training.settings import TrainSettings

_JOB = "train"  # Marks the results that a run may replace: they lie in its own directory, and it wrote them.


def evaluations(settings: TrainSettings) -> list[EvalSettings | None]:
    """The periodic one and the final one, where the run has them.

    They keep the default seed, so their rows are those of a plain `t0x eval --sample N`, whatever the run's seed.
    """
    shared: dict[str, Any] = {name: getattr(settings, name) for name in Settings.model_fields}
    del shared["random_seed"], shared["profile_dir"]
    shared |= {"model": settings.model_dir, "method": settings.eval_method, "metrics": settings.eval_metrics}
    periodic = settings.eval_tasks if settings.eval_period else None
    if settings.eval_metrics and not (periodic or settings.final_eval_tasks):
        raise T0xError("EVAL_METRICS needs EVAL_TASKS with an EVAL_PERIOD, or FINAL_EVAL_TASKS.")
    return [
        EvalSettings.checked(shared | {"tasks": tasks, "sample": sample}) if tasks else None
        for tasks, sample in (
            (periodic, settings.eval_sample or 100),
            (settings.final_eval_tasks, settings.final_eval_sample),
        )
    ]


def figure_name(result: DatasetResult) -> str:
    """Its key in `validation.jsonl`."""
    return f"{result.dataset} {result.split}" + f" ({result.metric})" * (result.metric != ACCURACY.name)


class Validator:
    """The same seeded rows every time, so that steps can be compared. `direction` is the one that the run trains in."""

    def __init__(
        self, settings: TrainSettings, source: Source, training_sets: Sequence[str], direction: Direction = "direct"
    ) -> None:
        self._settings, self._training_sets = settings, training_sets
        self._directory = epath.Path(settings.model_dir).expanduser()
        self._periodic, self._final = (_open(own, source, direction) if own else None for own in evaluations(settings))
        self._scorer: Scorer | None = None
        self.check(None)
        if self._final and hosts.is_leader():  # Found out now, and not when the run has ended.
            require_replaceable(self._directory / "results", {}, {"job": _JOB}, overwrite=False)

    def check(self, model: Model | None) -> None:
        """Raises what is wrong with the rows, and with their tokens if there is a model. It needs no weights."""
        for suite in filter(None, (self._periodic, self._final)):
            check_rows(suite, model.encoding(suite.settings) if model else None)

    def run(self, model: Model, examples: Sequence[Example], is_candidate: bool) -> dict[str, Any]:
        """The loss per target token, and the median of each dataset's own metric. Full results go to `eval/<step>`."""
        scorer = self._scorer_of(model)
        figures: dict[str, Any] = {}
        selection: tuple[float, str] | None = None
        if examples:
            scores = [score for (score,) in scorer.score([Request(e.inputs, [e.targets]) for e in examples])]
            figures["loss"] = -sum(score.log_likelihood for score in scores) / sum(score.tokens for score in scores)
            selection = -figures["loss"], f"negated loss on {len(examples)} validation examples"
        if self._periodic:
            results = evaluate_into(self._directory / "eval" / str(model.step), self._periodic, scorer, _JOB)
            figures |= {figure_name(result): result.median for result in results.datasets}
            selection = self._selection(results) or selection
        scorer.release()
        if selection and is_candidate:
            figures["selection_score"], figures["selection_basis"] = selection
        return dict(hosts.from_leader(figures))  # So that all hosts decide alike whether to save.

    def finish(self, directory: epath.Path, step: int) -> Results | None:
        if self._final is None:
            return None
        settings, checkpoint = self._settings, directory / CHECKPOINTS / str(step)
        model = read_model(checkpoint, settings, layout_of(settings), kernel_dtype=resolve_dtype(settings.dtype))
        return evaluate_into(directory / "results", self._final, self._scorer_of(model), _JOB)

    def _scorer_of(self, model: Model) -> Scorer:
        self._scorer = self._scorer or Scorer(model, self._settings.dtype, attention=self._settings.attention)
        self._scorer.use(model)
        return self._scorer

    def _selection(self, results: Results) -> tuple[float, str] | None:
        """As in the T0 paper: the training sets' validation splits, and nothing that the paper holds out."""
        usable = [
            result
            for result in results.datasets
            if result.dataset in self._training_sets
            and result.split == "validation"
            and not find_dataset(result.dataset).role & Role.HELD_OUT
        ]
        if not usable:
            return None
        names = ", ".join(f"{result.dataset} ({result.prompts} prompts)" for result in usable)
        metrics = dict.fromkeys("negated " * (not result.higher_is_better) + result.metric for result in usable)
        what = "accuracies" if list(metrics) == [ACCURACY.name] else " and ".join(metrics)
        basis = f"mean of median {what} by {results.settings['method']} on {results.settings['sample']} rows of {names}"
        # Only steps with the same basis compete, and a run that 0.3.0 began drew other rows unless its seed was 0.
        basis += ", drawn with seed 0" * bool(self._settings.random_seed)
        return statistics.fmean(r.median if r.higher_is_better else -r.median for r in usable), basis


def _open(settings: EvalSettings, source: Source, direction: Direction) -> Suite:
    suite = open_suite(settings, source, direction)
    lengths = suite.settings.method.lengths(settings.task_feature_lengths)
    return dataclasses.replace(suite, settings=suite.settings.changed(task_feature_lengths=lengths))
