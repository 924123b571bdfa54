"""`t0x eval`, `t0x rerank`, `t0x train` and `t0x plan`."""

import argparse
import functools
import re
from collections.abc import Callable
from typing import Any

import t0x
from t0x.cli.analysis import gives_results
from t0x.cli.flags import CommaSeparated
from t0x.cli.t5x_flags import add_t5x_flags, as_switch
from t0x.evaluation.methods import NAMES as METHODS

_NORMALIZATIONS = ["raw", "token", "character", "unconditional"]


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data_dir", help="a folder of <dataset>/<split>.jsonl.gz; without it, rows are downloaded")
    parser.add_argument("--data_source", choices=["hub", "tfds", "p3"], help="where rows come from (default: hub)")
    parser.add_argument("--download_missing", action="store_true", default=None, help="download what --data_dir lacks")
    parser.add_argument("--split", help="default: validation, or test for a dataset that has none")
    parser.add_argument("--limit", type=int, metavar="N", help="only the first N rows of each split")


def add_own_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("your own data and prompts")
    group.add_argument(
        "--data",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="files, a glob or a folder of JSON Lines, JSON, CSV, TSV or Parquet; a folder saved by `datasets`; or a "
        "Hub id. A .txt file with no --templates has a prompt on each line",
    )
    group.add_argument("--templates", metavar="FILE.yaml", help="or the name of a dataset, for its P3 templates")
    group.add_argument("--labels", choices=["index", "text"], help="how to read labels that are numbers, if in doubt")
    group.add_argument("--unlabelled", action="store_true", default=None, help="ignore labels: predictions, no metric")


def add_token_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the model's conventions", "By default, a model is asked as it was trained.")
    either = functools.partial(group.add_argument, action=argparse.BooleanOptionalAction)
    either("--input_eos", help="end a T5's inputs with EOS")
    either("--chat_template", help="ask through the model's chat template")
    group.add_argument(
        "--control_tokens", action="store_true", default=None, help="let a row's text make tokens such as <extra_id_0>"
    )
    group.add_argument("--vocabulary", help="a SentencePiece model or tokenizer.json, if the model has none")
    group.add_argument("--base_model", metavar="MODEL", help="the weights under an adapter, if they have moved")


def add_decoding_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("generation", "Greedy by default. Any of the flags for sampling turns it on.")
    group.add_argument("--max_tokens", type=int, metavar="N", help="the most tokens to generate (default: 256)")
    group.add_argument(
        "--stop", action="append", type=_unescaped, metavar="TEXT", help=r"end before this text; \n is a newline"
    )
    group.add_argument("--beams", type=int, metavar="N", help="beam search with N beams")
    group.add_argument("--length_penalty", type=float, metavar="X", help="higher favours longer texts (default: 1)")
    group.add_argument(
        "--beam_rule",
        choices=["transformers", "early_stopping", "t5x"],
        help="how beam search scores and ends (default: transformers)",
    )
    group.add_argument("--temperature", type=float, metavar="T", help="sample, with the logits divided by T")
    group.add_argument("--top_k", type=int, metavar="K", help="sample from the K most likely tokens")
    group.add_argument("--top_p", type=float, metavar="P", help="sample from the fewest tokens that hold probability P")
    group.add_argument("--num_samples", type=int, metavar="N", help="texts for each row: samples, or the best beams")
    group.add_argument("--sort_samples", choices=["model", "sampled"], help="put the most likely sample first")
    group.add_argument("--random_seed", "--seed", type=int, metavar="N", help="of every random choice (default: 0)")


def _unescaped(text: str) -> str:
    return re.sub(r"\\([nt\\])", lambda match: {"n": "\n", "t": "\t"}.get(match[1], match[1]), text)


