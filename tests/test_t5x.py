"""Unmodified T5X with the files in gin/t5x, and beside t0x. These run only where T5X is installed."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import t0x
from t0x.checking import slow_t5
from t0x.config.statements import SHIPPED_FILES, read_binding, read_file
from t0x.config.t5x import stock
from t0x.config.t5x.bindings import Bindings
from t0x.tokens.vocabulary import Vocabulary, t5_vocabulary_file
from tests import t5x_values as cases
from tests.support import SAMPLE, TINY, read_lines, tiny_model, write_huggingface

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("t5x"), reason="needs T5X, which is not on the package index"
)

SIZES = ("emb_dim", "num_heads", "head_dim", "mlp_dim", "num_encoder_layers", "num_decoder_layers")


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    folder = tmp_path_factory.mktemp("start")
    model = tiny_model(Vocabulary.from_file(t5_vocabulary_file()).model, vocab_size=32_128)
    return t0x.convert(write_huggingface(model, folder / "hf"), folder / "checkpoint_0", "t5x")


def run_t5x(program, gin_file, bindings):
    root = Path(importlib.util.find_spec("t5x").origin).parents[1]
    sizes = {f"network.T5Config.{name}": getattr(TINY, name) for name in SIZES} | {"network.T5Config.dtype": "float32"}
    flags = [
        f"--gin_search_paths={root},{SHIPPED_FILES}",
        "--gin_file=t5x/examples/t5/t5_1_1/small.gin",
        f"--gin_file={gin_file}",
    ]
    flags += [f"--gin.{name}={value!r}" for name, value in (sizes | bindings).items()]
    environment = os.environ | {"T0X_DATA_DIR": str(SAMPLE)}
    done = subprocess.run(
        [sys.executable, "-m", f"t5x.{program}", *flags], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize(
    ("file", "task"), [("t0_train", "sciq_Direct_Question"), ("flipped_train", "sciq_Direct_Question_flipped")]
)
def test_t5x_trains_and_t0x_reads_the_result(start, tmp_path, file, task):
    lengths = {
        prefix + name: 64 for prefix in ["", "negative_"][: 1 + ("flipped" in file)] for name in ("inputs", "targets")
    }
    bindings = {"MODEL_DIR": str(tmp_path), "INITIAL_CHECKPOINT_PATH": str(start), "MIXTURE_OR_TASK_NAME": task}
    run_t5x("train", f"t5x/{file}.gin", bindings | {"TASK_FEATURE_LENGTHS": lengths, "BATCH_SIZE": 2, "TRAIN_STEPS": 3})
    before, after = (t0x.load_model(path) for path in (start, tmp_path))
    assert after.step == 3
    assert (
        0
        < np.abs(
            after.params["encoder"]["encoder_norm"]["scale"] - before.params["encoder"]["encoder_norm"]["scale"]
        ).max()
        < 0.1
    )


@pytest.mark.parametrize(("suffix", "method"), [("", "rank"), ("_flipped", "flipped")])
def test_t5x_gets_t0xs_scores_and_accuracy(start, tmp_path, suffix, method):
    task = f"super_glue_copa_exercise{suffix}_score_eval"
    bindings = {"CHECKPOINT_PATH": str(start), "EVAL_OUTPUT_DIR": str(tmp_path), "MIXTURE_OR_TASK_NAME": task}
    run_t5x("eval", "t5x/t0_eval.gin", bindings | {"TASK_FEATURE_LENGTHS": {"inputs": 96, "targets": 48}})
    conventions = {"input_eos": False} if method == "rank" else {}  # The SeqIO tasks have the paper's, for any model.
    ours = t0x.evaluate(start, task, data_dir=SAMPLE, method=method, **conventions)
    theirs = [line["score"] for line in read_lines(tmp_path / f"inference_eval/{task}-000000.jsonl")]
    assert theirs == pytest.approx([score for p in ours.predictions for score in p.scores], rel=1e-4)
    assert json.loads((tmp_path / f"inference_eval/{task}-metrics.jsonl").read_text())["accuracy"] == pytest.approx(
        ours.tasks[0].accuracy
    )


@pytest.mark.parametrize("name", stock.NAMES)
def test_a_stand_in_binds_what_t5xs_own_file_does(name):
    def bound(statements):
        found = Bindings(list(statements))
        assert not found.foreign
        in_short = {key: re.sub(r"@t5x[\w.]*\.network", "@network", repr(x.value)) for key, x in found.known.items()}
        return in_short | {key: binding.value for key, binding in found.macros.items()}

    assert bound(read_binding(stock.stand_in(name, SHIPPED_FILES), [SHIPPED_FILES])) == bound(read_file(name, []))


def test_t0x_goes_on_from_t5xs_checkpoint_of_an_optax_optimizer(vocabulary_bytes, run, tmp_path, monkeypatch):
    start, vocabulary = cases.write_start(vocabulary_bytes, tmp_path)
    monkeypatch.setenv("T5X_TEST_VOCABULARY", str(vocabulary))
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    # T5X reads the data from its start at every restart, and so does a new run of t0x's.
    for steps in (103, 106):
        flags = [*cases.flags("adamw", start, vocabulary, theirs), f"--gin.TRAIN_STEPS={steps}"]
        subprocess.run([sys.executable, "-m", "t5x.train", *flags], check=True, capture_output=True)
    flags = cases.flags("adamw", theirs / "checkpoint_103", vocabulary, ours)[1:]
    whole = "--gin.RestoreCheckpointConfig.assignment_map=None"
    assert run("train", f"--gin_file={theirs}/config.gin", *flags, whole)[0] == 0
    assert cases.changes(start, ours) == pytest.approx(cases.changes(start, theirs), rel=2e-3, abs=2e-4)


def test_the_flipped_loss_under_t5x(tiny):
    import seqio
    import tensorflow as tf
    from t5x.examples.t5 import network

    from seqio_tasks.t5x_flipped import FlippedModel

    sizes = {name: getattr(TINY, name) for name in (*SIZES, "vocab_size")}
    module = network.Transformer(network.T5Config(**sizes, mlp_activations=("gelu", "linear")))
    model = FlippedModel(module, *[seqio.PassThroughVocabulary(TINY.vocab_size)] * 2, None, 3.0)
    example = {"inputs": [5, 6, 1], "targets": [8, 9, 1], "negative_inputs": [5, 7, 7, 1], "negative_targets": [4, 1]}
    dataset = model.FEATURE_CONVERTER_CLS(pack=False)(tf.data.Dataset.from_tensors(example), dict.fromkeys(example, 6))
    loss, _ = model.loss_fn(tiny.params, next(dataset.batch(1).as_numpy_iterator()), None)
    wrong = np.exp(slow_t5.log_probabilities(tiny, [5, 7, 7, 1], [4, 1])[[0, 1], [4, 1]])
    assert loss == pytest.approx(
        -slow_t5.log_likelihood(tiny, [5, 6, 1], [8, 9, 1]) / 3 - 3 * np.log(1.01 - wrong).mean(), rel=1e-5
    )
