"""One evaluation of many checkpoints of a run. The data is opened once, and nothing is compiled twice."""

import contextlib
import dataclasses
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from etils import epath

from t0x.checkpoints.loading import layout_of, read_model
from t0x.checkpoints.series import checkpoints_in, final_step, stamp
from t0x.errors import T0xError
from t0x.evaluation.checkpoint_results import CheckpointResults
from t0x.evaluation.evaluate import evaluate_into, output_folder
from t0x.evaluation.evaluation import Evaluation, open_evaluation
from t0x.evaluation.results import Results, load_results
from t0x.evaluation.results_dir import PREDICTIONS, SUMMARY, read_summary, require_replaceable
from t0x.evaluation.settings import EvalSettings
from t0x.models.model import Model
from t0x.ops.matmul import resolve_dtype
from t0x.runtime import hosts
from t0x.runtime.claims import claimed
from t0x.runtime.mesh import Layout
from t0x.runtime.profiling import recording
from t0x.runtime.quiet import quietly
from t0x.scoring.scorer import Scorer

log = logging.getLogger(__name__)

_POLL_SECONDS = 10.0
_DELETING_SECONDS = 2.0  # In which a checkpoint that is being deleted is sure to lose another file.


def evaluate_checkpoints(
    run: str | os.PathLike[str],
    tasks: str | Sequence[str] | None = None,
    checkpoints: str | Sequence[int] = "all",
    **settings: Any,
) -> CheckpointResults:
    """Evaluates the checkpoints in a run's directory, t0x's or T5X's, and gives their results by step.

    `checkpoints` is "all", a list of steps, or "new", which also waits for those that the run has yet to save.
    `settings` are those of `evaluate`. With `output_dir`, each step's results go to a folder of that number in it, and
    steps that are already there are not evaluated again.
    """
    return run_on_checkpoints(
        EvalSettings.checked({"model": run, "tasks": tasks, "checkpoints": checkpoints} | settings)
    )


@quietly()
def run_on_checkpoints(settings: EvalSettings) -> CheckpointResults:
    layout, run = layout_of(settings), epath.Path(settings.model).expanduser()
    found = _listed(run)
    if not found and settings.checkpoints != "new":
        raise T0xError(f"{run} is not the directory of a run with checkpoints, from t0x or from T5X.")
    for step in settings.checkpoints if isinstance(settings.checkpoints, tuple) else ():
        if step not in found:
            raise T0xError(f"{run} has no checkpoint at step {step}. It has {', '.join(map(str, found))}.")
    if not found:  # A fault in the tasks should not wait for the run.
        open_evaluation(settings).check(None)
    with output_folder(settings) as directory, recording(settings.profile_dir):
        if directory and (directory / SUMMARY).exists():
            raise T0xError(f"{directory} holds the results of a single evaluation. Choose another output folder.")
        series = _Series(settings, layout, directory)
        for step, checkpoint in _as_they_come(run, found, settings, lambda: bool(series.deleted)):
            series.add(step, checkpoint)
    steps = ", ".join(map(str, sorted(series.deleted)))
    notes = [f"These steps were deleted before they could be evaluated: {steps}."] * bool(steps)
    if series.faults or not series.results:
        saved = f" The results of the other steps are in {directory}." * bool(directory and series.results)
        raise T0xError(" ".join(series.faults or notes or [f"No checkpoint appeared in {run}."]) + saved)
    return CheckpointResults(series.results, notes)


def _listed(run: epath.Path) -> dict[int, epath.Path]:
    """As the first host sees them, so that all hosts take the same steps."""
    found = [(step, str(path)) for step, path in checkpoints_in(run).items()] if hosts.is_leader() else None
    return {step: epath.Path(path) for step, path in hosts.from_leader(found)}


def _as_they_come(
    run: epath.Path, found: dict[int, epath.Path], settings: EvalSettings, is_behind: Callable[[], bool]
) -> Iterator[tuple[int, epath.Path]]:
    """The oldest first. But a job that is behind the run's deleting would then only ever start on doomed ones."""
    known, seen = dict(found), set[int]()
    while True:
        known |= _listed(run) if settings.checkpoints == "new" else {}
        wanted = known if isinstance(settings.checkpoints, str) else settings.checkpoints or ()
        if waiting := set(wanted) - seen:
            seen.add(step := max(waiting) if is_behind() else min(waiting))
            yield step, known[step]
        elif settings.checkpoints != "new" or not _wait_for_more(run, seen, settings.checkpoint_timeout):
            return