def add_host_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("many hosts", "Not needed on Cloud TPU, or under srun or mpirun.")
    group.add_argument("--coordinator_address", metavar="HOST:PORT", help="of the host with index 0")
    group.add_argument("--process_count", type=int, metavar="N")
    group.add_argument("--process_index", type=int, metavar="I")
    group.add_argument("--initialization_timeout", type=int, metavar="SECONDS", help="how long to wait for the others")
    group.add_argument(
        "--multiprocess_gpu",
        nargs="?",
        const=True,
        type=as_switch,
        metavar="BOOL",
        help="fail if there are no others to join",
    )


def on_every_host(run: Callable[[argparse.Namespace], object]) -> Callable[[argparse.Namespace], None]:
    def command(flags: argparse.Namespace) -> None:
        from t0x.runtime import hosts

        named = flags.coordinator_address, flags.process_count, flags.process_index
        hosts.join(*named, is_required=bool(flags.multiprocess_gpu), seconds=flags.initialization_timeout)
        with hosts.leaving_at_once_on_error():
            outcome = run(flags)
        if hosts.is_leader() and outcome is not None:
            print(outcome)

    return command


def add_gin_command(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    group = parser.add_argument_group("gin", "--gin.NAME=value sets a macro. Text needs quotes: --gin.NAME=\"'text'\".")
    group.add_argument("--gin_file", action="append", default=[], help="a gin file of yours, or a shipped one")
    group.add_argument("--gin_bindings", action="append", default=[], help="a line of gin")
    group.add_argument(
        "--gin_search_paths", action="extend", default=[], type=lambda paths: paths.split(","), help="comma-separated"
    )
    add_t5x_flags(parser)
    return parser


def add_eval(commands: Any) -> None:
    parser = add_gin_command(commands, "eval", "Evaluate a model on prompted tasks, and print a table of metrics.")
    _add_eval_flags(parser)
    parser.set_defaults(run=on_every_host(_evaluate))


def _add_eval_flags(parser: argparse.ArgumentParser) -> None:
    add_model_flags(parser)
    parser.add_argument("--tasks", action=CommaSeparated, help="datasets, tasks or mixtures, comma-separated")
    parser.add_argument("--output_dir", help="where to write results.json and predictions.jsonl")
    parser.add_argument("--overwrite", action="store_true", default=None, help="replace another evaluation's results")
    parser.add_argument("--method", choices=METHODS, help="how the model answers (default: as it was trained to)")
    parser.add_argument(
        "--metrics",
        action=CommaSeparated,
        metavar="A,B",
        help="in place of the templates' own; the first is the headline",
    )
    parser.add_argument("--rouge_stemming", action="store_true", default=None, help="stem words before ROUGE")
    add_data_flags(parser)
    _add_checkpoint_flags(parser.add_argument_group("many checkpoints", "--model names the directory of a run."))
    add_seqio_flags(parser)
    add_token_flags(parser)
    _add_method_flags(parser.add_argument_group("methods"))
    add_decoding_flags(parser)
    add_own_flags(parser)
    add_host_flags(parser)


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    """For the commands that put rows to a model."""
    parser.add_argument("--model", help="a Hub id, a Hugging Face folder, a T5X checkpoint or a t0x model directory")
    parser.add_argument("--sample", type=int, metavar="N", help="a seeded sample of N rows of each split")
    parser.add_argument("--dtype", help="float32 or bfloat16 (default: float32 on a CPU, else bfloat16)")
    parser.add_argument("--skip_missing", action="store_true", default=None, help="leave out datasets with no rows")
    parser.add_argument("--profile_dir", help="record a profile of the scoring there, for TensorBoard or Perfetto")


def add_shot_flags(group: Any) -> None:
    group.add_argument("--shots", type=int, metavar="K", help="exemplars before each question")
    group.add_argument("--fixed_shots", action="store_true", default=None, help="the same exemplars for every question")
    group.add_argument("--shot_split", metavar="SPLIT", help="where exemplars come from (default: train)")


def add_seqio_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("your own SeqIO tasks")
    group.add_argument("--mixture_or_task_module", metavar="MODULE", help="a module that registers the --tasks")
    group.add_argument("--use_cached_tasks", action="store_true", default=None, help="read them from SeqIO's cache")
    group.add_argument("--seqio_cache_dirs", nargs="+", action="extend", metavar="DIR", help="where that cache is")


def _add_checkpoint_flags(group: Any) -> None:
    group.add_argument(
        "--checkpoints", metavar="WHICH", help="all; new, which also waits for more; or steps, comma-separated"
    )
    group.add_argument("--checkpoint_timeout", type=float, metavar="SECONDS", help="the longest to wait for a new one")


def _add_method_flags(group: Any) -> None:
    switch = functools.partial(group.add_argument, action="store_true", default=None)
    switch("--cloze", help="use the MCP paper's prompt for each dataset, without its options, in place of P3's")
    group.add_argument("--normalization", choices=_NORMALIZATIONS, help="of the choices' scores (default: raw)")
    add_shot_flags(group)
    group.add_argument(
        "--label_words", action=CommaSeparated, metavar="A,B", help="a word in place of each choice, in their order"
    )
    group.add_argument("--corruption", choices=["caps", "space"], help="randomise the choices' case, or split words")
    switch("--strong_shuffle", help="move each answer from its place among lettered options")
    switch("--ppa", help="measure agreement over orders of lettered options")
    group.add_argument("--max_orders", type=int, metavar="N", help="above this, --ppa samples orders (default: 24)")


def add_rerank(commands: Any) -> None:
    summary = "Rank saved predictions under another normalisation, without the model."
    parser = commands.add_parser("rerank", help=summary, description=summary, allow_abbrev=False)
    parser.add_argument("results", metavar="RESULTS", help="an output folder of `t0x eval`")
    parser.add_argument("--normalization", choices=_NORMALIZATIONS, required=True)
    gives_results(parser, lambda flags: t0x.load_results(flags.results).normalized(flags.normalization), "results")


def add_train(commands: Any) -> None:
    summary = "Train on a prompted mixture, or continue the run in MODEL_DIR. Try --gin_file=experiments/t0_small.gin."
    parser = add_gin_command(commands, "train", summary)
    add_host_flags(parser)
    parser.set_defaults(run=on_every_host(lambda flags: t0x.finetune(*flags.gin_file, **gin_options(flags))))


def add_plan(commands: Any) -> None:
    summary = "Show what a training run would train on and whether it fits; or with a --model, the same of evaluation."
    parser = add_gin_command(commands, "plan", summary)
    parser.add_argument("--topology", help="the hardware, such as v4-128, v5e-256, 8xH100 or L4")
    _add_eval_flags(parser)
    parser.set_defaults(run=_plan)


def _plan(flags: argparse.Namespace) -> None:
    print(t0x.plan(*flags.gin_file, topology=flags.topology, **gin_options(flags), **given_settings(flags)))


def gin_options(flags: argparse.Namespace) -> dict[str, Any]:
    return {"gin_bindings": flags.gin_bindings, "gin_search_paths": flags.gin_search_paths}


def given_settings(flags: argparse.Namespace, kind: Any = None) -> dict[str, Any]:
    from t0x.evaluation.settings import EvalSettings

    given = {
        name: x for name, x in vars(flags).items() if name in (kind or EvalSettings).model_fields and x is not None
    }
    return given | ({"data": given["data"][0]} if len(given.get("data", ())) == 1 else {})


def _evaluate(flags: argparse.Namespace) -> object:
    from t0x.config.resolving import resolve
    from t0x.evaluation.checkpoints import run_on_checkpoints
    from t0x.evaluation.evaluate import run_evaluation
    from t0x.evaluation.settings import EvalSettings

    gin = flags.gin_file, flags.gin_bindings, flags.gin_search_paths
    settings = resolve(EvalSettings, *gin, given_settings(flags))
    return run_on_checkpoints(settings) if settings.checkpoints else run_evaluation(settings)
