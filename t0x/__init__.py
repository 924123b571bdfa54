"""Train and evaluate prompted multitask models in JAX."""

import importlib
import os
import warnings
from typing import TYPE_CHECKING, Any

from t0x.errors import T0xError
from t0x.runtime.allocator import keep_freed_memory
from t0x.runtime.quiet import root_logger_kept

if TYPE_CHECKING:
    from t0x.checkpoints.export import convert
    from t0x.checkpoints.loading import load_model
    from t0x.contamination.check import find_contamination
    from t0x.evaluation.checking import check_prompts
    from t0x.evaluation.choices import score_choices
    from t0x.evaluation.evaluate import evaluate
    from t0x.evaluation.results import load_results
    from t0x.finetuning import finetune, plan
    from t0x.reports.report import compare
    from t0x.scoring.scorer import Scorer

__all__ = [
    "Scorer", "T0xError", "check_prompts", "compare", "convert", "evaluate", "find_contamination", "finetune",
    "load_model", "load_results", "plan", "score_choices",
]  # fmt: skip
__version__ = "0.3.0"

keep_freed_memory()
os.environ.setdefault("EPATH_USE_TF", "0")  # Or a gs:// path would import TensorFlow.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # XLA reads it once, when JAX is imported.
warnings.filterwarnings("ignore", "IProgress not found")  # In a notebook with no widgets, progress bars are text.

# Imported on first use, so that commands that need no JAX start at once.
_HOMES = {
    "Scorer": "t0x.scoring.scorer",
    "check_prompts": "t0x.evaluation.checking",
    "compare": "t0x.reports.report",
    "find_contamination": "t0x.contamination.check",
    "plan": "t0x.finetuning",
    "convert": "t0x.checkpoints.export",
    "evaluate": "t0x.evaluation.evaluate",
    "finetune": "t0x.finetuning",
    "load_model": "t0x.checkpoints.loading",
    "load_results": "t0x.evaluation.results",
    "score_choices": "t0x.evaluation.choices",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 't0x' has no attribute {name!r}")
    with root_logger_kept():
        return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    """So that a notebook completes the names that have not loaded yet."""
    return [*__all__, "__version__"]
