"""A training run from start to end."""

import contextlib
import dataclasses
import json
import logging
import math
import threading
import time

import jax
from etils import epath
from tqdm.auto import tqdm

from t0x.checkpoints.loading import layout_of, read_model
from t0x.checkpoints.model_dir import best_step, read_description, write_description
from t0x.errors import T0xError
from t0x.models.model import Model
from t0x.ops.matmul import resolve_dtype
from t0x.runtime import hosts
from t0x.runtime.hardware import peak_flops
from t0x.training.logs import RunLog
from t0x.training.pipeline.batches import check_sizes
from t0x.training.pipeline.feed import Feed, open_feed, training_source
from t0x.training.pipeline.loader import Loader, TrainingBatch
from t0x.training.preemption import deferred_stop
from t0x.training.run_dir import CONFIG_FILE, Checkpoints, describe_run, step_to_resume
from t0x.training.settings import TrainSettings
from t0x.training.start import initial_model, last_step
from t0x.training.step import Trainer
from t0x.training.summary import TrainingSummary
from t0x.training.validation import Validator

logger = logging.getLogger(__name__)


def run_training(settings: TrainSettings, gin_config: str) -> TrainingSummary:
    """Starts the run, or continues it if its directory holds a checkpoint. Nothing is written until all is checked."""
    layout = layout_of(settings)
    resolve_dtype(settings.dtype)
    check_sizes(settings, layout)
    directory = epath.Path(settings.model_dir).expanduser()
    with hosts.phase("opening the data"):
        source = training_source(settings)
        feed = open_feed(settings, source, len(layout.host_groups()))
        validator = Validator(settings, source, feed.datasets)
        resumed_at = step_to_resume(directory, settings, feed.description)
        _require_agreement(resumed_at, describe_run(settings, feed.description, 0))
    model = initial_model(settings, layout) if resumed_at is None else read_model(directory, settings, layout, True)
    model = dataclasses.replace(model, vocabulary=feed.vocabulary(model), trained_as={})
    first_step = model.step if resumed_at is None else read_description(directory)["run"]["first_step"]
    final_step = last_step(settings, first_step)
    if resumed_at is not None and hosts.is_leader():
        logger.info("%s step %d.", "Continuing from" if resumed_at < final_step else "The run has ended at", resumed_at)
    trained_on = tuple(sorted({*model.trained_on, *feed.datasets}))
    loader = Loader(feed.streams(model), model, settings)

    with hosts.phase("starting the run"), deferred_stop() as told_to_stop, contextlib.closing(loader):
        if hosts.is_leader():
            directory.mkdir(parents=True, exist_ok=True)
            if resumed_at is None:
                run = describe_run(settings, feed.description, first_step)
                write_description(directory, dataclasses.replace(model, trained_on=trained_on), run)
            (directory / CONFIG_FILE).write_text(gin_config)
        _require_shared(directory)
        with (
            contextlib.closing(RunLog(directory, resumed_at)) as log,
            contextlib.closing(
                Checkpoints(directory, settings.keep_checkpoints, log.lines["validation"])
            ) as checkpoints,
        ):
            if resumed_at is not None:
                loader.set_state(checkpoints.data_state(resumed_at))
            loop = _Loop(settings, model, feed, loader, validator, checkpoints, log, trained_on, first_step)
            step = loop.run(final_step, told_to_stop)
        if told_to_stop.is_set() and hosts.is_leader():
            logger.warning("Stopped, with step %d saved. The same command continues from there.", step)
    del loop, model  # Their memory is needed for the best checkpoint.
    best = best_step(log.lines["validation"])
    results = validator.finish(directory, best or step) if step >= final_step else None
    return TrainingSummary(str(directory), step, log.lines["validation"], trained_on, best, results)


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
        self._validation_examples = self.feed.validation_examples(self.start) if self.settings.eval_period else []

    def run(self, final_step: int, told_to_stop: threading.Event) -> int:
        """Returns the step that it reached."""
        step = self.start.step
        if self._is_due(step, self.settings.eval_period, final_step):
            self._validate(step)
        progress = {"initial": step - self.first_step, "total": final_step - self.first_step}
        with tqdm(desc="Training", unit="step", mininterval=1, disable=not hosts.is_leader(), **progress) as bar:
            for step in range(self.start.step + 1, final_step + 1):
                with hosts.phase(f"training step {step}"):
                    figures = self._train(step)
                    is_last = any(hosts.gather(told_to_stop.is_set()))
                self.log.write("metrics", step, figures)
                bar.set_postfix(loss=f"{figures['loss']:.3f}", refresh=False)
                bar.update()
                if is_saved := is_last or self._is_due(step, self.settings.checkpoint_period, final_step):
                    self._save(step)
                if is_last:
                    told_to_stop.set()
                    break
                if self._is_due(step, self.settings.eval_period, final_step):
                    self._validate(step)
                    if not is_saved and best_step(self.log.lines["validation"]) == step:
                        self._save(step)
        return step

    def _is_due(self, step: int, period: int | None, final_step: int) -> bool:
        return bool(period and ((step - self.first_step) % period == 0 or step == final_step))

    def _train(self, step: int) -> dict[str, float]:
        started = time.perf_counter()
        batch = self.loader.next_batch()
        loaded = time.perf_counter()
        self._trainer.compile(batch.microbatches)
        compile_seconds = time.perf_counter() - loaded
        rate = self.settings.learning_rate * min(1, (step - self.first_step) / max(1, self.settings.warmup_steps))
        loss, unlikelihood, gradient_norm, has_finite_weights = self._trainer.step(batch.microbatches, step, rate)
        if not math.isfinite(loss + unlikelihood + gradient_norm):
            raise _diverged(f"The loss at step {step} is non-finite (loss {loss}, gradient norm {gradient_norm}).")
        if not has_finite_weights:
            raise _diverged(f"The weights after step {step} are non-finite.")
        negative_tokens = batch.totals["negative_tokens"]
        return {
            "loss": loss / batch.totals["target_tokens"],
            **({"unlikelihood": unlikelihood / negative_tokens} if negative_tokens else {}),
            "learning_rate": rate,
            "gradient_norm": gradient_norm,
            **self._throughput(batch, time.perf_counter() - started - compile_seconds),
            "data_seconds": loaded - started,
            "compile_seconds": compile_seconds,
        }

    def _throughput(self, batch: TrainingBatch, seconds: float) -> dict[str, float]:
        peak = peak_flops(jax.local_devices()[0].device_kind)
        return {
            **{name: batch.totals[name] for name in ("examples", "tokens", "target_tokens", "flops")},
            "input_fill": batch.totals["filled"] / (self.settings.batch_size * self.loader.shape.length),
            "seconds": seconds,
            "tokens_per_second": batch.totals["tokens"] / seconds,
            **({"model_flop_utilization": batch.totals["flops"] / seconds / peak / jax.device_count()} if peak else {}),
        }

    def _save(self, step: int) -> None:
        with hosts.phase(f"saving step {step}"):
            self.log.flush()
            self.checkpoints.save(step, self._trainer.state, self.loader.get_state())

    def _validate(self, step: int) -> None:
        if any(line["step"] == step for line in self.log.lines["validation"]):
            return
        trained_on = self.trained_on if step > self.first_step else self.start.trained_on
        model = dataclasses.replace(self.start, params=self._trainer.state.params, step=step, trained_on=trained_on)
        with hosts.phase(f"evaluating step {step}"):
            figures = self.validator.run(model, self._validation_examples, is_candidate=step > self.first_step)
        if figures:
            self.log.write("validation", step, figures)


def _diverged(what: str) -> T0xError:
    return T0xError(f"{what} The run stopped without saving it; earlier checkpoints stand. Try a lower LEARNING_RATE.")
