"""Training and its planning, configured by gin, from Python."""

from collections.abc import Sequence
from typing import Any

from t0x.config.resolving import operative_config, resolve
from t0x.planning.plan import Plan, make_plan
from t0x.runtime.quiet import quietly, restored
from t0x.training.loop import run_training
from t0x.training.settings import TrainSettings
from t0x.training.summary import TrainingSummary


@quietly()
@restored("T0X_DATA_DIR")  # A SeqIO run sets it, and the next run may want other rows.
def finetune(
    *gin_files: str, gin_bindings: Sequence[str] = (), gin_search_paths: Sequence[str] = (), **macros: Any
) -> TrainingSummary:
    """Runs `t0x train`. `macros` are gin's, in lower case: `finetune("experiments/t0_small.gin", model_dir="run")`."""
    settings = resolve(TrainSettings, gin_files, gin_bindings, gin_search_paths, macros)
    return run_training(settings, operative_config(settings))


@quietly()
@restored("T0X_DATA_DIR")
def plan(
    *gin_files: str,
    topology: str | None = None,
    gin_bindings: Sequence[str] = (),
    gin_search_paths: Sequence[str] = (),
    **macros: Any,
) -> Plan:
    """Runs `t0x plan`, which takes the arguments of `finetune` and needs no model directory."""
    return make_plan(
        resolve(TrainSettings, gin_files, gin_bindings, gin_search_paths, {"model_dir": ""} | macros), topology
    )
