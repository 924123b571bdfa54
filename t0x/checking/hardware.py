"""`t0x check`: whether the devices at hand compute rightly, and how fast they would train."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import optax
from tabulate import tabulate

from t0x.checking import comparisons
from t0x.checking.made_up import placed, small_decoder, small_t5
from t0x.checking.timing import time_step
from t0x.checkpoints.loading import layout_of, with_config_settings
from t0x.errors import first_line
from t0x.models.families.t5 import T5
from t0x.models.model import Model
from t0x.models.weights import count_weights, fresh_weights
from t0x.ops.compute import Compute
from t0x.runtime import hosts
from t0x.runtime.compilation_cache import enable_compilation_cache
from t0x.runtime.progress import shown
from t0x.scoring.scorer import Scorer
from t0x.training.optimizer import Adafactor
from t0x.training.settings import TrainSettings
from t0x.training.start import initial_model
from t0x.training.strategy import choose_strategy

_UPDATE_TOLERANCE = 2e-3
_BATCH_TOKENS = 2048


class Comparison(NamedTuple):
    name: str
    error: float | None  # The largest relative one; None if it could not run.
    tolerance: float
    fault: str | None = None

    @property
    def passed(self) -> bool:
        return self.error is not None and self.error <= self.tolerance


@dataclass(frozen=True, repr=False)
class HardwareCheck:
    about: str
    comparisons: list[Comparison]
    run: str  # What was timed.
    step: dict[str, float] | None  # Its figures; None if it could not run.
    fault: str | None = None

    @property
    def passed(self) -> bool:
        return self.step is not None and all(one.passed for one in self.comparisons)

    def __repr__(self) -> str:
        rows = [
            [one.name, one.error, one.tolerance, "ok" if one.passed else f"FAILED. {one.fault or ''}"]
            for one in self.comparisons
        ]
        table = tabulate(rows, ["against a slow reference", "error", "allowed", ""], floatfmt=".1e")
        return "\n\n".join([self.about, table, "\n".join([self.run, *self._about_step()])])

    def _about_step(self) -> Iterator[str]:
        if not (step := self.step):
            yield f"The step FAILED. {self.fault}"
            return
        share = step.get("model_flop_utilization")
        yield (
            f"A step takes {step['seconds']:.3g} s: {step['tokens_per_second']:,.0f} tokens a second"
            + (f", at {share:.0%} of peak FLOP/s" if share else "")
            + f". Compiling took {step['compile_seconds']:.0f} s."
        )
        if "peak_bytes" in step:
            yield f"The first device held at most {step['peak_bytes'] / 2**30:.1f} GiB."


def run_check(settings: TrainSettings) -> HardwareCheck:
    """The comparisons are on small models, which compute in the ways that the run's own would."""
    layout = layout_of(settings)
    enable_compilation_cache()
    if settings.architecture:
        outline = with_config_settings(Model("", settings.architecture, {}, family=settings.family), settings)
    else:
        outline = initial_model(settings, None)
    outline = dataclasses.replace(outline, layout=layout, adapter=settings.adapter)
    compute, microbatch_size, _ = choose_strategy(outline, settings)
    with hosts.phase("checking the devices"):
        compared = [_attempt(*one) for one in shown(list(_comparisons(compute)), "Comparing", "comparison")]
        try:
            step, fault = time_step(outline, settings), None
        except jax.errors.JaxRuntimeError as error:  # Such as too little memory.
            step, fault = None, first_line(error)
    about = (
        f"{jax.device_count()} x {jax.local_devices()[0].device_kind}, on {jax.process_count()} "
        f"host{'s' * hosts.are_several()}, with JAX {jax.__version__}. DTYPE = {compute.dtype!r}, with "
        f"{compute.attention} attention" + (f", and MESH = {dict(layout.mesh.shape)}." if layout.mesh else ".")
    )
    lengths = settings.task_feature_lengths
    run = (
        f"Training {count_weights(outline.shapes):,} random weights on {settings.batch_size:,} full rows of "
        f"{lengths.inputs:,} and {lengths.targets:,} tokens, {microbatch_size:,} at a time:"
    )
    return HardwareCheck(about, compared, run, step, fault)


def _comparisons(compute: Compute) -> Iterator[tuple[str, Callable[[], float], float]]:
    layout, tolerance = compute.layout, comparisons.TOLERANCES[compute.dtype]
    attention = "fused" if compute.attention == "fused" else "plain"
    rows, t5 = 2 * layout.replicas, small_t5()

    @functools.cache
    def scorer(model: Model) -> Scorer:
        return Scorer(placed(model, layout), compute.dtype, _BATCH_TOKENS, attention)  # type: ignore[arg-type]

    def scored(error: Callable[[Model, Scorer], float], model: Model) -> float:
        return error(model, scorer(model))

    def gradient(model: Model) -> float:
        ways = {name: getattr(compute, name) for name in ("dtype", "rematerialize", "scan_layers")}
        found = comparisons.gradient(model, layout, rows, attention=attention, **ways)
        return comparisons.tree_error(found, comparisons.cpus_gradient(model, rows))

    def updates() -> float:
        # Wide enough for factored moments. Fresh, since saturated attention would blow rounding up into whole steps.
        config = dataclasses.replace(t5.config, emb_dim=128, mlp_dim=256)
        model = Model("fresh", config, fresh_weights(T5(config)))
        return comparisons.update_errors(model, layout, Adafactor(), optax.adafactor, rows)[1]

    for name, model in (("T5", t5), ("Llama", small_decoder())):
        yield f"{name} scores", functools.partial(scored, comparisons.scores_error, model), tolerance
        yield f"{name} generation", functools.partial(scored, comparisons.generation_error, model), 2 * tolerance
        yield f"{name} gradient", functools.partial(gradient, model), 3 * tolerance
    yield "Adafactor's updates, in float32", updates, _UPDATE_TOLERANCE


def _attempt(name: str, error: Callable[[], float], tolerance: float) -> Comparison:
    """Whatever new hardware raises is a finding, and the other comparisons may say more."""
    try:
        return Comparison(name, error(), tolerance)
    except Exception as raised:
        return Comparison(name, None, tolerance, f"{type(raised).__name__}: {first_line(raised)}")
