"""A T5X user's task module, on the sample rows. It needs only SeqIO, so that T5X and t0x can both import it."""

import json
import os
import zlib
from pathlib import Path

import numpy as np
import seqio
import tensorflow as tf

ROWS = Path(__file__).parents[2] / "examples" / "sample"
VOCABULARY = seqio.SentencePieceVocabulary(os.environ["T5X_TEST_VOCABULARY"])


def text_metrics(targets, predictions):
    """Random weights get nothing right, so these change with any character of any prediction."""
    checksum = zlib.crc32("\n".join(predictions).encode()) % 10_000
    return {"checksum": checksum, "length_ratio": sum(map(len, predictions)) / sum(map(len, targets))}


def score_metrics(targets, scores):
    return {"mean_score": float(np.mean(scores)), "characters": sum(map(len, targets))}


def register(name, dataset, inputs, targets, metrics):
    def read(split, shuffle_files, seed=None):
        lines = (ROWS / dataset / f"{split.replace('test', 'validation')}.jsonl").read_text().splitlines()
        rows = list(map(json.loads, lines))
        return tf.data.Dataset.from_tensor_slices({"inputs": [*map(inputs, rows)], "targets": [*map(targets, rows)]})

    seqio.TaskRegistry.add(
        name,
        seqio.FunctionDataSource(read, ["train", "validation", "test"]),
        preprocessors=[seqio.preprocessors.tokenize, seqio.preprocessors.append_eos_after_trim],
        output_features=dict.fromkeys(["inputs", "targets"], seqio.Feature(VOCABULARY)),
        postprocess_fn=lambda text, **_: text.lower(),
        metric_fns=metrics,
    )


register("t5x_answers", "sciq", lambda row: row["question"], lambda row: row["correct_answer"], [text_metrics])
register(
    "t5x_reviews", "rotten_tomatoes", lambda row: row["text"], lambda row: ("No", "Yes")[row["label"]], [score_metrics]
)
seqio.MixtureRegistry.add("t5x_both", ["t5x_answers", "t5x_reviews"], default_rate=1.0)
