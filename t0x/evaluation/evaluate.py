"""An evaluation as a job: the checks that come before the work, the model, and the output folder."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from etils import epath

import t0x
from t0x.checkpoints.loading import layout_of, read_model
from t0x.errors import T0xError
from t0x.evaluation.cache import OutputCache
from t0x.evaluation.pipeline import evaluate_suite, recorded_settings
from t0x.evaluation.queries import check_conventions, check_rows
from t0x.evaluation.results import Results
from t0x.evaluation.results_dir import refuse_inputs, require_replaceable
from t0x.evaluation.settings import FOR_LOADING, EvalSettings
from t0x.evaluation.suite import Suite, open_suite
from t0x.models.model import Model
from t0x.models.weights import digest
from t0x.ops.matmul import dtype_for
from t0x.runtime import hosts
from t0x.runtime.claims import claimed
from t0x.runtime.profiling import recording
from t0x.runtime.quiet import quietly
from t0x.scoring.scorer import Scorer

log = logging.getLogger(__name__)

AnyModel = str | os.PathLike[str] | Model | Scorer


def evaluate(model: AnyModel, tasks: str | Sequence[str] | None = None, **settings: Any) -> Results:
    """Evaluates a model on datasets, tasks or mixtures, or on `data` with `templates`.

    `model` is a name or path, a loaded model, or a scorer. `settings` are the flags of `t0x eval`; `method` also takes
    a `t0x.Method`, and `metrics` a list of names, `t0x.Metric`s and functions.
    """
    return run_evaluation(*settings_for(model, {"tasks": tasks, **settings}))


def settings_for(model: AnyModel, settings: Mapping[str, Any]) -> tuple[EvalSettings, Model | Scorer | None]:
    """The checked settings, and the model if it is already loaded."""
    if isinstance(model, str | os.PathLike):
        return EvalSettings.checked({"model": model, **settings}), None
    if not isinstance(model, Model | Scorer):
        raise T0xError(f"The model must be a name, a path or what `t0x.load_model` gave, not {type(model).__name__}.")
    checked = EvalSettings.checked({"model": (model.model if isinstance(model, Scorer) else model).name, **settings})
    if given := checked.given(FOR_LOADING):
        raise T0xError(f"The model is already loaded; give {' and '.join(given)} to `load_model`.")
    if isinstance(model, Scorer) and (
        checked.batch_tokens or checked.attention or checked.dtype not in (None, model.dtype)
    ):
        raise T0xError("The scorer is already made; give dtype, batch_tokens and attention to `Scorer`.")
    return checked, model


@quietly()
def run_evaluation(
    settings: EvalSettings, loaded: Model | Scorer | None = None, open_tasks: Callable[..., Suite] = open_suite
) -> Results:
    """`open_tasks` makes the suite, if that is not of the tasks that the settings name."""
    layout = None if loaded else layout_of(settings)
    dtype = loaded.dtype if isinstance(loaded, Scorer) else dtype_for(loaded and loaded.params, settings.dtype)
    directory = epath.Path(settings.output_dir).expanduser() if settings.output_dir else None
    with hosts.phase("opening the data"):
        try:
            outline = outline_of(settings, loaded)
        except T0xError:
            check_rows(open_tasks(settings), None)  # A fault in the tasks is named first, and needs no model.
            raise
        suite = open_tasks(settings, direction=outline.conventions.direction)
        encoding = outline.encoding(suite.settings)
        check_conventions(suite.settings, encoding)
        check_rows(suite, encoding)
    with contextlib.ExitStack() as stack:
        if directory and hosts.is_leader():
            refuse_inputs(directory, [settings.data, *(entry.get("data") for entry in settings.own_datasets.values())])
            stack.enter_context(claimed(directory))
            recorded = recorded_settings(suite, outline, dtype)
            require_replaceable(directory, recorded, {"tasks": suite.fingerprint}, overwrite=settings.overwrite)
        model = loaded or read_model(settings.model, settings, layout, kernel_dtype=dtype)
        scorer = model if isinstance(model, Scorer) else Scorer(model, dtype, settings.batch_tokens, settings.attention)
        with hosts.phase("scoring"), recording(settings.profile_dir):
            return evaluate_into(directory, suite, scorer) if directory else evaluate_suite(suite, scorer)


def evaluate_into(directory: epath.Path, suite: Suite, scorer: Scorer, job: str | None = None) -> Results:
    """Continues from what a stopped run left there. Every host gets the results, and the leader saves them.

    The caller holds the folder. Results that carry the same `job` are replaced, whatever they are of.
    """
    model = scorer.model
    weights = digest(model.params, model.layout, scorer.dtype)
    fingerprints = {"tasks": suite.fingerprint, "weights": weights} | ({"job": job} if job else {})
    settings = recorded_settings(suite, model, scorer.dtype)
    if hosts.is_leader():
        require_replaceable(directory, settings, fingerprints, overwrite=suite.settings.overwrite)
    cache = OutputCache(
        directory, [t0x.__version__, scorer.dtype, repr((model.family, model.config, model.adapter)), weights]
    )
    results = dataclasses.replace(evaluate_suite(suite, scorer, cache), fingerprints=fingerprints)
    if hosts.is_leader():
        if cache.reused:
            log.info("Reused %d chunks of rows from the run that was stopped.", cache.reused)
        results.write(directory, overwrite=suite.settings.overwrite)
        cache.discard()
    return results


def outline_of(settings: EvalSettings, loaded: Model | Scorer | None) -> Model:
    """The model's conventions and vocabulary, with its weights unread."""
    return loaded.model if isinstance(loaded, Scorer) else loaded or read_model(settings.model, settings, None)
