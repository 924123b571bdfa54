"""A training run from start to end."""

import contextlib
import dataclasses
import json
import logging
import threading
from collections.abc import Iterable

from etils import epath

from t0x.checkpoints.huggingface import reading_once
from t0x.checkpoints.loading import layout_of, read_model
from t0x.checkpoints.model_dir import best_step, read_description, write_description
from t0x.errors import T0xError
from t0x.models.model import Model
from t0x.ops.matmul import resolve_dtype
from t0x.runtime import hosts
from t0x.runtime.claims import claimed
from t0x.runtime.files import write_whole
from t0x.runtime.mesh import Layout
from t0x.runtime.profiling import recording
from t0x.runtime.progress import Progress
from t0x.training.logs import RunLog
from t0x.training.pipeline.batches import check_sizes
from t0x.training.pipeline.feed import Feed, open_feed, training_source
from t0x.training.pipeline.loader import Loader
from t0x.training.preemption import StopPoll, deferred_stop
from t0x.training.run_dir import CONFIG_FILE, Checkpoints, describe_run, require_same_conventions, step_to_resume
from t0x.training.settings import TrainSettings
from t0x.training.start import frozen_dtype, initial_model, last_step
from t0x.training.step import Trainer
from t0x.training.step_queue import StepQueue
from t0x.training.strategy import choose_strategy
from t0x.training.summary import TrainingSummary
from t0x.training.validation import Validator

logger = logging.getLogger(__name__)


_PROFILED_STEPS = 3


@reading_once()
def run_training(settings: TrainSettings, gin_config: str) -> TrainingSummary:
    """Starts the run, or continues it if its directory holds a checkpoint. Nothing is written until all is checked."""
    layout = layout_of(settings)
    resolve_dtype(settings.dtype)
    check_sizes(settings, layout)
    directory = epath.Path(settings.model_dir).expanduser()
    with hosts.phase("opening the data"):
        source = training_source(settings)
        feed = open_feed(settings, source, len(layout.host_groups()))
        validator = Validator(settings, source, feed.datasets, feed.direction)
        resumed_at = step_to_resume(directory, settings, feed.description)
        _require_agreement(resumed_at, describe_run(settings, feed.description, 0))
        outline, first_step = _read_start(settings, feed, directory, resumed_at, None)
        final_step = last_step(settings, first_step, resumed_at)
        choose_strategy(outline, settings)  # Refuses what does not suit the network, such as a pattern.
        validator.check(outline)
        for note in (
            feed.check(outline, settings.objective_used.needs_choices, resumed_at is not None) * hosts.is_leader()
        ):
            logger.warning("%s", note)
    with claimed(directory) if hosts.is_leader() else contextlib.nullcontext():
        if step_to_resume(directory, settings, feed.description) != resumed_at:
            raise T0xError(f"Another job has just written to {directory}. Run the command again.")
        if resumed_at is not None and hosts.is_leader():
            state = "Continuing from" if resumed_at < final_step else "The run has ended at"
            logger.info("%s step %d.", state, resumed_at)
        with contextlib.ExitStack() as stack:
            model, _ = _read_start(settings, feed, directory, resumed_at, layout)
            loader = Loader(feed.streams(model, settings.objective_used.needs_choices), model, settings)
            stack.enter_context(hosts.phase("starting the run"))
            told_to_stop = stack.enter_context(deferred_stop())
            stack.callback(loader.close)
            trained_on = tuple(sorted({*model.trained_on, *feed.datasets}))
            if hosts.is_leader():
                if resumed_at is None:
                    run = describe_run(settings, feed.description, first_step)
                    write_description(directory, dataclasses.replace(model, trained_on=trained_on), run)
                write_whole(directory / CONFIG_FILE, gin_config)
            _require_shared(directory)
            stack.callback((log := RunLog(directory, resumed_at, settings.loggers or ())).close)
            log.start_loggers(settings.model_dump(mode="json"))
            checkpoints = Checkpoints(directory, settings.keep_checkpoints, log.lines["validation"])
            stack.callback(checkpoints.close)
            if resumed_at is not None:
                loader.set_state(checkpoints.data_state(resumed_at, layout))
            loop = _Loop(settings, model, feed, loader, validator, checkpoints, log, trained_on, first_step)
            del model  # The loop holds the weights in the form that it needs.
            step = loop.run(final_step, told_to_stop)
            checkpoints.wait()
            if told_to_stop.is_set() and hosts.is_leader():
                logger.warning("Stopped, with step %d saved. The same command continues from there.", step)
        del loop  # Its memory is needed for the best checkpoint.
        best = best_step(log.lines["validation"])
        results = validator.finish(directory, best or step) if step >= final_step else None
    return TrainingSummary(str(directory), step, log.lines["validation"], trained_on, best, results)


