"""`t0x infer`."""

import argparse
from collections.abc import Mapping
from typing import Any

from t0x.cli import runs
from t0x.cli.flags import CommaSeparated


def add_infer(commands: Any) -> None:
    parser = runs.add_gin_command(commands, "infer", "Generate a model's text for each row, or score its target.")
    runs.add_model_flags(parser)
    parser.add_argument("--tasks", action=CommaSeparated, help="in place of --data: datasets, tasks or mixtures")
    parser.add_argument("--output_dir", help="where to write predictions.jsonl; without it, the texts are printed")
    parser.add_argument("--overwrite", action="store_true", default=None, help="replace another job's predictions")
    parser.add_argument("--mode", choices=["predict", "score"], help="score gives each target's log-likelihood")
    parser.add_argument("--num_shards", type=int, metavar="N", help="split the rows among N independent jobs")
    parser.add_argument("--shard_id", type=int, metavar="I", help="which of those this is, from 0")
    runs.add_decoding_flags(parser)
    runs.add_own_flags(parser)
    runs.add_data_flags(parser)
    runs.add_shot_flags(parser.add_argument_group("few-shot prompts"))
    runs.add_seqio_flags(parser)
    runs.add_token_flags(parser)
    runs.add_host_flags(parser)
    parser.set_defaults(run=runs.on_every_host(_infer))


def _infer(flags: argparse.Namespace) -> str | None:
    from t0x.config.resolving import resolve
    from t0x.inference.job import run_inference
    from t0x.inference.settings import InferSettings
    from t0x.runtime import hosts

    gin = flags.gin_file, flags.gin_bindings, flags.gin_search_paths
    settings = resolve(InferSettings, *gin, runs.given_settings(flags, InferSettings))
    return run_inference(settings, on_line=_print if hosts.is_leader() and not settings.output_dir else lambda _: None)


def _print(line: Mapping[str, Any]) -> None:
    print(*line.get("predictions", [line.get("prediction", line.get("score"))]), sep="\n", flush=True)
