"""An evaluation as a job: the checks that come before the work, the model, and the output folder."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from etils import epath

import t0x
from t0x.checkpoints.huggingface import reading_once
from t0x.checkpoints.lineage import lineage
from t0x.checkpoints.loading import layout_of, read_model
from t0x.errors import T0xError
from t0x.evaluation.cache import OutputCache
from t0x.evaluation.evaluation import Evaluation, OpenedTasks, SuiteEvaluation, open_evaluation
from t0x.evaluation.results import Results
from t0x.evaluation.results_dir import refuse_inputs, require_replaceable
from t0x.evaluation.settings import FOR_LOADING, EvalSettings
from t0x.evaluation.suite import Suite
from t0x.models.model import Model
from t0x.models.weights import digest
from t0x.ops.matmul import dtype_for
from t0x.runtime import hosts
from t0x.runtime.claims import claimed
from t0x.runtime.profiling import recording
from t0x.runtime.quiet import quietly
from t0x.scoring.scorer import Scorer
from t0x.tasks.task import Direction

AnyModel = str | os.PathLike[str] | Model | Scorer
Tasks = TypeVar("Tasks", bound=OpenedTasks)


def evaluate(model: AnyModel, tasks: str | Sequence[str] | None = None, **settings: Any) -> Results:
    """Evaluates a model on datasets, tasks or mixtures, or on `data` with `templates`.

    `model` is a name or path, a loaded model, or a scorer. `settings` are the flags of `t0x eval`; `method` also takes
    a `t0x.Method`, and `metrics` a list of names, `t0x.Metric`s and functions. With `mixture_or_task_module`,
    `tasks` may be SeqIO's.
    """
    return run_evaluation(*settings_for(model, {"tasks": tasks, **settings}))


def settings_for(
    model: AnyModel, settings: Mapping[str, Any], kind: type[Any] = EvalSettings
) -> tuple[Any, Model | Scorer | None]:
    """The checked settings of that `kind`, and the model if it is already loaded."""
    if isinstance(model, str | os.PathLike):
        return kind.checked({"model": model, **settings}), None
    if not isinstance(model, Model | Scorer):
        raise T0xError(f"The model must be a name, a path or what `t0x.load_model` gave, not {type(model).__name__}.")
    checked = kind.checked({"model": (model.model if isinstance(model, Scorer) else model).name, **settings})
    if given := checked.given(FOR_LOADING):
        raise T0xError(f"The model is already loaded; give {' and '.join(given)} to `load_model`.")
    if isinstance(model, Scorer) and (
        checked.batch_tokens or checked.attention or checked.dtype not in (None, model.dtype)
    ):
        raise T0xError("The scorer is already made; give dtype, batch_tokens and attention to `Scorer`.")
    return checked, model


@quietly()
def run_evaluation(
    settings: EvalSettings, loaded: Model | Scorer | None = None, open_tasks: Callable[..., Suite] | None = None
) -> Results:
    """`open_tasks` makes the suite, if that is not of the tasks that the settings name."""

    def opened(settings: EvalSettings, direction: Direction) -> Evaluation:
        if open_tasks:
            return SuiteEvaluation(open_tasks(settings, direction=direction))
        return open_evaluation(settings, direction)

    with opened_job(settings, loaded, opened) as (directory, evaluation, scorer):
        return evaluate_into(directory, evaluation, scorer)


@contextlib.contextmanager
def opened_job(
    settings: EvalSettings, loaded: Model | Scorer | None, open_tasks: Callable[[EvalSettings, Direction], Tasks]
) -> Iterator[tuple[epath.Path | None, Tasks, Scorer]]:
    """Checks the tasks and the output folder, holds the folder, and only then reads the weights."""
    if settings.checkpoints:
        raise T0xError("CHECKPOINTS is for `t0x eval`, and for `t0x.evaluate_checkpoints` in Python.")
    layout = None if loaded else layout_of(settings)
    dtype = loaded.dtype if isinstance(loaded, Scorer) else dtype_for(loaded and loaded.params, settings.dtype)
    with reading_once(), contextlib.ExitStack() as stack:
        with hosts.phase("opening the data"):
            try:
                outline = outline_of(settings, loaded)
            except T0xError:
                open_tasks(settings, "direct").check(None)  # A fault in the tasks is named first, and needs no model.
                raise
            tasks = open_tasks(settings, outline.conventions.direction)
            tasks.check(outline)
        directory = stack.enter_context(output_folder(settings))
        if directory:
            require_own_folder(directory, settings, tasks.recorded(outline, dtype), {"tasks": tasks.fingerprint})
        model = loaded or read_model(settings.model, settings, layout, kernel_dtype=dtype)
        scorer = model if isinstance(model, Scorer) else Scorer(model, dtype, settings.batch_tokens, settings.attention)
        with hosts.phase("scoring"), recording(settings.profile_dir):
            yield directory, tasks, scorer


@contextlib.contextmanager
def output_folder(settings: EvalSettings) -> Iterator[epath.Path | None]:
    """The first host holds it for the block."""
    directory = epath.Path(settings.output_dir).expanduser() if settings.output_dir else None
    with contextlib.ExitStack() as stack:
        with hosts.failing_together():
            if directory and hosts.is_leader():
                inputs = [settings.data, *(entry.get("data") for entry in settings.own_datasets.values())]
                refuse_inputs(directory, inputs)
                stack.enter_context(claimed(directory))
        yield directory


def require_own_folder(
    directory: epath.Path, settings: EvalSettings, recorded: dict[str, Any], fingerprints: dict[str, str]
) -> None:
    """Every host refuses a folder in which the first finds other results."""
    with hosts.failing_together():
        if hosts.is_leader():
            require_replaceable(
                directory, recorded, fingerprints, overwrite=settings.overwrite, command=settings.command
            )


def resumed(
    directory: epath.Path, tasks: OpenedTasks, scorer: Scorer, marks: Mapping[str, str] | None = None
) -> tuple[OutputCache, dict[str, str]]:
    """What a stopped job left in the folder, and this job's fingerprints. Refuses a folder with other results."""
    model, settings = scorer.model, tasks.settings
    weights = digest(model.params, model.layout, scorer.dtype)
    fingerprints = {"tasks": tasks.fingerprint, "weights": weights, **(marks or {})}
    require_own_folder(directory, settings, tasks.recorded(model, scorer.dtype), fingerprints)
    model_key = [t0x.__version__, scorer.dtype, repr((model.family, model.config, model.adapter)), weights]
    return OutputCache(directory, model_key), fingerprints


def evaluate_into(
    directory: epath.Path | None, evaluation: Evaluation, scorer: Scorer, marks: Mapping[str, str] | None = None
) -> Results:
    """Continues from what a stopped run left there. Every host gets the results, and the leader saves them.

    The caller holds the folder. `marks` go among the fingerprints. Results with the same mark `job` are replaced,
    whatever they are of.
    """
    marks = lineage(epath.Path(evaluation.settings.model).expanduser(), scorer.model.step) | {**(marks or {})}
    if directory is None:
        results = evaluation.run(scorer)
        return dataclasses.replace(results, fingerprints=results.fingerprints | marks)
    cache, fingerprints = resumed(directory, evaluation, scorer, marks)
    results = dataclasses.replace(evaluation.run(scorer, cache), fingerprints=fingerprints)
    with hosts.failing_together():
        if hosts.is_leader():
            results.write(directory, overwrite=evaluation.settings.overwrite)
    cache.discard()
    return results


def outline_of(settings: EvalSettings, loaded: Model | Scorer | None) -> Model:
    """The model's conventions and vocabulary, with its weights unread."""
    return loaded.model if isinstance(loaded, Scorer) else loaded or read_model(settings.model, settings, None)
