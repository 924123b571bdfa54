"""Training, its planning and the check of its hardware, configured by gin, from Python."""

from collections.abc import Sequence
from typing import Any

import jax

from t0x.checking.hardware import HardwareCheck, run_check
from t0x.config.resolving import binds, resolve, resolve_with_config
from t0x.evaluation.seqio_names import CATALOG_VARIABLES
from t0x.evaluation.settings import EvalSettings
from t0x.planning.evaluation import EvaluationPlan, plan_evaluation
from t0x.planning.plan import Plan, make_plan
from t0x.runtime import hosts
from t0x.runtime.hardware import find_topology
from t0x.runtime.quiet import quietly, restored
from t0x.training.loop import run_training
from t0x.training.settings import TrainSettings
from t0x.training.summary import TrainingSummary


@quietly()
@restored(*CATALOG_VARIABLES)  # A run sets them, and the next run may want others.
def finetune(
    *gin_files: str, gin_bindings: Sequence[str] = (), gin_search_paths: Sequence[str] = (), **macros: Any
) -> TrainingSummary:
    """Runs `t0x train`. `macros` are gin's, in lower case: `finetune("experiments/t0_small.gin", model_dir="run")`."""
    return run_training(*resolve_with_config(TrainSettings, gin_files, gin_bindings, gin_search_paths, macros))


@quietly()
@restored(*CATALOG_VARIABLES)
def plan(
    *gin_files: str,
    topology: str | None = None,
    gin_bindings: Sequence[str] = (),
    gin_search_paths: Sequence[str] = (),
    **macros: Any,
) -> Plan | EvaluationPlan:
    """Runs `t0x plan`, which takes the arguments of `finetune` and needs no model directory.

    With a `model`, or gin that sets `CHECKPOINT_PATH`, it plans an evaluation, and takes the settings of `evaluate`.
    """
    gin, devices = (gin_files, gin_bindings, gin_search_paths), find_topology(topology)[1] if topology else None
    if "model" in macros or binds("CHECKPOINT_PATH", *gin):
        return plan_evaluation(resolve(EvalSettings, *gin, macros, devices), topology)
    return make_plan(resolve(TrainSettings, *gin, {"model_dir": ""} | macros, devices), topology)


@quietly()
@restored(*CATALOG_VARIABLES)
def check_hardware(
    *gin_files: str, gin_bindings: Sequence[str] = (), gin_search_paths: Sequence[str] = (), **macros: Any
) -> HardwareCheck:
    """Runs `t0x check`, which takes the arguments of `finetune`. With no gin file, it times T5 1.1 Small.

    The result prints as a report, and its `passed` says whether the devices agreed with the slow references.
    """
    hosts.join()
    if not gin_files:
        rows = jax.device_count() * (1 if jax.default_backend() == "cpu" else 32)
        gin_files, gin_bindings = ("models/t5_1_1_small.gin",), [f"BATCH_SIZE = {rows}", *gin_bindings]
    return run_check(resolve(TrainSettings, gin_files, gin_bindings, gin_search_paths, {"model_dir": ""} | macros))
