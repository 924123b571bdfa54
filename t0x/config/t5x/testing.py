"""T5X's `evaluate` and `infer`, as fields of `EvalSettings` and `InferSettings`."""

from typing import Any

from etils import epath

from t0x.checkpoints.loading import read_model, require_described
from t0x.config.t5x import decoding
from t0x.config.t5x.bindings import Call
from t0x.config.t5x.checkpoints import restored_path, restored_state
from t0x.config.t5x.data import evaluator_settings, tested_data
from t0x.config.t5x.model import LOSS_PARAMETERS, architecture, model_of, model_settings
from t0x.settings import Settings


def evaluation_settings(job: Call) -> dict[str, Any]:
    job.only("training_evaluator_cls", None, why="t0x measures the loss on held-out rows only while it trains.")
    model, restore, settings = _shared(job)
    restore.only("mode", "latest", "specific", "all")
    settings["checkpoints"] = "all" if restore.reference("mode", None) == "all" else None
    return settings | evaluator_settings(job) | decoding.decoding_settings(model)


def inference_settings(job: Call) -> dict[str, Any]:
    job.pass_over("checkpoint_period", "checkpoint_ds_iter", "merge_chunked_results", "keep_aux_as_numpy")
    for parameter, default in {"write_fn": None, "merge_fn": None, "file_extension": "jsonl"}.items():
        job.only(parameter, default, why="t0x writes predictions.jsonl.")
    job.only("output_vocab_feature_name", "targets")
    job.only("mode", "predict", "predict_with_aux", "score")
    model, restore, settings = _shared(job)
    restore.only("mode", "latest", "specific")
    settings |= {"shard_id": job.get("shard_id", int, 0), "num_shards": job.get("num_shards", int, 1)}
    if job.reference("mode") == "score":
        model.pass_over(*decoding.PARAMETERS)
        return settings | {"mode": "score"}
    settings |= decoding.decoding_settings(model)
    del settings["return_all_decodes"]  # Each of the `num_samples` texts is written.
    return settings | {"mode": "predict"}


def require_matching_checkpoint(job: Call, settings: Settings) -> None:
    """t0x takes the network's sizes from the checkpoint, so the bindings hold only if they agree with it."""
    model = read_model(vars(settings)["model"], settings, None)
    folder = epath.Path(model.name)
    is_certain = folder.is_dir() and not (folder / "config.json").exists()  # That may be wrong about a tied embedding.
    require_described(model, architecture(model_of(job)[1]), settings, has_weights=is_certain)


def _shared(job: Call) -> tuple[Call, Call, dict[str, Any]]:
    job.pass_over("fallback_init_rng")  # For weights that the checkpoint lacks, and t0x would refuse it.
    model, config = model_of(job)
    model.pass_over("optimizer_def", *LOSS_PARAMETERS)
    config.pass_over("dropout_rate")
    restore = job.part("restore_checkpoint_cfg", "utils.RestoreCheckpointConfig")
    restore.only("dtype", None, "float32", "bfloat16", "float16")
    restored_state(restore)
    dtype = restore.reference("dtype", None)
    settings = {
        **model_settings(model, config),
        **tested_data(job.part("dataset_cfg", "utils.DatasetConfig")),
        "model": restored_path(restore) or restore.refuse("path", "there must be a checkpoint."),
        "restore_dtype": None if dtype == "float32" else dtype,
        "output_dir": job.get("output_dir", str),
    }
    return model, restore, settings
