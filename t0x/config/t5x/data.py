"""`DatasetConfig` in each of its roles, and `seqio.Evaluator`."""

from collections.abc import Mapping
from typing import Any

from t0x.config.t5x.bindings import Call, name_of
from t0x.config.t5x.names import LOGGERS

_FOR_SPEED = ("use_memory_cache", "num_prefetch_threads", "num_workers")


def training_data(dataset: Call) -> dict[str, Any]:
    """As fields of `TrainSettings`, but for the split and the seed."""
    dataset.only("trim_output_features", True)
    is_packed = dataset.get("pack", bool, False)
    if is_packed:
        dataset.only("use_custom_packing_ops", False, why="t0x packs as SeqIO does without its custom operations.")
    dataset.pass_over("use_custom_packing_ops")
    return {
        "mixture_or_task_name": _task_name(dataset),
        "task_feature_lengths": _lengths(dataset, Mapping),
        "use_cached_tasks": dataset.get("use_cached", bool, False),
        "shuffle": dataset.get("shuffle", bool),
        "pack": is_packed and "in_order",
    }


def tested_data(dataset: Call) -> dict[str, Any]:
    """As fields of `EvalSettings`. T5X reads these examples in order and unpacked, whatever is bound."""
    dataset.pass_over("batch_size", "shuffle", "pack", "use_custom_packing_ops", "trim_output_features")
    seed = dataset.get("seed", int | None)
    return {
        "tasks": _task_name(dataset),
        "split": dataset.get("split", str),
        "task_feature_lengths": _lengths(dataset, Mapping | None),
        "use_cached_tasks": dataset.get("use_cached", bool, False),
        **({} if seed is None else {"seqio_seed": seed}),
    }


def evaluator_settings(job: Call) -> dict[str, Any]:
    evaluator = job.part("inference_evaluator_cls", "seqio.Evaluator", default="seqio.Evaluator")
    evaluator.only("target_field_name", "targets")
    evaluator.only("shuffle", False, why="t0x's SAMPLE draws seeded examples, which are not those that SeqIO would.")
    # T5X passes these itself, from the DatasetConfig.
    evaluator.pass_over("eval_split", "use_cached", "seed", "sequence_length", "use_memory_cache", "log_dir")
    evaluator.pass_over("async_compute_metrics", "logger_cls")
    if "logger_cls" in evaluator.bound:
        loggers = evaluator.bindings.inlined(evaluator.bound["logger_cls"].value)
        if not isinstance(loggers, list | tuple | None) or any(name_of(one) not in LOGGERS for one in loggers or ()):
            evaluator.refuse("logger_cls", "t0x writes results of its own, and does not call a SeqIO logger of yours.")
    return {"limit": evaluator.get("num_examples", int | None, None)}


def _task_name(dataset: Call) -> str:
    dataset.pass_over(*_FOR_SPEED)
    dataset.only("runtime_preprocessors", None)
    if module := dataset.get("module", str | None, None):
        dataset.bindings.add_module(module)
    return str(dataset.get("mixture_or_task_name", str))


def _lengths(dataset: Call, kind: Any) -> dict[str, int]:
    """None, for the longest in the data, becomes no length at all."""
    lengths = dataset.get("task_feature_lengths", kind)
    if lengths is not None and lengths.keys() != {"inputs", "targets"}:
        dataset.refuse("task_feature_lengths", "it must have the lengths of 'inputs' and 'targets', and no others.")
    return dict(lengths or {})
