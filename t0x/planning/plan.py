"""The report of `t0x plan`."""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tabulate import tabulate

from t0x.errors import T0xError
from t0x.evaluation.evaluation import SuiteEvaluation, names_seqio_tasks
from t0x.evaluation.seqio_names import is_seqio
from t0x.models.model import Model
from t0x.models.weights import count_weights
from t0x.planning.data import SAMPLED_ROWS, RowSample, Share, evaluation_tasks, leaks, sample_rows, shares
from t0x.planning.evaluation import (
    NAME_THE_HARDWARE,
    UNCOUNTED,
    EvaluationMemory,
    Work,
    count_work,
    evaluation_memory,
    planned_dtype,
)
from t0x.planning.memory import Memory, measure_memory
from t0x.runtime.hardware import find_topology
from t0x.runtime.paths import is_remote
from t0x.tasks.source import Source
from t0x.tasks.splits import MissingDataError, open_tasks
from t0x.training.pipeline.examples import Example
from t0x.training.pipeline.feed import training_source
from t0x.training.pipeline.flops import training_flops
from t0x.training.settings import TrainSettings
from t0x.training.start import initial_model, last_step
from t0x.training.trainable import split_trainable
from t0x.training.validation import evaluations, open_in_training

_GIB = 2**30
_TYPICAL_UTILIZATION = 0.35  # Published T5 runs reach 25 to 37%.
_EVALUATIONS = {"periodic": "each periodic evaluation", "final": "the final evaluation"}


@dataclass(frozen=True, repr=False)
class Plan:
    settings: TrainSettings
    model: Model  # Without weights.
    steps: int
    shares: list[Share]
    missing: dict[str, str]
    leaks: list[str]
    notes: list[str]
    row: RowSample | None  # None with no data at hand.
    topology: str | None
    memory: Memory | None
    evaluation_work: dict[str, Work]  # Under `periodic` and `final`, where the run has them and their data is at hand.
    evaluation_memory: EvaluationMemory | None

    @property
    def fits(self) -> bool | None:
        if not (self.topology and self.memory):
            return None
        return max(self.memory.peak, *self.evaluation_peaks.values(), 0) <= find_topology(self.topology)[0].usable_bytes

    @property
    def evaluation_peaks(self) -> dict[str, int]:
        """In bytes on one device. Training's state stays there during a periodic one, and is gone by the final one."""
        if not (self.memory and (own := self.evaluation_memory)):
            return {}
        is_cast = own.is_copied or planned_dtype(self.settings, find_topology(self.topology or "")[0]) != "float32"
        held = self.memory.weights + self.memory.optimizer + own.weights * is_cast
        peaks = {"periodic": held + own.activations} if self.settings.eval_period else {}
        return peaks | ({"final": own.peak} if self.settings.final_eval_tasks else {})

    @property
    def flops_per_step(self) -> float:
        """Of matrix products on real tokens; with no data at hand, as if each row were one full-length example."""
        lengths = self.settings.task_feature_lengths
        full = Example((0,) * lengths.inputs, (0,) * lengths.targets)
        per_row = self.row.flops if self.row else training_flops(self.model.network(), [full])
        return per_row * self.settings.batch_size

    def __repr__(self) -> str:
        parts = (
            self._about_run(),
            self._about_data(),
            self._about_faults(),
            self._about_hardware(),
            self._about_evaluation(),
        )
        return "\n\n".join(filter(None, map("\n".join, parts)))

    def _about_run(self) -> Iterator[str]:
        rows, parameters = self.settings.batch_size, count_weights(self.model.shapes)
        trained = count_weights(split_trainable(self.model.shapes, self.settings)[0])
        share = f", of which {trained:,} train" * (trained < parameters)
        yield f"{self.model.name}: {parameters:,} parameters{share}. {self.steps:,} steps of {rows:,} rows."
        if self.row:
            yield (
                f"A step has about {self.row.examples * rows:,.0f} examples, {self.row.tokens * rows:,.0f} tokens and "
                f"{self.flops_per_step:.2e} FLOPs (estimates, from {SAMPLED_ROWS} rows of the data at hand)."
            )
        else:
            yield f"A step takes at most {self.flops_per_step:.2e} FLOPs (an estimate, for full rows)."

    def _about_data(self) -> Iterator[str]:
        rows = []
        for dataset, templates, share, count in self.shares:
            examples = self.row and share * self.row.examples * self.settings.batch_size * self.steps
            size = count or dataset.train_size
            epochs = (examples / size, examples / size / templates) if examples and size else (None, None)
            rows.append(
                [
                    dataset.name,
                    templates,
                    100 * share,
                    "missing" if count is None else f"{count:,}",
                    examples and round(examples),
                    *epochs,
                ]
            )
        headers = ["dataset", "templates", "share %", "rows", "examples", "epochs", "per template"]
        if rows:
            yield tabulate(
                rows, headers, floatfmt=".2f", intfmt=",", disable_numparse=[0, 3], colalign=["left", *["right"] * 6]
            )
            yield "Examples and epochs are estimates. A missing dataset's epochs are of its published size."

    def _about_faults(self) -> Iterator[str]:
        if self.missing:
            outcome = "goes on without it" if self.settings.skip_missing else "would not start"
            yield f"Missing data, so the run {outcome}:"
            yield from (f"  {name}: {cause}" for name, cause in self.missing.items())
        yield from self.notes
        yield from (f"Held-out leak: {leak}" for leak in self.leaks)
        if self.shares and not self.leaks:
            yield "No held-out dataset is in the mixture."

    def _about_hardware(self) -> Iterator[str]:
        if not (self.topology and (memory := self.memory)):
            yield NAME_THE_HARDWARE
            return
        chip, count = find_topology(self.topology)
        yield f"{self.topology}: {count} x {chip.gigabytes} GiB."
        yield f"MESH = {memory.mesh}, and MICROBATCH_SIZE = {memory.microbatch_size}."
        sizes: list[list[Any]] = [
            ["weights", memory.weights, "exact"],
            ["gradients", memory.gradients, "exact"],
            ["optimizer", memory.optimizer, "exact"],
            ["activations and scratch", memory.peak - memory.weights - memory.gradients - memory.optimizer, "estimate"],
            ["peak", memory.peak, "estimate"],
            *([f"peak of {_EVALUATIONS[kind]}", peak, "estimate"] for kind, peak in self.evaluation_peaks.items()),
        ]
        yield tabulate(
            [[name, size / _GIB, kind] for name, size, kind in sizes], ["per chip", "GiB", ""], floatfmt=".2f"
        )
        yield (
            "The estimates count the activations that the gradient needs."
            if chip.platform == "gpu"
            else f"The estimates are the CPU compiler's figures for simulated devices ({memory.compile_seconds:.0f} s "
            "to compile); the chip's own compiler will differ."
        )
        if count > 1:
            path, size = memory.largest_unsplit
            yield f"The largest weight that is not split is {path}, of {size / 2**20:.2f} MiB."
        advice = "Try a smaller MICROBATCH_SIZE, REMATERIALIZE = True, a tensor axis in MESH, or more chips."
        yield (
            f"It fits in {chip.usable_share:.0%} of a chip."
            if self.fits
            else f"It does not fit in {chip.usable_share:.0%} of a chip. {advice}"
        )
        seconds = self.flops_per_step / (count * chip.teraflops * 1e12 * _TYPICAL_UTILIZATION)
        yield (
            f"If it reached {_TYPICAL_UTILIZATION:.0%} of peak FLOP/s, a step would take {seconds:.1f} s and the run "
            f"{seconds * self.steps / 3600:.1f} hours (an estimate)."
        )

    def _about_evaluation(self) -> Iterator[str]:
        if self.evaluation_memory and self.evaluation_peaks:
            yield self.evaluation_memory.describe()
        for kind, work in self.evaluation_work.items():
            yield f"With the data at hand, {_EVALUATIONS[kind]} has {work.describe(self.topology)}."
        if any(own and names_seqio_tasks(own) for own in evaluations(self.settings)):
            yield UNCOUNTED


