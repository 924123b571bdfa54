"""Optimizers, schedules, objectives, loggers and families that are not t0x's own, through gin and Python."""

import dataclasses
import functools
import gzip
import json
import os
import shutil
import subprocess
import sys

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import t0x
from examples.t_few import TFewLoss
from t0x.checking import slow_t5
from t0x.config.resolving import resolve, resolve_with_config
from t0x.models.weights import by_path
from t0x.training.objective import token_losses
from t0x.training.pipeline.examples import Example
from t0x.training.pipeline.packing import RowShape
from t0x.training.settings import TrainSettings
from tests import slow_causal
from tests.support import PYTORCH_VALUES, ROOT, TINY, TINY_RUN, read_lines, split_batch, tiny_folder_of

NEEDED = ["MODEL_DIR = 'x'", "BATCH_SIZE = 1"]
ADAMW = """
OPTIMIZER = @optax.adamw
optax.adamw.weight_decay = 0.1
LEARNING_RATE = @optax.cosine_decay_schedule()
optax.cosine_decay_schedule.init_value = 0.01
optax.cosine_decay_schedule.decay_steps = 5
"""


def losses(directory):
    return [line["loss"] for line in read_lines(directory / "metrics.jsonl")]


@pytest.fixture
def train(tiny_folder, tmp_path):
    def train(name, *gin_files, gin="", **changes):
        macros = TINY_RUN | {"initial_checkpoint_path": tiny_folder, "mixture_or_task_name": "sciq", "train_steps": 4}
        t0x.finetune(
            *gin_files, gin_bindings=gin, model_dir=tmp_path / name, **macros | {"eval_period": None} | changes
        )
        return tmp_path / name

    return train


def test_adamw_with_cosine_decay_and_a_frozen_encoder_gives_pytorchs_losses(run, vocabulary_bytes, tmp_path):
    model = tiny_folder_of("t5", vocabulary_bytes, tmp_path / "model")
    (tmp_path / "rows.jsonl").write_text(
        "".join(json.dumps({"q": q, "a": a}) + "\n" for q, a in PYTORCH_VALUES["rows"])
    )
    macros = {
        "INITIAL_CHECKPOINT_PATH": str(model), "DATA": str(tmp_path / "rows.jsonl"), "TEMPLATES": "{{ q }} ||| {{ a }}",
        "TRAINABLE": "decoder/.*", "BATCH_SIZE": 4, "PACK": False, "TRAIN_STEPS": 5, "DROPOUT_RATE": 0, "Z_LOSS": 0,
        "LOSS_NORMALIZING_FACTOR": "NUM_REAL_TARGET_TOKENS", "MODEL_DIR": str(tmp_path / "run"),
    }  # fmt: skip
    status, _, errors = run("train", "--gin_bindings", ADAMW, *(f"--gin.{k}={v!r}" for k, v in macros.items()))
    assert status == 0, errors
    assert losses(tmp_path / "run") == pytest.approx(PYTORCH_VALUES["adamw_losses"], rel=2e-5)
    before, after = (by_path(t0x.load_model(path).params) for path in (model, tmp_path / "run"))
    assert all(np.array_equal(before[path], after[path]) != path.startswith("decoder/") for path in before)
    assert run("train", "--gin_file", tmp_path / "run/config.gin", f"--gin.MODEL_DIR='{tmp_path}/again'")[0] == 0
    assert losses(tmp_path / "again") == losses(tmp_path / "run")


def test_label_smoothing_is_t5xs(train):
    generator = np.random.default_rng(0)
    logits, labels = generator.normal(0, 2, (2, 3, 7)).astype(np.float32), generator.integers(0, 7, (2, 3))
    found = token_losses(logits, labels, np.zeros(2, bool), z_loss=1e-2, label_smoothing=0.1)
    np.testing.assert_allclose(found, PYTORCH_VALUES["t5x_smoothed"], rtol=1e-5)
    assert TrainSettings(model_dir="", batch_size=1, label_smoothing=0.1).objective_used == t0x.CrossEntropy(1e-4, 0.1)


def schedule_free(learning_rate):
    """Its first state holds the very weights."""
    return optax.contrib.schedule_free_sgd(learning_rate)


@pytest.mark.parametrize(
    "optimizer",
    [
        [
            optax.clip_by_global_norm(1.0),
            optax.scale_by_adam(mu_dtype="bfloat16"),
            optax.trace(0.9),
            optax.scale_by_learning_rate,
        ],
        optax.sgd,
        schedule_free,
    ],
    ids=["a chain with several states", "no state", "schedule-free"],
)
def test_all_of_an_optimizers_state_is_kept_and_resumed(train, tmp_path, optimizer):
    whole = train("whole", optimizer=optimizer, checkpoint_period=2)
    shutil.copytree(whole, tmp_path / "cut", ignore=shutil.ignore_patterns("4"))
    assert losses(train("cut", optimizer=optimizer)) == losses(whole)
    jax.tree.map(np.testing.assert_array_equal, *(t0x.load_model(tmp_path / name).params for name in ("cut", "whole")))


