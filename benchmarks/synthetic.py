"""Random weights and tokens of real shapes, for a machine with no network."""

import dataclasses

import jax
import numpy as np

from benchmarks.cases import CASES, Work
from benchmarks.training_workloads import training_settings, training_work
from benchmarks.workloads import scoring_work
from t0x.checkpoints.export import write_huggingface
from t0x.models.families.t5 import T5
from t0x.models.model import Model
from t0x.models.t5_config import T5Config
from t0x.models.weights import fresh_weights
from t0x.scoring.decoding_settings import DECODING_SETTINGS
from t0x.tokens.vocabulary import Vocabulary, t5_vocabulary_file
from t0x.training.pipeline.examples import Example

ROWS = {"rank": 4000, "generate": 1000, "beams": 500, "sampling": 500, "training": 1500}
VOCABULARY = 32_000  # At T5's own size, loading would fetch its vocabulary.


def write_model(size, folder):
    config = training_settings({"gin": f"models/t5_1_1_{size}.gin", "batch_size": 1}).architecture
    config = dataclasses.replace(config, vocab_size=VOCABULARY)
    write_huggingface(Model(size, config, fresh_weights(T5(config))), folder)
    return config


def write_tiny_model(folder):
    config, vocabulary = T5Config(32, 2, 48, 1, 1, 16), Vocabulary.from_file(t5_vocabulary_file())
    folder.mkdir()
    write_huggingface(Model("tiny", config, fresh_weights(T5(config)), vocabulary), folder)


def work(config, case, rows=None):
    """Lengths are spread about the means of T0's evaluation suite (98 and 4) or training mixture (171 and 12)."""
    generator, rows = np.random.default_rng(0), rows or ROWS[case]

    def text(mean, longest):
        length = int(np.clip(generator.lognormal(np.log(mean) - 0.32, 0.8), 2, longest))
        return (*generator.integers(3, VOCABULARY, length - 1).tolist(), 1)

    if CASES[case].job == "generate":
        decoding = {name: value for name, value in CASES[case].settings.items() if name in DECODING_SETTINGS}
        return Work(([(text(98, 1024), 32) for _ in range(rows)], 1, decoding), rows, None)
    if case == "rank":
        requests = [(text(98, 1024), [text(4, 256) for _ in range(2 + row % 2)]) for row in range(rows)]
        return scoring_work(T5(config), requests, rows)
    macros = {"gin": "experiments/t0_small.gin", "batch_size": 4 if jax.default_backend() == "cpu" else 128}
    return training_work(T5(config), [Example(text(171, 1024), text(12, 256)) for _ in range(rows)], macros)
