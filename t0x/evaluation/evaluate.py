"""An evaluation from start to end."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from etils import epath

from t0x.checkpoints.loading import layout_of, read_model
from t0x.errors import T0xError
from t0x.evaluation.exam import Exam, prepare_exam
from t0x.evaluation.grading import grade
from t0x.evaluation.journal import Journal
from t0x.evaluation.results import Results, claim
from t0x.evaluation.settings import EvalSettings
from t0x.models.model import Model
from t0x.ops.matmul import resolve_dtype
from t0x.runtime import hosts
from t0x.runtime.quiet import quietly
from t0x.scoring.scorer import Scorer

AnyModel = str | os.PathLike[str] | Model | Scorer

_FOR_LOADING = {"vocabulary", "mlp_activation", "max_distance", "mesh", "logical_axis_rules"}


def evaluate(model: AnyModel, tasks: str | Sequence[str] | None = None, **settings: Any) -> Results:
    """Evaluates a model on datasets, tasks or mixtures, or on `data` with `templates`.

    `settings` are the flags of `t0x eval`. `model` is a name or path, a loaded model, or a scorer.
    """
    return run_evaluation(*settings_for(model, {"tasks": tasks, **settings}))


def settings_for(model: AnyModel, settings: Mapping[str, Any]) -> tuple[EvalSettings, Model | Scorer | None]:
    """The checked settings, and the model if it is already loaded."""
    if isinstance(model, str | os.PathLike):
        return EvalSettings.checked({"model": model, **settings}), None
    if not isinstance(model, Model | Scorer):
        raise T0xError(f"The model must be a name, a path or what `t0x.load_model` gave, not {type(model).__name__}.")
    name = (model.model if isinstance(model, Scorer) else model).name
    return EvalSettings.checked({"model": name, **settings}), model


@quietly()
def run_evaluation(
    settings: EvalSettings,
    loaded: Model | Scorer | None = None,
    prepare: Callable[[EvalSettings], Exam] | None = None,
) -> Results:
    """`prepare` makes the exam, if that is not of the tasks that the settings name."""
    if loaded and (given := [name for name in sorted(_FOR_LOADING) if not settings.is_default(name)]):
        raise T0xError(f"The model is already loaded; give {' and '.join(given)} to `load_model`.")
    if isinstance(loaded, Scorer) and (
        settings.batch_tokens or settings.attention or settings.dtype not in (None, loaded.dtype)
    ):
        raise T0xError("The scorer is already made; give dtype, batch_tokens and attention to `Scorer`.")
    layout = None if loaded else layout_of(settings)
    dtype = resolve_dtype(settings.dtype or rounded_to(loaded))
    with hosts.phase("opening the data"):
        exam = (prepare or prepare_exam)(settings)
        exam.check(None)
        if any(part.task.is_strict for part in exam.parts):
            outline = (
                loaded.model if isinstance(loaded, Scorer) else loaded or read_model(settings.model, settings, None)
            )
            exam.check(outline.encoding(settings))
    directory = epath.Path(settings.output_dir).expanduser() if settings.output_dir else None
    if directory and hosts.is_leader():  # Found out now, not after hours of scoring.
        claim(directory)
    loaded = loaded or read_model(settings.model, settings, layout, kernel_dtype=dtype)
    scorer = loaded if isinstance(loaded, Scorer) else Scorer(loaded, dtype, settings.batch_tokens, settings.attention)
    with hosts.phase("scoring"):
        return examine(exam, scorer, directory)


def rounded_to(loaded: Model | Scorer | None) -> str | None:
    """The one dtype in which a model can score, if it was rounded as it loaded."""
    weights = jax.tree.leaves(loaded.params) if isinstance(loaded, Model) else []
    return "bfloat16" if any(weight.dtype == "bfloat16" for weight in weights) else None


def examine(exam: Exam, scorer: Scorer, directory: epath.Path | None) -> Results:
    """Every host gets the results, and the leader saves them."""
    journal = Journal(directory, scorer)
    results = grade(exam, scorer, journal)
    if directory and hosts.is_leader():
        results.save(directory)
        journal.discard()
    return results
