"""Runs real T5X on the files here, and writes `values.json`: `python -m tests.t5x_values.record`."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import tensorflow as tf
from t5x import adafactor, utils

from tests import t5x_values as cases
from tests.conftest import vocabulary_bytes
from tests.support import read_lines


def logged(folder, tag):
    events = [event for file in folder.glob("events*") for event in tf.compat.v1.train.summary_iterator(str(file))]
    found = {e.step: tf.make_ndarray(v.tensor).item() for e in events for v in e.summary.value if v.tag == tag}
    return [found[step] for step in sorted(found)]


def metrics(folder):
    files = sorted((folder / "inference_eval").glob("*-metrics.jsonl"))
    return {file.name.removesuffix("-metrics.jsonl"): read_lines(file)[-1] for file in files}


def adafactor_result(options):
    params, steps = cases.adafactor_problem()
    optimizer = adafactor.Adafactor(**options).create(params)
    for gradients, rate in steps:
        optimizer = optimizer.apply_gradient(gradients, learning_rate=rate)
    return np.concatenate([np.ravel(weight) for weight in jax.tree.leaves(optimizer.target)]).tolist()


def record(folder):
    start, vocabulary = cases.write_start(vocabulary_bytes.__wrapped__(), folder)
    values = {
        "schedules": [
            [float(utils.create_learning_rate_scheduler(**own)(n)) for n in cases.STEPS] for own in cases.SCHEDULES
        ],
        "adafactors": list(map(adafactor_result, cases.ADAFACTORS)),
    }
    for name in (*cases.RUNS, "eval", "infer"):
        command = [sys.executable, "-m", f"t5x.{'train' if name in cases.RUNS else name}"]
        command += cases.flags(name, start, vocabulary, folder / name)
        subprocess.run(command, env=os.environ | {"T5X_TEST_VOCABULARY": str(vocabulary)}, check=True)
    for name in cases.RUNS:
        values[name] = {
            "learning_rates": logged(folder / name / "train", "learning_rate"),
            "losses_per_token": logged(folder / name / "train", "loss_per_nonpadding_target_token"),
            "changes": cases.changes(start, folder / name),
        }
    values["finetune"]["metrics"], values["eval"] = metrics(folder / "finetune"), metrics(folder / "eval")
    values["infer"] = [line["prediction"] for line in read_lines(next((folder / "infer").glob("*.jsonl-*1")))]
    return values


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        values = json.loads(json.dumps(record(Path(temporary))), parse_float=lambda text: float(f"{float(text):.7g}"))
    lines = [f" {json.dumps(name)}: {json.dumps(own)}" for name, own in values.items()]
    (cases.HERE / "values.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
