"""Steps under way. The next is queued before the last one's figures are read, so the devices never wait for a host."""

import math
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import jax

from t0x.errors import T0xError
from t0x.runtime.hardware import peak_flops
from t0x.runtime.mesh import Layout
from t0x.training.pipeline.loader import Loader
from t0x.training.settings import TrainSettings
from t0x.training.step import StepFigures, Trainer

# After a longer step the host's work is too small to hide, and a queued step would only delay a stop and its save.
_LONGEST_QUEUED_SECONDS = 10.0


class _Queued(NamedTuple):
    number: int
    rate: float | None
    totals: dict[str, int]
    started: float
    data_seconds: float
    compile_seconds: float
    outcome: Future[tuple[StepFigures, float]]  # With the time at which it ended.


class StepQueue:
    def __init__(self, trainer: Trainer, loader: Loader, settings: TrainSettings, layout: Layout) -> None:
        self._trainer, self._loader, self._batch_size = trainer, loader, settings.batch_size
        self._has_devices = layout.platform != "cpu" or layout.mesh is not None  # Else the host does the step itself.
        self._queued: deque[_Queued] = deque()
        self._clock = ThreadPoolExecutor(1)  # It sees a step end while the main thread is busy with the next.
        self._ended, self._seconds = -math.inf, math.inf  # Of the latest step that has finished.

    def start(self, number: int, rate: float | None) -> None:
        started = time.perf_counter()
        batch = self._loader.next_batch()
        loaded = time.perf_counter()
        self._trainer.compile(batch.microbatches)
        compiled = time.perf_counter()
        wait = self._trainer.start(batch.microbatches, number, rate or 0.0)
        outcome = self._clock.submit(lambda: (wait(), time.perf_counter()))
        self._queued.append(_Queued(number, rate, batch.totals, started, loaded - started, compiled - loaded, outcome))

    def finished(self, leave_last: bool) -> Iterator[tuple[int, dict[str, float]]]:
        """Waits for steps, and gives each one's number and figures. With `leave_last`, the latest may still run."""
        while len(self._queued) > (leave_last and self._has_devices and self._seconds < _LONGEST_QUEUED_SECONDS):
            step = self._queued.popleft()
            yield step.number, self._figures(step)

    def close(self) -> None:
        self._clock.shutdown(wait=False)

    def _figures(self, step: _Queued) -> dict[str, float]:
        (means, gradient_norm, has_finite_weights), ended = step.outcome.result()
        if not math.isfinite(sum(means.values()) + gradient_norm):
            raise _diverged(
                f"The loss at step {step.number} is non-finite (loss {means['loss']}, gradient norm {gradient_norm})."
            )
        if not has_finite_weights:
            raise _diverged(f"The weights after step {step.number} are non-finite.")
        self._ended, self._seconds = ended, ended - max(self._ended, step.started + step.compile_seconds)
        return {
            **means,
            **({} if step.rate is None else {"learning_rate": step.rate}),
            "gradient_norm": gradient_norm,
            **self._throughput(step.totals, self._seconds),
            "data_seconds": step.data_seconds,
            "compile_seconds": step.compile_seconds,
        }

    def _throughput(self, totals: dict[str, int], seconds: float) -> dict[str, float]:
        peak = peak_flops(jax.local_devices()[0].device_kind)
        return {
            **{name: totals[name] for name in ("examples", "tokens", "target_tokens", "flops")},
            "input_fill": totals["filled"] / (self._batch_size * self._loader.shape.length),
            "seconds": seconds,
            "tokens_per_second": totals["tokens"] / seconds,
            **({"model_flop_utilization": totals["flops"] / seconds / peak / jax.device_count()} if peak else {}),
        }


def _diverged(what: str) -> T0xError:
    return T0xError(f"{what} The run stopped without saving it; earlier checkpoints stand. Try a lower LEARNING_RATE.")