def _wait_for_more(run: epath.Path, seen: set[int], timeout: float | None) -> bool:
    """False once the run's last step has been seen, or the time is up."""
    started, has_said = time.monotonic(), not hosts.is_leader()
    while not _listed(run).keys() - seen:
        last, left = final_step(run), float("inf") if timeout is None else started + timeout - time.monotonic()
        if hosts.from_leader(left <= 0 or (last is not None and max(seen, default=-1) >= last)):
            return False
        if not has_said:
            log.info("Waiting for a new checkpoint in %s.", run)
        has_said = True
        time.sleep(max(0, min(_POLL_SECONDS, left)))
    return True


class _Series:
    def __init__(self, settings: EvalSettings, layout: Layout, directory: epath.Path | None) -> None:
        self._settings, self._layout, self._directory = settings, layout, directory
        self._dtype = resolve_dtype(settings.dtype)
        self._evaluation: Evaluation | None = None
        self._scorer: Scorer | None = None
        self.results: dict[int, Results] = {}
        self.deleted: list[int] = []
        self.faults: list[str] = []

    def add(self, step: int, checkpoint: epath.Path) -> None:
        folder, before = self._directory and self._directory / str(step), hosts.from_leader(stamp(checkpoint))
        if (outline := self._read(step, checkpoint, before, None)) is None:
            return
        evaluation = self._opened(outline)
        if folder and hosts.from_leader(hosts.is_leader() and self._is_done(folder, evaluation, outline, before)):
            self.results[step] = load_results(folder)
            return self._say(f"Step {step} is already evaluated.")
        if (model := self._read(step, checkpoint, before, self._layout)) is None:
            return
        settings = self._settings
        self._scorer = self._scorer or Scorer(model, self._dtype, settings.batch_tokens, settings.attention)
        self._scorer.use(model)
        holding = claimed(folder) if folder and hosts.is_leader() else contextlib.nullcontext()
        with holding, hosts.phase(f"scoring step {step}"):
            self.results[step] = results = evaluate_into(folder, evaluation, self._scorer, {"files": before})
        self._scorer.use(dataclasses.replace(model, params={}))  # Two sets of weights may not fit.
        figures = (f"{result.dataset} {result.metric} {result.median:.4g}" for result in results.datasets)
        self._say(f"Step {step}: {', '.join(figures) or 'done'}.")

    def _opened(self, outline: Model) -> Evaluation:
        if self._evaluation is None:
            with hosts.phase("opening the data"):
                self._evaluation = open_evaluation(self._settings, outline.conventions.direction)
                self._evaluation.check(outline)
        return self._evaluation

    def _is_done(self, folder: epath.Path, evaluation: Evaluation, outline: Model, files: str) -> bool:
        """Refuses a folder with other results. If the checkpoint's files have changed, its weights must be read."""
        recorded, overwrite = evaluation.recorded(outline, self._dtype), self._settings.overwrite
        require_replaceable(folder, recorded, {"tasks": evaluation.fingerprint}, overwrite=overwrite)
        if overwrite or not (folder / PREDICTIONS).exists():
            return False
        return bool(read_summary(folder).get("fingerprints", {}).get("files") == files)

    def _read(self, step: int, checkpoint: epath.Path, before: str | None, layout: Layout | None) -> Model | None:
        """None if it is damaged, or was deleted meanwhile. A part of a weight that is gone may read as zeros."""
        model, fault = None, None
        try:
            if before:
                model = read_model(checkpoint, self._settings, layout, kernel_dtype=self._dtype)
        except (T0xError, OSError) as error:
            fault = str(error)
            time.sleep(_DELETING_SECONDS)
        fault = next(filter(None, hosts.gather(fault)), None)
        if before is None or ((layout or fault) and hosts.from_leader(stamp(checkpoint)) != before):
            self.deleted.append(step)
            self._say(f"Step {step} was deleted before it could be evaluated.")
        elif fault:
            self.faults += [fault] * (fault not in self.faults)
            self._say(f"Step {step} could not be read.")
        else:
            return model
        return None

    def _say(self, message: str) -> None:
        if hosts.is_leader():
            log.info("%s", message)
