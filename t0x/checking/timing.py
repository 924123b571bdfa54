"""The time of a run's training step, on random weights and full rows of random tokens."""

import contextlib
import dataclasses

import jax

from t0x.checking.made_up import RandomExamples
from t0x.checkpoints.placement import Placement
from t0x.models.adapting import fresh_adapter
from t0x.models.model import Model
from t0x.models.weights import by_path, fresh_weights, joined, nested
from t0x.training.pipeline.loader import Loader
from t0x.training.settings import TrainSettings
from t0x.training.start import frozen_dtype
from t0x.training.step import Trainer
from t0x.training.step_queue import StepQueue

_STEPS = 3  # The first compiles, and the last is timed.
_EXAMPLES_PER_ROW = 4


def time_step(outline: Model, settings: TrainSettings) -> dict[str, float]:
    """The figures of a line of `metrics.jsonl`, with the time to compile, and `peak_bytes` where a device tells."""
    model, lengths = _with_fresh_weights(outline, settings), settings.task_feature_lengths
    parts = _EXAMPLES_PER_ROW if settings.pack else 1
    shape = max(1, lengths.inputs // parts), max(1, lengths.targets // parts)
    with contextlib.ExitStack() as stack:
        stream = RandomExamples([shape], model.config.vocab_size)
        loader = stack.enter_context(contextlib.closing(Loader([stream], model, settings)))
        queue = StepQueue(Trainer(model, settings), loader, settings, model.layout)
        stack.callback(queue.close)
        del model
        steps = []
        for step in range(1, _STEPS + 1):
            queue.start(step, settings.rate_at(step - 1, 0))
            steps += [figures for _, figures in queue.finished(leave_last=step < _STEPS)]
    peak = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    compiling = {"compile_seconds": sum(figures["compile_seconds"] for figures in steps)}
    return steps[-1] | compiling | ({"peak_bytes": peak} if peak else {})


def _with_fresh_weights(outline: Model, settings: TrainSettings) -> Model:
    weights = by_path(fresh_weights(dataclasses.replace(outline, adapter=None).network()))
    for path in weights:  # One by one, so that both copies are never whole.
        weights[path] = weights[path].astype(Placement(kernel_dtype=frozen_dtype(settings)).dtype(path))
    adapter = fresh_adapter(outline.network(), jax.random.key(0)) if outline.adapter else {}
    return dataclasses.replace(outline, params=joined(nested(weights), adapter))