def test_an_adamw_run_resumes_on_other_devices_with_its_state_sharded(train, tmp_path):
    whole = train("whole", gin=ADAMW, checkpoint_period=2, batch_size=4)
    shutil.copytree(whole, tmp_path / "cut", ignore=shutil.ignore_patterns("4"))
    script = """
import sys, t0x
t0x.finetune(sys.argv[1] + "/config.gin", model_dir=sys.argv[1], scan_layers=True)
moment = t0x.load_model(sys.argv[1], with_optimizer=True).optimizer_state["0"]["0"]["nu"]["token_embedder"]["embedding"]
print(moment.size // moment.addressable_shards[0].data.size)
"""
    simulated = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "cut"], env=simulated, capture_output=True, text=True
    )
    assert done.stdout == "4\n", done.stderr[-3000:]
    assert losses(tmp_path / "cut") == pytest.approx(losses(whole), rel=1e-5)
    for change, message in [
        ("optax.adamw.b1 = 0.5", "OPTIMIZER was"),
        ("optax.cosine_decay_schedule.alpha = 0.5", "LEARNING_RATE was"),
    ]:
        with pytest.raises(t0x.T0xError, match=message):
            train("whole", gin=ADAMW + change, batch_size=4)


class Standstill(t0x.Adafactor):
    def update(self, params, state, gradients, learning_rate):
        return params, state


class Kept(t0x.Logger, list):
    def write(self, kind, step, figures):
        self.append((kind, step, figures["loss"]))

    def close(self):
        self.append("closed")


def test_a_subclass_of_the_optimizer_a_logger_and_a_profile_take_effect(train, tiny, tmp_path):
    run = train("run", optimizer=Standstill(), loggers=[logger := Kept()], profile_dir=tmp_path / "profile")
    jax.tree.map(np.testing.assert_array_equal, t0x.load_model(run).params, tiny.params)
    assert logger == [*(("metrics", step, loss) for step, loss in enumerate(losses(run), 1)), "closed"]
    [trace] = (tmp_path / "profile").rglob("perfetto_trace.json.gz")
    assert b"T5EncoderLayer_backward" in gzip.decompress(trace.read_bytes())


@pytest.mark.parametrize("kind", ["t5", "llama"])
def test_t_fews_loss_equals_the_slow_method_however_it_is_batched(kind, vocabulary_bytes, tmp_path):
    model = t0x.load_model(folder := tiny_folder_of(kind, vocabulary_bytes, tmp_path / "model"))
    examples = [
        Example((5, 6, 7), (8, 9, 1), wrong_choices=((8, 1), (10, 11, 12, 1))),
        Example((13,), (14, 1), wrong_choices=((15, 1),)),
        Example((16, 17), (1,), wrong_choices=((18, 1), (18, 19, 1))),
    ]

    def of_tokens(inputs, choice):
        slow = functools.partial(
            *((slow_t5.log_likelihood, model) if kind == "t5" else (slow_causal.log_likelihood, folder))
        )
        return np.diff([0, *(slow(inputs, choice[: end + 1]) for end in range(len(choice)))])

    scored = [[of_tokens(e.inputs, choice) for choice in (e.targets, *e.wrong_choices)] for e in examples]
    expected = (
        -np.concatenate([own[0] for own in scored]).mean()
        - np.log(1.01 - np.exp(np.concatenate([wrong for own in scored for wrong in own[1:]]))).mean()
        + np.mean([np.logaddexp.reduce([x.mean() for x in own]) - own[0].mean() for own in scored])
    )
    settings = TrainSettings(
        model_dir="",
        batch_size=2,
        microbatch_size=1,
        objective=TFewLoss,
        task_feature_lengths={"inputs": 16, "targets": 16},
    )
    batches = split_batch([examples[:2], examples[2:]], RowShape(settings.task_feature_lengths, kind != "t5"), settings)
    loss = jax.jit(lambda batch: TFewLoss()(model.network(), model.params, batch, None))
    assert sum(map(loss, batches)) == pytest.approx(expected, rel=1e-5)
    assert kind != "t5" or sum(np.count_nonzero(batch.inputs.segments) for batch in batches) == 6  # Each input once.


