"""Evaluation during training and after it, and the score by which a checkpoint is chosen."""

import statistics
from collections.abc import Sequence
from typing import Any

from etils import epath

from t0x.checkpoints.loading import layout_of, read_model
from t0x.checkpoints.model_dir import CHECKPOINTS
from t0x.evaluation.evaluate import examine
from t0x.evaluation.exam import prepare_exam
from t0x.evaluation.results import Results
from t0x.evaluation.settings import EvalSettings
from t0x.models.model import Model
from t0x.runtime import hosts
from t0x.scoring.request import Request
from t0x.scoring.scorer import Scorer
from t0x.settings import Settings
from t0x.tasks.catalog import Role, find_dataset
from t0x.tasks.splits import Source
from t0x.training.pipeline.examples import Example
from t0x.training.settings import TrainSettings


def evaluations(settings: TrainSettings) -> list[EvalSettings | None]:
    """The periodic one and the final one, where the run has them."""
    shared: dict[str, Any] = {
        **{name: getattr(settings, name) for name in Settings.model_fields},
        "model": settings.model_dir,
        **({} if settings.is_default("eval_method") else {"method": settings.eval_method}),  # LAMBADA has its own.
    }
    lengths = settings.task_feature_lengths
    if settings.eval_method == "channel" and lengths.inputs > lengths.targets:  # The prompt needs the longer one.
        shared["task_feature_lengths"] = lengths.swapped()
    periodic = settings.eval_tasks if settings.eval_period else None
    return [
        EvalSettings.checked(shared | {"tasks": tasks, "sample": sample}) if tasks else None
        for tasks, sample in ((periodic, settings.eval_sample), (settings.final_eval_tasks, settings.final_eval_sample))
    ]


class Validator:
    """The same seeded rows every time, so that steps can be compared."""

    def __init__(self, settings: TrainSettings, source: Source, training_sets: Sequence[str]) -> None:
        self._settings, self._training_sets = settings, training_sets
        self._directory = epath.Path(settings.model_dir).expanduser()
        self._exam, self._final_exam = (prepare_exam(own, source) if own else None for own in evaluations(settings))
        for exam in filter(None, (self._exam, self._final_exam)):
            exam.check(None)
        self._scorer: Scorer | None = None

    def run(self, model: Model, examples: Sequence[Example], is_candidate: bool) -> dict[str, Any]:
        """The loss per target token, and each dataset's median accuracy. Full results go to `eval/<step>`."""
        scorer = self._scorer_of(model)
        figures: dict[str, Any] = {}
        selection: tuple[float, str] | None = None
        if examples:
            scores = [score for (score,) in scorer.score([Request(e.inputs, [e.targets]) for e in examples])]
            figures["loss"] = -sum(score.log_likelihood for score in scores) / sum(score.tokens for score in scores)
            selection = -figures["loss"], f"negated loss on {len(examples)} validation examples"
        if self._exam:
            results = examine(self._exam, scorer, self._directory / "eval" / str(model.step))
            figures |= {f"{result.dataset} {result.split}": result.median for result in results.datasets}
            selection = self._selection(results) or selection
        scorer.release()
        if selection and is_candidate:
            figures["selection_score"], figures["selection_basis"] = selection
        return dict(hosts.from_leader(figures))  # So that all hosts decide alike whether to save.

    def finish(self, directory: epath.Path, step: int) -> Results | None:
        if self._final_exam is None:
            return None
        model = read_model(directory / CHECKPOINTS / str(step), self._settings, layout_of(self._settings))
        return examine(self._final_exam, self._scorer_of(model), directory / "results")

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
        names = ", ".join(f"{result.dataset} ({result.prompts} prompts)" for result in usable)
        basis = (
            f"mean of median accuracies by {results.settings['method']} on {self._settings.eval_sample} rows of {names}"
        )
        return (statistics.fmean(result.median for result in usable), basis) if usable else None
