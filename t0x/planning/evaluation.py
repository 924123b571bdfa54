"""What an evaluation would take: its arithmetic, and its memory and time on some devices."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from t0x.checkpoints.loading import read_model
from t0x.evaluation.evaluation import SuiteEvaluation, open_evaluation
from t0x.evaluation.examples import Unscored, make_examples
from t0x.evaluation.queries import make_queries
from t0x.evaluation.settings import EvalSettings
from t0x.evaluation.suite import Suite
from t0x.models.model import Model
from t0x.models.weights import count_weights
from t0x.ops.compute import Compute
from t0x.planning.data import SAMPLED_ROWS
from t0x.runtime.hardware import Chip, find_topology
from t0x.runtime.mesh import planned_layout
from t0x.scoring.strategy import default_batch_tokens, scoring_memory, team_mesh, weight_bytes
from t0x.settings import Settings

NAME_THE_HARDWARE = "For memory and time, name the hardware: --topology v4-128, v5e-256 or 8xH100, for example."
UNCOUNTED = "The examples of SeqIO tasks are not counted, so their evaluation has no estimate of time."

_GIB = 2**30
# Of peak FLOP/s, a little under what T5 XL reached on an H100. Writing a token is bound by memory, not arithmetic.
_SCORING_UTILIZATION, _GENERATING_UTILIZATION = 0.35, 0.04


class Work(NamedTuple):
    rows: int
    scoring_flops: float  # And to read the contexts of generation.
    generating_flops: float  # If every text runs to its limit.

    def seconds(self, topology: str) -> float:
        chip, count = find_topology(topology)
        flops = self.scoring_flops / _SCORING_UTILIZATION + self.generating_flops / _GENERATING_UTILIZATION
        return flops / (count * chip.teraflops * 1e12)

    def describe(self, topology: str | None) -> str:
        flops = f"{'at most' if self.generating_flops else 'about'} {self.scoring_flops + self.generating_flops:.2e}"
        time = f", which would take roughly {_duration(self.seconds(topology))}" if topology else ""
        return f"{self.rows:,} rows and {flops} FLOPs{time}"


class EvaluationMemory(NamedTuple):
    """Sizes are in bytes on one device."""

    team: dict[str, int]  # The mesh of the devices that work together.
    teams: int
    loaded: int  # The weights, split as MESH says.
    weights: int  # As a team holds them, which may be those same arrays.
    activations: int
    is_copied: bool

    @property
    def peak(self) -> int:
        return self.loaded * self.is_copied + self.weights + self.activations

    def describe(self) -> str:
        where = f"each of {self.teams} teams of hosts has" if self.teams > 1 else "the devices have"
        return f"To evaluate, {where} the weights on the mesh {self.team}: {self.weights / _GIB:.2f} GiB on a chip."


def count_work(suite: Suite, model: Model) -> Work:
    """From rows at even intervals through the suite."""
    sample = suite.share(0, max(1, suite.row_count // SAMPLED_ROWS))
    encoding, network, settings = model.encoding(suite.settings), model.network(), suite.settings
    queries = [asked.query for asked in make_queries(make_examples(sample, encoding, Unscored()), encoding)]

    scoring = generating = 0
    for query in queries:
        for context, pairs in itertools.groupby(query.pairs, key=lambda pair: pair.context):
            scoring += network.forward_flops(len(context), sum(len(pair.continuation) for pair in pairs) or 1)
        if query.max_tokens:
            length, written = len(query.pairs[0].context), query.max_tokens * max(settings.beams, settings.num_samples)
            generating += network.forward_flops(length, written) - network.forward_flops(length, 1)
    scale = suite.row_count / max(1, sample.row_count)
    return Work(suite.row_count, scale * scoring, scale * generating)


def planned_dtype(settings: Settings, chip: Chip) -> str:
    return settings.dtype or ("bfloat16" if chip.has_bfloat16 else "float32")


def evaluation_memory(
    model: Model, settings: Settings, topology: str, batch_tokens: int | None = None
) -> EvaluationMemory:
    """By the count with which a scorer chooses its team."""
    chip, count = find_topology(topology)
    layout = planned_layout(settings.mesh, settings.logical_axis_rules, chip, count)
    assert layout.mesh
    dtype, tokens = planned_dtype(settings, chip), batch_tokens or default_batch_tokens(layout)
    attention = dataclasses.replace(model, layout=layout).attention(dtype, settings.attention)
    compute = Compute(dtype, layout, attention)
    team = team_mesh(model, compute, tokens, math.gcd(chip.per_host, count), chip.usable_bytes)
    weights, activations = scoring_memory(model, compute, tokens, team, chip.usable_bytes)
    is_copied = team != dict(layout.mesh.shape) or model.adapter is not None
    loaded = weight_bytes(model, layout, dtype)
    return EvaluationMemory(team, count // math.prod(team.values()), loaded, weights, activations, is_copied)


@dataclass(frozen=True, repr=False)
class EvaluationPlan:
    model: Model  # Without weights.
    work: Work | None  # None for SeqIO tasks, whose examples are not counted.
    missing: list[str]
    topology: str | None
    memory: EvaluationMemory | None

    @property
    def fits(self) -> bool | None:
        if not (self.topology and self.memory):
            return None
        return self.memory.peak <= find_topology(self.topology)[0].usable_bytes

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        yield f"{self.model.name}: {count_weights(self.model.shapes):,} parameters."
        yield f"The evaluation has {self.work.describe(self.topology)}." if self.work else UNCOUNTED
        if self.missing:
            yield f"Missing data, which is not counted: {', '.join(self.missing)}."
        if not (self.topology and self.memory):
            yield NAME_THE_HARDWARE
            return
        chip, count = find_topology(self.topology)
        yield f"\n{self.topology}: {count} x {chip.gigabytes} GiB."
        yield self.memory.describe()
        fit = "fits" if self.fits else "does not fit"
        yield (
            f"The peak is roughly {self.memory.peak / _GIB:.2f} GiB, which {fit} in {chip.usable_share:.0%} of a chip."
            + " Try a smaller BATCH_TOKENS, or more chips." * (not self.fits)
        )


def plan_evaluation(settings: EvalSettings, topology: str | None = None) -> EvaluationPlan:
    model = read_model(settings.model, settings, None)
    memory = evaluation_memory(model, settings, topology, settings.batch_tokens) if topology else None
    evaluation = open_evaluation(settings.changed(skip_missing=True), model.conventions.direction)
    evaluation.check(model)
    if not isinstance(evaluation, SuiteEvaluation):
        return EvaluationPlan(model, None, [], topology, memory)
    return EvaluationPlan(model, count_work(evaluation.suite, model), evaluation.suite.missing, topology, memory)


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 6000 else f"{seconds / 3600:.1f} hours"