def test_the_t_few_example_learns_its_few_rows(train, monkeypatch):
    monkeypatch.chdir(ROOT)
    changes = {
        "mixture_or_task_name": "rotten_tomatoes_Reviewer_Enjoyment_Yes_No",
        "train_sample": 2,
        "train_steps": 12,
    }
    run = train("run", "examples/t_few.gin", gin="WARMUP_STEPS = 1", dropout_rate=0, **changes)
    assert losses(run) == sorted(losses(run), reverse=True)  # Each batch is the same two rows.
    assert losses(run)[-1] < losses(run)[0] - 0.1
    with pytest.raises(t0x.T0xError, match="would learn as if they were right"):
        train("flipped", objective=t0x.Objective(), mixture_or_task_name="sciq_flipped")


def test_the_changed_layer_starts_as_its_checkpoint_trains_and_loads_again(train, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    run = train("run", "examples/gated_layer.gin", dropout_rate=0, microbatch_size=None)
    assert losses(run)[0] == pytest.approx(losses(train("plain", dropout_rate=0, train_steps=1))[0], rel=1e-5)
    model = t0x.load_model(run)
    batch = t0x.make_batch(model, "It leaks.", ["bad"])
    _, kept = jax.jit(functools.partial(model.network().apply, mutable="intermediates"))(
        {"params": model.params}, batch
    )
    assert 0 < np.abs(kept["intermediates"]["encoder"]["layers_1"]["mlp"]["gate_values"][0] - 1).max() < 0.5
    scores = t0x.score_choices(model, "It leaks.", ["bad"]).scores
    np.testing.assert_allclose(
        scores, jax.jit(t0x.score_batch, static_argnums=0)(model, model.params, batch), rtol=1e-5
    )
    assert scores != t0x.score_choices(tiny, "It leaks.", ["bad"]).scores
    with pytest.raises(t0x.T0xError, match="no other tool has that network"):
        t0x.convert(run, tmp_path / "hf", "hf")
    monkeypatch.delitem(sys.modules, "examples.gated_layer")
    with pytest.raises(t0x.T0xError, match=r"--gin_bindings='import examples\.gated_layer'"):
        t0x.load_model(run)
    assert "examples.gated_layer" not in sys.modules


class Alpaca(t0x.Llama):
    model_types = ("alpaca",)

    @classmethod
    def write_config(cls, config):
        return super().write_config(config) | {"model_type": "alpaca"}


def test_a_family_of_ones_own_loads_and_exports(tmp_path):
    folder = slow_causal.write_model("llama", tmp_path)
    expected, file = t0x.score_choices(folder, "It leaks.", ["bad"]).scores, folder / "config.json"
    file.write_text(file.read_text().replace("llama", "alpaca"))
    with pytest.raises(t0x.T0xError, match=r"alpaca model.*FAMILY can name"):
        t0x.load_model(folder)
    exported = t0x.convert(folder, tmp_path / "out", "hf", family=Alpaca)
    assert t0x.score_choices(exported, "It leaks.", ["bad"], family=Alpaca).scores == expected


@pytest.mark.parametrize(
    ("gin", "message"),
    [
        ("optax.adamw.b1 = 0.5", "optax.adamw.b1 would change nothing"),
        ("t0x.T5Config.max_distance = 64", "T5Config.max_distance would change nothing"),
        ("OPTIMIZER = @optax.adamw\nt0x.Adafactor.decay_rate = 0.5", "decay_rate would change nothing"),
        ("OPTIMIZER = @optax.adamw\nfast/optax.adamw.b1 = 0.5", "fast/optax.adamw.b1 would change nothing"),
        ("OPTIMIZER = @optax.adamww", "Did you mean 'adamw'"),
        ("OPTIMIZER = @optax.adamw\noptax.adamw.decay = 1", "Cannot bind optax.adamw.decay"),
        ("OPTIMIZER = @optax.adamw\noptax.adamw.learning_rate = 1", "Set LEARNING_RATE"),
        ("OPTIMIZER = @optax.adamw()\noptax.adamw.learning_rate = 1", "already made"),
        ("OPTIMIZER = @optax.clip", "OPTIMIZER cannot be made"),
        ("OPTIMIZER = 'adamw'", "OPTIMIZER cannot be made"),
        ("LEARNING_RATE = @optax.linear_schedule", r"needs its \(\)"),
        ("LEARNING_RATE = -1", "LEARNING_RATE cannot hold -1"),
        ("OBJECTIVE = @no_such_module.Loss()", "cannot import no_such_module"),
        ("OBJECTIVE = @t0x.Objective()\nLABEL_SMOOTHING = 0.1", "LABEL_SMOOTHING is for the default objective"),
        ("LOGGERS = @t0x.Logger", "must be a t0x.Logger"),
        ("ADAPTER = @t0x.LoRA()\nt0x.LoRA.rank = 0", "whole rank"),
        ("TRAIN_STEPS = %TRAIN_STEPS", "refers to itself"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(gin, message):
    with pytest.raises(t0x.T0xError, match=message):
        resolve(TrainSettings, [], [*NEEDED, gin])


def test_a_later_choice_overrules_an_included_files_bindings():
    settings, config = resolve_with_config(
        TrainSettings, ["runs/flipped.gin"], [*NEEDED, "OPTIMIZER = @optax.lion"], [], {}
    )
    assert (settings.optimizer, "Adafactor" in config) == (optax.lion, False)
    aliased = "from optax import contrib as extra\nOPTIMIZER = @slow/extra.muon\nslow/extra.muon.beta = 0.5"
    assert resolve(TrainSettings, [], [*NEEDED, aliased]).optimizer.keywords == {"beta": 0.5}


def test_objects_from_python_are_written_as_gin_or_refused_when_read_again():
    given = {"optimizer": [functools.partial(optax.clip, max_delta=2), optax.lion], "adapter": t0x.LoRA(rank=3)}
    settings, config = resolve_with_config(TrainSettings, [], NEEDED, [], given | {"objective": TFewLoss()})
    assert resolve(TrainSettings, [], [config]).model_dump() == settings.model_dump()
    _, config = resolve_with_config(TrainSettings, [], NEEDED, [], {"learning_rate": lambda count: 0.1})
    with pytest.raises(t0x.T0xError, match=r"LEARNING_RATE cannot hold .*given in Python"):
        resolve(TrainSettings, [], [config])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": dataclasses.replace(TINY, max_distance=64)}, "ARCHITECTURE has max_distance = 64"),
        ({"trainable": "decoder"}, "'decoder' in TRAINABLE matches no whole path"),
        ({"trainable": "("}, "not a regular expression"),
    ],
)
def test_what_does_not_fit_the_checkpoint_is_refused_before_anything_is_written(train, tmp_path, changes, message):
    with pytest.raises(t0x.T0xError, match=message):
        train("run", **changes)
    assert not (tmp_path / "run").exists()


class Penalized(t0x.CrossEntropy):
    def __init__(self, beta):
        super().__init__()
        self.beta = beta

    def loss(self, logits, batch):
        total, figures = super().loss(logits, batch)
        return total + self.beta * batch.weights.sum(), figures


def test_a_term_added_to_the_default_loss_is_logged_and_cannot_change_on_resuming(train):
    [line] = read_lines(train("run", objective=Penalized(0.5), train_steps=1) / "metrics.jsonl")
    assert line["objective"] == pytest.approx((line["loss"] + 0.5) * line["target_tokens"], rel=1e-5)
    with pytest.raises(t0x.T0xError, match=r"OBJECTIVE was .*0\.5.* and is now .*0\.2"):
        train("run", objective=Penalized(0.2), train_steps=2)


def test_a_shipped_architecture_gives_way_to_another_checkpoint_and_a_users_does_not():
    def architecture(*bindings):
        return resolve(TrainSettings, ["experiments/t0_3b.gin"], [*NEEDED[:1], *bindings]).architecture

    other = "INITIAL_CHECKPOINT_PATH = 'google/flan-t5-small'"
    assert (architecture().emb_dim, architecture(other)) == (2048, None)
    assert architecture("t0x.T5Config.max_distance = 64", other).max_distance == 64


@pytest.mark.parametrize("kind", [list, pd.DataFrame])
def test_an_edit_to_any_row_in_memory_is_noticed(train, tiny_folder, tmp_path, kind):
    def own(answer):
        rows = [{"q": f"Item {number}", "a": answer if number == 1 else "good"} for number in range(1000)]
        return {"data": kind(rows), "templates": "{{ q }} ||| {{ a }}", "data_dir": None}

    t0x.evaluate(tiny_folder, limit=2, output_dir=tmp_path / "results", **own("good"))
    with pytest.raises(t0x.T0xError, match="overwrite"):
        t0x.evaluate(tiny_folder, limit=2, output_dir=tmp_path / "results", **own("bad"))
    train("run", mixture_or_task_name=None, train_steps=1, **own("good"))
    with pytest.raises(t0x.T0xError, match=r"contents of .* differ"):
        train("run", mixture_or_task_name=None, train_steps=2, **own("bad"))


def test_importing_t0x_changes_nothing_in_the_process():
    script = """
import ctypes, logging, os, warnings
ctypes.CDLL = None
state = lambda: (dict(os.environ), list(warnings.filters), list(logging.root.handlers))
before = state()
import t0x
assert state() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
