"""Evaluation during training and after it."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from etils import epath

from t0x.checkpoints.lineage import lineage
from t0x.checkpoints.loading import layout_of, read_model
from t0x.checkpoints.model_dir import CHECKPOINTS
from t0x.errors import T0xError
from t0x.evaluation.evaluate import evaluate_into
from t0x.evaluation.evaluation import Evaluation, SuiteEvaluation, names_seqio_tasks, open_evaluation
from t0x.evaluation.metrics import ACCURACY
from t0x.evaluation.results import Results
from t0x.evaluation.results_dir import require_replaceable
from t0x.evaluation.seqio_names import SEQIO, NothingToEvaluateError
from t0x.evaluation.settings import FOR_LOADING, FOR_SAVING, FOR_SCORING, EvalSettings
from t0x.models.model import Model
from t0x.ops.matmul import resolve_dtype
from t0x.runtime import hosts
from t0x.scoring.request import Request
from t0x.scoring.scorer import Scorer
from t0x.settings import Settings
from t0x.tasks.source import Source
from t0x.tasks.task import Direction
from t0x.training import selection
from t0x.training.pipeline.examples import Example
from t0x.training.settings import EVAL_SAMPLE, TrainSettings

log = logging.getLogger(__name__)

_JOB = {"job": "train"}  # Marks the results that a run may replace: they lie in its own directory, and it wrote them.
_THE_RUNS_OWN = {
    *FOR_LOADING, *FOR_SAVING, *FOR_SCORING, "model", "tasks", "restore_dtype", "architecture",
    "data", "templates", "labels", "own_datasets", "data_dir", "data_source", "download_missing",
}  # fmt: skip


def evaluations(settings: TrainSettings) -> list[EvalSettings | None]:
    """The periodic one and the final one, where the run has them.

    They keep the default seed, so their rows are those of a plain `t0x eval --sample N`, whatever the run's seed.
    """
    shared: dict[str, Any] = {name: getattr(settings, name) for name in Settings.model_fields}
    del shared["random_seed"], shared["profile_dir"]
    shared |= {"model": settings.model_dir, "method": settings.eval_method, "metrics": settings.eval_metrics}
    shared["task_feature_lengths"] = settings.task_feature_lengths.model_dump()
    periodic = settings.eval_tasks if settings.eval_period else None
    if settings.eval_metrics and not (periodic or settings.final_eval_tasks):
        raise T0xError("EVAL_METRICS needs EVAL_TASKS with an EVAL_PERIOD, or FINAL_EVAL_TASKS.")

    def made(prefix: str, tasks: Any, own: dict[str, Any], usual_sample: int | None) -> EvalSettings | None:
        changes, macro = getattr(settings, f"{prefix}_settings") or {}, prefix.upper()
        if changes and not getattr(settings, f"{prefix}_tasks"):
            raise T0xError(f"{macro}_SETTINGS needs {macro}_TASKS.")
        for name in sorted(changes.keys() & _THE_RUNS_OWN):
            raise T0xError(f"{macro}_SETTINGS cannot hold {name}, which is the run's own.")
        if not tasks:
            return None
        checked = EvalSettings.checked(shared | own | {"tasks": tasks} | changes)
        # A SeqIO task is evaluated whole, as under T5X, since its examples may belong together.
        is_sized = checked.sample or checked.limit or "sample" in changes or names_seqio_tasks(checked)
        return checked if is_sized else checked.changed(sample=usual_sample)

    return [
        made("eval", periodic, {"sample": settings.eval_sample, "split": settings.eval_split}, EVAL_SAMPLE),
        made("final_eval", settings.final_eval_tasks, {"sample": settings.final_eval_sample}, None),
    ]


def figures_of(results: Results) -> dict[str, float]:
    """By their keys in `validation.jsonl`: each dataset's headline, and every number of a SeqIO task."""
    is_seqio = results.settings["method"] == SEQIO
    return {
        f"{result.dataset} {result.split}" + f" ({name})" * (is_seqio or name != ACCURACY.name): value
        for result in results.datasets
        for name, value in (result.metrics if is_seqio else {result.metric: result.median}).items()
    }