def make_plan(settings: TrainSettings, topology: str | None = None) -> Plan:
    hardware = find_topology(topology) if topology else None
    source, model = training_source(settings), _outline(settings)
    listed, missing = ([], {}) if settings.corpus or is_seqio(settings) else shares(settings, source)
    evaluated = evaluation_tasks(settings, source)
    opened = open_tasks(evaluated, None, source)
    missing |= opened.required
    row = sample_rows(settings, source, model) if not listed or any(share.rows for share in listed) else None
    memory = None
    if hardware:
        chip, count = hardware
        dtype = planned_dtype(settings, chip)
        portable = settings.model_copy(update={"dtype": dtype, "data": None, "own_datasets": {}, "loggers": None})
        memory = measure_memory(model, portable, chip, count)
    notes = [f"Evaluation goes on without {name}: {cause}" for name, cause in opened.on_request.items()]
    notes += row.notes if row else ()
    found = leaks([share.dataset for share in listed if share.share], evaluated)
    return Plan(
        settings,
        model,
        last_step(settings, model.step) - model.step,
        listed,
        missing,
        found,
        notes,
        row,
        topology,
        memory,
        _evaluation_work(settings, source, row.model if row else model),
        evaluation_memory(model, settings, topology) if topology else None,
    )


def _evaluation_work(settings: TrainSettings, source: Source, model: Model) -> dict[str, Work]:
    found = {}
    for kind, own in zip(_EVALUATIONS, evaluations(settings), strict=True):
        if own and not names_seqio_tasks(own):
            with contextlib.suppress(MissingDataError):  # The plan has said what is missing.
                opened = open_in_training(own.changed(skip_missing=True), source, model.conventions.direction)
                assert isinstance(opened, SuiteEvaluation)
                found[kind] = count_work(opened.suite, model)
    return found


def _outline(settings: TrainSettings) -> Model:
    """A checkpoint in an object store is not reached if ARCHITECTURE describes it, and its name gives its step."""
    path = settings.initial_checkpoint_path or ""
    if not is_remote(path) or settings.architecture is None:
        return initial_model(settings, None)
    step = path.rstrip("/").rpartition("checkpoint_")[2] if settings.restore_step else "0"
    if settings.train_steps and not step.isdigit():
        raise T0xError(f"The step of {path} is not in its name. Give TRAIN_STEPS_RELATIVE, or set ARCHITECTURE = None.")
    model = initial_model(settings.model_copy(update={"initial_checkpoint_path": None, "adapter": None}), None)
    return dataclasses.replace(model, name=path, adapter=settings.adapter, step=int(step) if step.isdigit() else 0)
