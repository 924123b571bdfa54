"""T5X's `train`, as fields of `TrainSettings`."""

import secrets
from collections.abc import Mapping
from typing import Any

from etils import epath

from t0x.checkpoints.model_dir import holds_run, read_description
from t0x.config.statements import leaves
from t0x.config.t5x import decoding
from t0x.config.t5x.bindings import Call, name_of
from t0x.config.t5x.checkpoints import restored_path, restored_state, save_settings
from t0x.config.t5x.data import evaluator_settings, tested_data, training_data
from t0x.config.t5x.model import architecture, loss_settings, model_of, model_settings
from t0x.config.t5x.optimizer import optimizer_settings
from t0x.errors import T0xError
from t0x.runtime import hosts

_DATASET = "utils.DatasetConfig"


def training_settings(job: Call, model_dir: str | None) -> dict[str, Any]:
    """`model_dir` replaces the file's. It is empty for a plan."""
    job.only("get_dataset_fn", None, "@utils.get_dataset")
    job.pass_over("model_dir", "stats_period", "use_hardware_rng", "concurrent_metrics", "gc_period")
    model, config = model_of(job)
    trainer, dataset = job.part("trainer_cls", "trainer.Trainer"), job.part("train_dataset_cfg", _DATASET)
    trainer.pass_over("weight_metrics_computer")
    _check_actions(job)
    settings = {
        **model_settings(model, config),
        **loss_settings(model, config),
        **optimizer_settings(model, trainer),
        **training_data(dataset),
        **_checkpoints(job.part("checkpoint_cfg", "utils.CheckpointConfig")),
        **_steps(job),
        **_evaluation(job, model),
        "architecture": architecture(config),
        "skip_missing": True,  # SeqIO leaves out a mixture's tasks that lack the split.
        "train_split": dataset.get("split", str),
        "batch_size": dataset.get("batch_size", int),
        "model_dir": job.get("model_dir", str) if model_dir is None else model_dir,
    }
    if (directory := settings["model_dir"]) and any(epath.Path(directory).expanduser().glob("checkpoint_[0-9]*")):
        raise T0xError(
            f"{directory} holds a run of T5X's own. To train it on, choose another MODEL_DIR, and name this folder in "
            "INITIAL_CHECKPOINT_PATH, or in RestoreCheckpointConfig.path if the file has no such macro."
        )
    seeds = {"random_seed": job.get("random_seed", int | None), "data_seed": dataset.get("seed", int | None)}
    seeds |= {name: _fresh_seed(name, settings["model_dir"]) for name, seed in seeds.items() if seed is None}
    return settings | seeds | _microbatches(trainer, settings)


def _steps(job: Call) -> dict[str, Any]:
    job.pass_over("total_steps")
    if relative := job.get("relative_steps", int | None, None):
        return {"train_steps": None, "train_steps_relative": relative, "relative_to_resumed": True}
    if (total := job.get("total_steps", int)) < 1:
        job.refuse("total_steps", "a run takes at least one step. `t0x eval` evaluates with no training.")
    return {"train_steps": total, "train_steps_relative": None}


def _microbatches(trainer: Call, settings: Mapping[str, Any]) -> dict[str, Any]:
    """T5X normalises the loss of each microbatch on its own, and adds them up."""
    count = max(1, trainer.get("num_microbatches", int | None, None) or 1)
    if settings["batch_size"] % count:
        trainer.refuse("num_microbatches", f"it must divide the batch size, which is {settings['batch_size']}.")
    return {
        "microbatch_size": settings["batch_size"] // count if count > 1 else None,
        "loss_normalizing_groups": count if isinstance(settings["loss_normalizing_factor"], str) else 1,
    }


def _checkpoints(config: Call) -> dict[str, Any]:
    settings = save_settings(config.optional_part("save", "utils.SaveCheckpointConfig"))
    settings["initial_checkpoint_path"] = None
    if restore := config.optional_part("restore", "utils.RestoreCheckpointConfig"):
        restore.only("mode", "latest", "specific")
        restore.only("dtype", None, "float32", why="t0x trains weights in float32.")
        state, path = restored_state(restore), restored_path(restore)
        settings |= {"initial_checkpoint_path": path, **state} if path else {}
    return settings


def _evaluation(job: Call, model: Call) -> dict[str, Any]:
    model.pass_over(*decoding.PARAMETERS)
    job.pass_over("eval_steps", "train_eval_dataset_cfg", "infer_eval_dataset_cfg", "inference_evaluator_cls")
    period, is_early = job.get("eval_period", int | None), job.get("run_eval_before_training", bool, False)
    if is_early and not period:
        job.refuse("run_eval_before_training", "t0x needs an eval_period above 0 for it. `t0x eval` evaluates once.")
    settings: dict[str, Any] = {"eval_period": period or None, "eval_before_training": is_early}
    if not period:
        return settings
    dataset = job.optional_part("train_eval_dataset_cfg", _DATASET)
    settings["validation_loss"] = dataset is not None
    if dataset:
        settings |= {
            "validation_settings": training_data(dataset),
            "eval_split": dataset.get("split", str),
            "validation_seed": dataset.get("seed", int | None) or 0,
            "validation_rows": job.get("eval_steps", int) * dataset.get("batch_size", int),
        }
    if dataset := job.optional_part("infer_eval_dataset_cfg", _DATASET):
        own = tested_data(dataset) | evaluator_settings(job) | decoding.decoding_settings(model)
        settings |= {"eval_tasks": own.pop("tasks"), "eval_settings": own | {"skip_missing": True}}
    return settings


def _check_actions(job: Call) -> None:
    """t0x always stops at a loss that is not finite."""
    job.pass_over("actions")
    actions = job.bindings.inlined(job.bound["actions"].value) if "actions" in job.bound else None
    if any(name_of(action) != "trainer.TerminateOnNanAction" for action in leaves(actions or [])):
        job.refuse("actions", "t0x takes no action but to stop at a loss that is not finite.")


def _fresh_seed(field: str, model_dir: str) -> int:
    """With no seed, each run draws its own. A run that is continued keeps the one that it began with."""
    if not model_dir:
        return 0
    directory = epath.Path(model_dir).expanduser()
    seed = read_description(directory)["run"]["settings"].get(field.upper()) if holds_run(directory) else None
    return int(hosts.from_leader(secrets.randbits(31) if seed is None else seed))