def _read_start(
    settings: TrainSettings, feed: Feed, directory: epath.Path, resumed_at: int | None, layout: Layout | None
) -> tuple[Model, int]:
    """The model from which this job goes on, and the run's first step. With no layout, the weights stay unread."""
    if resumed_at is None:
        model = initial_model(settings, layout)
        return feed.taught(model), model.step
    description, model = (
        read_description(directory),
        read_model(directory, settings, layout, True, frozen_dtype(settings)),
    )
    taught = feed.taught(model, description["format"])
    require_same_conventions(directory, settings, model.conventions)
    return taught, description["run"]["first_step"]


def _require_agreement(*values: object) -> None:
    if len(set(hosts.gather(json.dumps(values)))) > 1:
        raise T0xError("The hosts differ in their settings, their data, or what they see in MODEL_DIR.")


def _require_shared(directory: epath.Path) -> None:
    hosts.from_leader(None)
    if not all(hosts.gather(any(path.name == CONFIG_FILE for path in directory.glob("*.gin")))):
        raise T0xError(f"Not every host sees {directory}. MODEL_DIR must be a gs:// path or on a shared file system.")


@dataclasses.dataclass
class _Loop:
    settings: TrainSettings
    start: Model
    feed: Feed
    loader: Loader
    validator: Validator
    checkpoints: Checkpoints
    log: RunLog
    trained_on: tuple[str, ...]
    first_step: int

    def __post_init__(self) -> None:
        self._trainer = Trainer(self.start, self.settings)
        if not self._trainer.has_restored_optimizer and self.start.step > self.first_step:
            raise T0xError(
                f"The optimizer's state in {self.start.name} does not fit OPTIMIZER, so the run cannot go on."
            )
        self.start = dataclasses.replace(self.start, params={}, optimizer_state=None)
        self._validation_examples = self.feed.validation_examples(self.start) if self.settings.eval_period else []

    def run(self, final_step: int, told_to_stop: threading.Event) -> int:
        """Returns the step that it reached."""
        step = self.start.step
        may_evaluate = self.settings.eval_before_training or step > self.first_step
        if may_evaluate and self._is_due(step, self.settings.eval_period, final_step):
            self._validate(step)
        first_profiled = min(step + 2, final_step)  # The first step mostly compiles.
        profiled = (first_profiled, first_profiled + _PROFILED_STEPS) if self.settings.profile_dir else ()
        poll = StopPoll(told_to_stop)
        done, total = step - self.first_step, final_step - self.first_step
        with (
            hosts.phase(f"training steps {step + 1} to {final_step}"),  # For the moments between two steps.
            Progress("Training", total, "step", initial=done, leave=True) as progress,
            contextlib.ExitStack() as profile,
            contextlib.closing(StepQueue(self._trainer, self.loader, self.settings, self.start.layout)) as queue,
        ):
            for step in range(self.start.step + 1, final_step + 1):
                if step == first_profiled:
                    profile.enter_context(recording(self.settings.profile_dir))
                is_named = step in (final_step, *self.settings.checkpoint_steps)
                is_saved = is_named or self._is_due(step, self.settings.checkpoint_period, final_step)
                is_validated = self._is_due(step, self.settings.eval_period, final_step)
                bounds_profile = step + 1 in profiled
                with hosts.phase(f"training step {step}"):
                    queue.start(step, self.settings.rate_at(step - self.first_step - 1, self.first_step))
                    self._log(queue.finished(leave_last=not (is_saved or is_validated or bounds_profile)), progress)
                    if is_last := poll.should_stop(is_urgent=is_saved or is_validated):
                        self._log(queue.finished(leave_last=False), progress)
                if step == first_profiled + _PROFILED_STEPS - 1:
                    profile.close()
                if is_saved or is_last:
                    self._save(step)
                if is_last:
                    told_to_stop.set()
                    break
                if is_validated:
                    self._validate(step)
                    if not is_saved and best_step(self.log.lines["validation"]) == step:
                        self._save(step)
        return step

    def _is_due(self, step: int, period: int | None, final_step: int) -> bool:
        return bool(period and ((step - self.first_step) % period == 0 or step == final_step))

    def _log(self, finished: Iterable[tuple[int, dict[str, float]]], progress: Progress) -> None:
        for step, figures in finished:
            self.log.write("metrics", step, figures)
            progress.note = f"loss {figures['loss']:.3f}"
            progress.update()

    def _save(self, step: int) -> None:
        with hosts.phase(f"saving step {step}"):
            self.log.flush()
            self._trainer.make_room()
            trained, optimizer_state = self._trainer.state
            params = trained if self.start.adapter else self._trainer.params
            self.checkpoints.save(step, params, optimizer_state, self.loader.get_state())

    def _validate(self, step: int) -> None:
        if any(line["step"] == step for line in self.log.lines["validation"]):
            return
        trained_on = self.trained_on if step > self.first_step else self.start.trained_on
        self._trainer.make_room()
        model = dataclasses.replace(self.start, params=self._trainer.params, step=step, trained_on=trained_on)
        with hosts.phase(f"evaluating step {step}"):
            figures = self.validator.run(model, self._validation_examples, is_candidate=step > self.first_step)
        if figures:
            self.log.write("validation", step, figures)
