"""A SeqIO task with a postprocessor and two metrics of its own, on the sample rows. See docs/seqio.md."""

import json
from pathlib import Path

import numpy as np
import seqio
import tensorflow as tf

from t0x.tokens.vocabulary import t5_vocabulary_file

ROWS = Path(__file__).parent / "sample" / "sciq"
VOCABULARY = seqio.SentencePieceVocabulary(str(t5_vocabulary_file()), extra_ids=100)


def questions(split, shuffle_files=False, seed=None):
    rows = [json.loads(line) for line in (ROWS / f"{split}.jsonl").read_text().splitlines()]
    return tf.data.Dataset.from_tensor_slices(
        {"inputs": [row["question"] for row in rows], "targets": [row["correct_answer"] for row in rows]}
    )


def lower_case(text, example=None, is_target=False):
    return text.lower()


def contains_answer(targets, predictions):
    return {
        "contains_answer": 100 * np.mean([target in text for target, text in zip(targets, predictions, strict=True)])
    }


def log_likelihood(targets, scores):
    return {"log_likelihood": np.mean(scores)}


seqio.TaskRegistry.add(
    "science_questions",
    source=seqio.FunctionDataSource(questions, splits=["train", "validation"]),
    preprocessors=[seqio.preprocessors.tokenize, seqio.preprocessors.append_eos_after_trim],
    output_features={"inputs": seqio.Feature(VOCABULARY), "targets": seqio.Feature(VOCABULARY)},
    postprocess_fn=lower_case,
    metric_fns=[contains_answer, log_likelihood],
)
