"""Trains, scores and generates under one layout, and prints what came out. The tests run it on simulated devices."""

import json
import sys
from pathlib import Path
from unittest import mock

import jax

import t0x
from t0x.scoring import strategy
from tests.support import SAMPLE, read_lines


def outcome(model, directory, mesh, **changes):
    lengths = {"inputs": 256, "targets": 32}
    macros = {"batch_size": 16, "microbatch_size": 8, "train_steps": 2, "eval_period": None, "learning_rate": 0.01}
    t0x.finetune(
        initial_checkpoint_path=model, model_dir=directory, data_dir=SAMPLE, task_feature_lengths=lengths, mesh=mesh,
        **macros | changes,
    )  # fmt: skip
    trained = t0x.load_model(directory, mesh=mesh)
    # Without a `data` axis, as if memory were too tight for the scorer to keep a copy of the weights.
    with mock.patch.object(strategy, "_SAFE_SHARE", int("data" in mesh)):
        scorer = t0x.Scorer(trained, batch_tokens=128)
    rows = {"data_dir": SAMPLE, "split": "train", "limit": 13, "task_feature_lengths": {"targets": 6}}
    ranked, generated = (
        t0x.evaluate(scorer, "rotten_tomatoes_Reviewer_Enjoyment_Yes_No", method=method, **rows).predictions
        for method in ("rank", "generate")
    )
    largest = max(jax.tree.leaves(trained.params), key=lambda weight: weight.size)
    return {
        "losses": [[line["loss"], line["gradient_norm"]] for line in read_lines(Path(directory, "metrics.jsonl"))],
        "rows": [p.row for p in ranked],
        "scores": [p.scores for p in ranked],
        "generated": [p.prediction for p in generated],
        "parts": largest.size // largest.addressable_shards[0].data.size,
    }


if __name__ == "__main__":
    print(json.dumps([outcome(**case) for case in json.loads(sys.argv[1])]))
