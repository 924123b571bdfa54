"""Training and its planning, configured by gin, from Python."""

from collections.abc import Sequence
from typing import Any

from t0x.config.resolving import resolve, resolve_with_config
from t0x.evaluation.seqio_names import CATALOG_VARIABLES
from t0x.planning.plan import Plan, make_plan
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
) -> Plan:
    """Runs `t0x plan`, which takes the arguments of `finetune` and needs no model directory."""
    overrides, devices = {"model_dir": ""} | macros, find_topology(topology)[1] if topology else None
    return make_plan(resolve(TrainSettings, gin_files, gin_bindings, gin_search_paths, overrides, devices), topology)
