"""Times whole processes as users start them, and the preparation of data. Caches are warm unless it says so."""

import argparse
import csv
import itertools
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

from benchmarks import process
from benchmarks.cases import CASES, Case
from benchmarks.training_commands import adapter_training, training

T0X = [sys.executable, "-m", "t0x"]
PEER = """
import pickle, sys
from benchmarks.contestants.pytorch import Tuned
getattr(Tuned(sys.argv[1], "float32"), sys.argv[2])(*pickle.load(open(sys.argv[3], "rb")))
"""
# Runs the rest of its command line with an empty compile cache, which it makes in the folder that comes first.
COLD = ["sh", "-c", 'JAX_COMPILATION_CACHE_DIR=$(mktemp -d -p "$0") exec "$@"']
TEMPLATE = "jinja: '{{ text }} Good? ||| {{ answer_choices[label] }}'\nanswer_choices: No ||| Yes\n"
RENDERED = 20_000


def main():
    every = start_up, evaluation, inference, large_files, training, adapter_training, training_data
    groups = {group.__name__: group for group in every}
    parser = argparse.ArgumentParser("python -m benchmarks.commands", description=__doc__)
    parser.add_argument("--data_dir", required=True)
    parser.add_argument("--only", nargs="+", choices=groups, default=list(groups))
    parser.add_argument("--repeats", type=int, default=3)
    flags = parser.parse_args()
    for name in flags.only:
        with tempfile.TemporaryDirectory() as folder:
            rows = []
            for title, command, repeats in groups[name](flags, Path(folder)):
                seconds, peaks = zip(*(_run(command) for _ in range(repeats)), strict=True)
                rows.append([title, statistics.median(seconds), min(seconds), max(seconds), min(peaks)])
            print(tabulate(rows, [name, "seconds", "least", "most", "GB"], "github", floatfmt=".2f") + "\n", flush=True)


def _run(command):
    started = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        _, status, usage = os.wait4(subprocess.Popen(list(map(str, command)), stdout=output, stderr=output).pid, 0)
        output.seek(0)
        assert status == 0, output.read().decode()
    return time.perf_counter() - started, usage.ru_maxrss / 1e6


def _gin(**macros):
    return [
        f"--gin.{name.upper()}={str(value) if isinstance(value, Path) else value!r}" for name, value in macros.items()
    ]


def start_up(flags, folder):
    for words in (["--help"], ["prompts", "list"]):
        _run([*T0X, *words])
        yield f"t0x {' '.join(words)}", [*T0X, *words], flags.repeats


def evaluation(flags, folder):
    for limit in (1, 10):  # It has ten templates.
        yield from _interfaces(flags, folder, "eval", "evaluate", Case({"tasks": "super_glue/rte", "limit": limit}))


def inference(flags, folder):
    for name in ("4_summaries", "summaries"):
        yield from _interfaces(flags, folder, "infer", "generate", CASES[name])


def _interfaces(flags, folder, command, function, case):
    """One job by each way of starting it. The peer is given its tokens ready-made."""
    [work] = process.call("workloads.prepare", [case], flags.data_dir, None)
    (folder / "requests").write_bytes(pickle.dumps(work.arguments))
    tasks, options = case.settings["tasks"], {"data_dir": flags.data_dir, "limit": case.settings["limit"]}
    if case.job == "generate":
        options["max_tokens"] = case.settings["task_feature_lengths"]["targets"]
    by_flags = [*T0X, command, f"--model={case.model}", f"--tasks={tasks}", *(f"--{k}={v}" for k, v in options.items())]
    commands = {
        f"t0x {command}": by_flags,
        "gin": [*T0X, command, *_gin(checkpoint_path=case.model, mixture_or_task_name=tasks, **options)],
        "Python": [sys.executable, "-c", f"import t0x; t0x.{function}({case.model!r}, {tasks=}, **{options!r})"],
        "from an empty compile cache": [*COLD, folder, *by_flags],
        "PyTorch": [sys.executable, "-c", PEER, case.model, case.job, folder / "requests"],
    }
    _run(by_flags)
    yield from ((f"{work.amount} rows: {name}", own, flags.repeats) for name, own in commands.items())


def large_files(flags, folder):
    """With a tiny model, so that what grows with the rows would show."""
    process.call("synthetic.write_tiny_model", folder / "model")
    (folder / "templates.yaml").write_text(TEMPLATE)
    for count in (1000, 1_000_000):
        with (folder / f"{count}.csv").open("w", newline="") as file:
            rows = (
                [f"Review {number} says that the film is warm, long and loud.", number % 2] for number in range(count)
            )
            csv.writer(file).writerows(itertools.chain([["text", "label"]], rows))
        own = {"data": folder / f"{count}.csv", "templates": folder / "templates.yaml"}
        evaluate = [*T0X, "eval", "--model", folder / "model", *_gin(**own)]
        train = [*T0X, "train", *_gin(**own, initial_checkpoint_path=folder / "model", batch_size=1, train_steps=1)]
        _run([*evaluate, "--limit", 1000])
        _run([*train, *_gin(model_dir=folder / f"warm_{count}")])
        yield f"evaluate 1,000 rows of {count:,}", [*evaluate, "--limit", 1000], flags.repeats
        yield f"train a step on {count:,}", [*train, *_gin(model_dir=folder / f"run_{count}")], 1
    yield "evaluate 100,000 rows of 1,000,000", [*evaluate, "--limit", 100_000], 1


def training_data(flags, folder):
    for name, rate in process.call("rendering.rates", flags.data_dir, RENDERED).items():
        print(f"Rendering and tokenizing, {name}: {rate:,.0f} examples a second")
    macros = _gin(model_dir=folder, data_dir=flags.data_dir, skip_missing=True, train_steps=5, eval_period=None)
    yield "t0x train, 5 steps", [*T0X, "train", "--gin_file=experiments/t0_small.gin", *macros], 1
    steps = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    total = {key: sum(step[key] for step in steps) for key in ("data_seconds", "seconds", "tokens")}
    print(f"{total['tokens'] / total['seconds']:,.0f} tokens a second", end=", ")
    print(f"waiting for data {total['data_seconds'] / total['seconds']:.1%} of the time")


if __name__ == "__main__":
    main()