class Validator:
    """The same seeded rows every time, so that steps can be compared. `direction` is the one that the run trains in."""

    def __init__(
        self, settings: TrainSettings, source: Source, training_sets: Sequence[str], direction: Direction = "direct"
    ) -> None:
        self._settings, self._training_sets = settings, training_sets
        self._directory = epath.Path(settings.model_dir).expanduser()
        self._periodic, self._final = (
            open_in_training(own, source, direction) if own else None for own in evaluations(settings)
        )
        self._scorer: Scorer | None = None
        self._check_selection()
        self.check(None)
        if self._final and hosts.is_leader():  # Found out now, and not when the run has ended.
            require_replaceable(self._directory / "results", {}, _JOB, overwrite=False)

    def _check_selection(self) -> None:
        settings = self._settings
        if settings.best_metric in (None, selection.LOSS):
            return
        if self._periodic is None:
            raise T0xError("BEST_METRIC needs EVAL_TASKS with an EVAL_PERIOD, unless it is 'loss'.")
        if not (settings.best_mode or isinstance(self._periodic, SuiteEvaluation)):
            raise T0xError("SeqIO does not say which way a metric is better. Set BEST_MODE to 'max' or 'min'.")

    def check(self, model: Model | None) -> None:
        """Raises what is wrong with the rows, and with their tokens if there is a model. It needs no weights."""
        for evaluation in filter(None, (self._periodic, self._final)):
            evaluation.check(model)

    def run(self, model: Model, examples: Sequence[Example], is_candidate: bool) -> dict[str, Any]:
        """The loss per target token, and the median of each dataset's own metric. Full results go to `eval/<step>`."""
        settings, scorer = self._settings, self._scorer_of(model)
        figures: dict[str, Any] = {}
        chosen, named = None, settings.best_metric
        if examples:
            scores = [score for (score,) in scorer.score([Request(e.inputs, [e.targets]) for e in examples])]
            figures["loss"] = -sum(score.log_likelihood for score in scores) / sum(score.tokens for score in scores)
            if named or selection.may_choose_on(settings.validation_split, settings):
                chosen = selection.by_loss(figures["loss"], len(examples), settings)
        elif named == selection.LOSS:
            raise T0xError(f"BEST_METRIC is 'loss', and the mixture has no {settings.validation_split} examples.")
        if self._periodic:
            results = evaluate_into(self._directory / "eval" / str(model.step), self._periodic, scorer, _JOB)
            figures |= figures_of(results)
            if not named:
                chosen = selection.by_training_sets(results, self._training_sets, settings) or chosen
            elif named != selection.LOSS:
                chosen = selection.by_named_metric(results, settings)
        scorer.release()
        if chosen and is_candidate:
            figures["selection_score"], figures["selection_basis"] = chosen
        return dict(hosts.from_leader(figures))  # So that all hosts decide alike whether to save.

    def finish(self, directory: epath.Path, step: int) -> Results | None:
        """`step` is the best, or else the last."""
        if self._final is None:
            return None
        settings, checkpoint = self._settings, directory / CHECKPOINTS / str(step)
        model = read_model(checkpoint, settings, layout_of(settings), kernel_dtype=resolve_dtype(settings.dtype))
        marks = _JOB | lineage(directory / "best", step)
        return evaluate_into(directory / "results", self._final, self._scorer_of(model), marks)

    def _scorer_of(self, model: Model) -> Scorer:
        self._scorer = self._scorer or Scorer(model, self._settings.dtype, attention=self._settings.attention)
        self._scorer.use(model)
        return self._scorer


def open_in_training(settings: EvalSettings, source: Source, direction: Direction) -> Evaluation | None:
    """None if no SeqIO task can be evaluated, and the settings allow that."""
    try:
        evaluation = open_evaluation(settings, direction, source)
    except NothingToEvaluateError as error:
        if not settings.skip_missing:
            raise
        log.warning("%s", error)
        return None
    if not isinstance(evaluation, SuiteEvaluation):
        return evaluation
    own, lengths = evaluation.settings, evaluation.settings.method.lengths(settings.task_feature_lengths)
    return SuiteEvaluation(dataclasses.replace(evaluation.suite, settings=own.changed(task_feature_lengths=lengths)))
