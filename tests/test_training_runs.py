import json
import shutil
import signal

import jax
import numpy as np
import pytest
from etils import epath

import t0x
from t0x.config.resolving import resolve, resolve_with_config
from t0x.evaluation.selection import with_default_method
from t0x.models.families.t5 import T5
from t0x.models.weights import count_weights, weight_shapes
from t0x.training import run_dir
from t0x.training.optimizer import Adafactor
from t0x.training.settings import TrainSettings
from t0x.training.step import Trainer
from t0x.training.validation import evaluations
from tests.support import SAMPLE, TINY, TINY_RUN, read_lines, write_rows


@pytest.fixture(scope="module")
def train(tiny_folder):
    def train(model_dir, **changes):
        macros = {
            "initial_checkpoint_path": tiny_folder, "data_dir": SAMPLE, "mixture_or_task_name": "rotten_tomatoes,sciq",
            "task_feature_lengths": {"inputs": 128, "targets": 32}, "batch_size": 2, "train_steps": 12,
            "learning_rate": 0.02, "eval_period": None,
        }  # fmt: skip
        return t0x.finetune("experiments/t0_small.gin", model_dir=model_dir, **macros | changes)

    return train


@pytest.fixture(scope="module")
def finished(train, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    return directory, train(directory, eval_period=6, eval_tasks="sciq", eval_sample=8, checkpoint_period=6)


def losses(directory):
    return [(line["step"], line["loss"]) for line in read_lines(directory / "metrics.jsonl")]


def test_training_lowers_the_validation_loss(finished):
    directory, summary = finished
    assert [line["step"] for line in summary.validation] == [0, 6, 12]
    assert summary.validation[-1]["loss"] < summary.validation[0]["loss"] - 0.5
    assert [step for step, _ in losses(directory)] == list(range(1, 13))
    assert str(summary).split()[:4] == ["step", "0", "step", str(summary.step)]
    assert b"train/loss" in next(directory.glob("events.out.tfevents.*")).read_bytes()


def test_eval_reads_the_run_and_repeats_its_last_evaluation(finished):
    directory, _ = finished
    results = t0x.evaluate(directory, "sciq", data_dir=SAMPLE, task_feature_lengths={"inputs": 128, "targets": 32})
    assert [list(p.scores) for p in results.predictions] == [
        p["scores"] for p in read_lines(directory / "eval/12/predictions.jsonl")
    ]
    assert (results.settings["step"], t0x.load_model(directory / "checkpoints/6").step) == (12, 6)


def test_a_run_that_lost_its_last_steps_repeats_them_exactly(train, finished, tmp_path):
    shutil.copytree(finished[0], tmp_path / "run")
    shutil.rmtree(tmp_path / "run/checkpoints/12")
    with (tmp_path / "run/metrics.jsonl").open("a") as file:
        file.write('{"step": 13, "lo')
    train(tmp_path / "run")
    assert losses(tmp_path / "run") == losses(finished[0])
    jax.tree.map(
        np.testing.assert_array_equal, *(t0x.load_model(path).params for path in (tmp_path / "run", finished[0]))
    )


def test_the_operative_config_repeats_the_run(run, finished, tmp_path):
    flags = [f"--gin.MODEL_DIR='{tmp_path}'", "--gin.TRAIN_STEPS=3", "--gin.EVAL_PERIOD=0"]
    assert run("train", "--gin_file", finished[0] / "config.gin", *flags)[0] == 0
    assert losses(tmp_path) == losses(finished[0])[:3]


def test_another_run_is_never_overwritten(train, finished, tmp_path):
    before = losses(finished[0])
    with pytest.raises(t0x.T0xError, match="RANDOM_SEED was 0 and is now 1"):
        train(finished[0], random_seed=1)
    shutil.copytree(SAMPLE, tmp_path / "data")
    edited = tmp_path / "data/sciq/train.jsonl"
    edited.write_text(edited.read_text().replace("helium", "oxygen"))
    with pytest.raises(t0x.T0xError, match="the rows of sciq train differ"):
        train(finished[0], data_dir=tmp_path / "data")
    assert losses(finished[0]) == before
    (tmp_path / "config.gin").write_text("someone's")
    with pytest.raises(t0x.T0xError, match="no t0x run"):
        train(tmp_path)


def test_a_non_finite_loss_stops_the_run_before_it_saves(train, tmp_path):
    with pytest.raises(t0x.T0xError, match="non-finite"):
        train(tmp_path, learning_rate=1e38, train_steps=3)
    assert list((tmp_path / "checkpoints").iterdir()) == []


def test_training_on_a_held_out_dataset_is_flagged(train, tmp_path):
    shutil.copytree(SAMPLE, tmp_path / "data")
    write_rows(tmp_path / "data", "super_glue/copa", "train", read_lines(SAMPLE / "super_glue/copa/validation.jsonl"))
    macros = {
        "data_dir": tmp_path / "data",
        "eval_tasks": "super_glue/copa,super_glue/rte",
        "eval_period": 5,
        "eval_sample": 2,
    }
    summary = train(tmp_path / "run", mixture_or_task_name="t0++_train", skip_missing=True, train_steps=1, **macros)
    results = json.loads((tmp_path / "run/eval/1/results.json").read_text())
    assert [(d["dataset"], d["trained_on"]) for d in results["datasets"]] == [
        ("super_glue/copa", True),
        ("super_glue/rte", False),
    ]
    assert "super_glue/copa is a held-out dataset, but was in the training mixture" in results["warnings"][0]
    assert "HELD OUT" in str(summary)
    train(tmp_path / "next", initial_checkpoint_path=tmp_path / "run", train_steps=2)
    assert "super_glue/copa" in t0x.load_model(tmp_path / "next").trained_on


def test_random_weights_from_an_architecture(train, tiny, tiny_folder, tmp_path):
    train(tmp_path, initial_checkpoint_path=None, architecture=tiny.config, vocabulary=tiny_folder / "spiece.model")
    first, last = losses(tmp_path)[0][1], losses(tmp_path)[-1][1]
    assert last < first == pytest.approx(np.log(512), abs=1.5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mixture_or_task_name": "t0_train"}, "Missing data"),
        ({"batch_size": 0}, "BATCH_SIZE cannot hold 0"),
        ({"batchsize": 2}, "Did you mean 'batch_size'"),
        ({"train_steps": None}, "Set TRAIN_STEPS"),
        ({"eval_tasks": "anli", "eval_period": 1}, "anli dev_r1"),
    ],
)
def test_mistakes_stop_a_run_before_it_writes(train, tmp_path, changes, message):
    with pytest.raises(t0x.T0xError, match=message):
        train(tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()


def test_t0_has_the_papers_settings():
    settings = resolve(TrainSettings, ["experiments/t0.gin"], ["MODEL_DIR = 'x'"])
    assert settings.batch_size * settings.task_feature_lengths.inputs == 2**20
    assert (settings.train_steps_relative, settings.learning_rate, settings.dropout_rate) == (12_200, 1e-3, 0.1)


@pytest.mark.parametrize(
    ("size", "parameters"),
    [
        ("small", 76_961_152),
        ("base", 247_577_856),
        ("large", 783_150_080),
        ("xl", 2_849_757_184),
        ("xxl", 11_135_332_352),
    ],
)
def test_sizes_have_their_published_parameter_counts(size, parameters):
    config = resolve(TrainSettings, [f"models/t5_1_1_{size}.gin", "runs/t0.gin"], ["MODEL_DIR = 'x'"]).architecture
    assert count_weights(weight_shapes(T5(config))) == parameters


def test_no_gin_setting_is_lost():
    needed = ["MODEL_DIR = 'x'", "MIXTURE_OR_TASK_NAME = 'x'", "BATCH_SIZE = 1"]
    assert resolve(TrainSettings, [], [*needed, "t0x.Adafactor.decay_rate = 0.5"]).optimizer.decay_rate == 0.5
    overrides = {"optimizer": Adafactor(decay_rate=0.25), "architecture": TINY}
    given, config = resolve_with_config(TrainSettings, [], needed, [], overrides)
    assert resolve(TrainSettings, [], [config]).model_dump() == given.model_dump()
    for binding, message in [
        ("train/BATCH_SIZE = 7", "Unknown macro"),
        ("t0x.Adafactor.decay_rate = 'a'", "decay_rate"),
    ]:
        with pytest.raises(t0x.T0xError, match=message):
            resolve(TrainSettings, [], [*needed, binding])


def test_folders_named_like_the_shipped_ones_hide_nothing(tmp_path, monkeypatch):
    for name in ("runs", "experiments", "models"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert resolve(TrainSettings, ["experiments/t0.gin"], ["MODEL_DIR = 'x'"]).batch_size == 1024


def test_orbax_is_given_a_bucket_as_it_was_named(monkeypatch):
    given = []
    monkeypatch.setattr(run_dir.ocp, "CheckpointManager", lambda directory, **_: given.append(str(directory)))
    run_dir.Checkpoints(epath.Path("gs://bucket/run"), None, [])
    assert given == ["gs://bucket/run/checkpoints"]


def test_an_evaluation_in_a_run_leaves_lambada_its_own_method():
    periodic, _ = evaluations(TrainSettings(model_dir="", batch_size=1, eval_tasks="lambada"))
    assert with_default_method(periodic, ["lambada"], {}).method.name == "generate"


def test_ctrl_c_saves_the_step_and_an_evaluation_asks_as_the_model_was_trained(tiny_folder, tmp_path, monkeypatch):
    step = Trainer.start

    def interrupted(self, microbatches, number, rate):
        if number == 2:
            signal.raise_signal(signal.SIGINT)
        return step(self, microbatches, number, rate)

    monkeypatch.setattr(Trainer, "start", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    macros = {"mixture_or_task_name": "sciq", "train_steps": 9, "eval_period": None, "input_eos": True}
    with pytest.raises(KeyboardInterrupt):
        t0x.finetune(initial_checkpoint_path=tiny_folder, model_dir=tmp_path, **TINY_RUN, **macros)
    signal.signal(signal.SIGINT, before)
    results = t0x.evaluate(tmp_path, "super_glue/copa", data_dir=SAMPLE, limit=1)
    assert results.settings["step"] == 2
    assert results.settings["input_eos"] is True
