"""`RestoreCheckpointConfig` and `SaveCheckpointConfig`."""

import re
from collections.abc import Sequence
from typing import Any

from etils import epath

from t0x.checkpoints.model_dir import CHECKPOINTS, holds_run
from t0x.config.t5x.bindings import Call, name_of
from t0x.runtime.paths import is_remote

_CHECKPOINTERS = ("@checkpoints.Checkpointer", "@checkpoints.SaveBestCheckpointer")
# The usual ways to write a pattern for all of the state, or for one part of it.
_LEAVING_OUT = {
    "restore_optimizer": r"\^?(state|state/param_states|\.\*/?param_states)/?\.[*+]\$?",
    "restore_step": r"\^?(state/?\.[*+]|state/step)\$?",
}
_MANAGER = "checkpoints.OrbaxCheckpointManagerInterface"


def restored_path(restore: Call) -> str | None:
    """A folder of checkpoints means its latest to t0x, so the modes 'specific' and 'latest' need nothing more."""
    restore.only("state_transformation_fns", (), [], why="t0x restores every weight under its own name.")
    restore.only("restore_dataset", False, why="t0x cannot read the state of T5X's data pipeline.")
    restore.pass_over("checkpointer_cls")
    _require_stock_classes(restore)
    restore.pass_over("strict", "fallback_to_scratch")  # They only let T5X go on where a part is missing.
    paths = restore.get("path", Sequence | None)
    if not isinstance(paths, str) and len(paths or ()) > 1:
        restore.refuse("path", "t0x takes one path. With mode = 'all', that can be a folder of checkpoints.")
    return _in_t0x_layout(paths if isinstance(paths, str) else paths[0]) if paths else None


def restored_state(restore: Call) -> dict[str, bool]:
    """`assignment_map` is T5X's way to leave out the optimizer's state or the step. It can also rename weights."""
    settings = {"restore_optimizer": True, "restore_step": True}
    for rule in restore.get("assignment_map", Sequence | None, None) or ():
        pattern = str(rule[0]) if isinstance(rule, Sequence) and tuple(rule[1:]) == (None,) else ""
        if not (left_out := [name for name, form in _LEAVING_OUT.items() if re.fullmatch(form, pattern)]):
            restore.refuse(
                "assignment_map",
                "t0x restores every weight under its own name. It can leave out 'state/param_states.*' or 'state.*'.",
            )
        settings |= dict.fromkeys(left_out, False)
    return settings


def save_settings(save: Call | None) -> dict[str, Any]:
    """t0x saves the last step in any case."""
    if save is None:
        return {"checkpoint_period": None, "keep_checkpoints": None}
    save.only("dtype", "float32", None)
    save.only("state_transformation_fns", (), [], why="t0x saves every weight under its own name.")
    save.pass_over("save_dataset", "keep_dataset_checkpoints")  # Every checkpoint has its place in the data.
    _require_stock_classes(save)
    settings: dict[str, Any] = {
        "checkpoint_period": save.get("period", int | None, None) or None,
        "checkpoint_steps": tuple(save.get("checkpoint_steps", Sequence | None, None) or ()),
        "keep_checkpoints": save.get("keep", int | None, None) or None,
    }
    if name_of(checkpointer := save.reference("checkpointer_cls", None)) != "checkpoints.SaveBestCheckpointer":
        return settings
    if (settings["keep_checkpoints"] or 1) > 1:
        save.refuse("keep", "beside the latest checkpoints, t0x keeps only the one best.")
    return settings | _best(save.follow(checkpointer))


def _require_stock_classes(config: Call) -> None:
    config.only("checkpoint_manager_cls", None, f"@{_MANAGER}")
    Call(config.bindings, _MANAGER)  # Its bindings hold in T5X even if nothing names it, so they are refused.
    value = config.reference("checkpointer_cls", None)
    if value is not None and f"@{name_of(value)}" not in _CHECKPOINTERS:
        config.refuse("checkpointer_cls", "t0x reads and writes checkpoints itself.")


def _best(checkpointer: Call) -> dict[str, Any]:
    checkpointer.only("force_keep_period", None)
    checkpointer.only("keep_checkpoints_without_metrics", True, False)
    monitored = checkpointer.get("metric_name_to_monitor", str, "train/accuracy")
    if match := re.fullmatch(r"inference_eval/([^/]+)/(?:eval/)?(.+)", monitored):
        metric = f"{match[1]}/{match[2]}"
    elif re.fullmatch(r"training_eval/[^/]+/loss", monitored):
        metric = "loss"
    else:
        checkpointer.refuse(
            "metric_name_to_monitor", "t0x can follow inference_eval's metrics, or training_eval's loss."
        )
    return {"best_metric": metric, "best_mode": checkpointer.get("metric_mode", str, "max")}


def _in_t0x_layout(path: str) -> str:
    """A script that names MODEL_DIR/checkpoint_N goes on working once t0x has trained in MODEL_DIR."""
    match = re.fullmatch(r"(.+)/checkpoint_(\d+)/?", path)
    if match and not is_remote(path) and holds_run(epath.Path(match[1]).expanduser()):
        return f"{match[1]}/{CHECKPOINTS}/{match[2]}"
    return path
