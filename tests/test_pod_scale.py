"""What must not grow with a pod, or wait on it. Nothing here needs more than one device."""

import dataclasses
import math
import shutil
import threading
import tracemalloc
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np
import pytest
import safetensors.numpy

import t0x
from t0x.checkpoints import huggingface
from t0x.checkpoints.hub_files import ModelFiles
from t0x.config.resolving import resolve
from t0x.models.model import Model
from t0x.ops.compute import Compute
from t0x.runtime import hosts, teams
from t0x.runtime.hardware import find_topology
from t0x.runtime.mesh import Layout, planned_layout
from t0x.scoring.strategy import team_mesh
from t0x.training import loop, preemption
from t0x.training.logs import RunLog
from t0x.training.settings import TrainSettings
from t0x.training.step import StepFigures, Trainer
from t0x.training.step_queue import StepQueue
from tests.support import SAMPLE, TINY_RUN


@pytest.fixture(scope="module")
def xxl():
    overrides = {"model_dir": "", "batch_size": 1}
    return Model("", resolve(TrainSettings, ["models/t5_1_1_xxl.gin"], overrides=overrides).architecture, {})


def team_for(model, topology, **mesh):
    chip, devices = find_topology(topology)
    compute = Compute("bfloat16", planned_layout({"fsdp": -1} | mesh, {}, chip, devices))
    return tuple(team_mesh(model, compute, 8192, min(chip.per_host, devices), chip.usable_bytes).values())


@pytest.mark.parametrize(
    ("topologies", "mesh", "team"),
    [
        (["v4-64", "v4-128", "v4-512", "v4-4096"], {}, (2, 2, 1)),
        (["v5e-64", "v5e-128"], {}, (1, 8, 1)),  # Two hosts, since 21 GiB of weights must fit beside training.
        (["16xH100", "256xH100"], {}, (8, 1, 1)),
        (["64xH100", "256xH100"], {"tensor": 16}, (1, 1, 16)),
        (["8xL4"], {}, (1, 8, 1)),
    ],
)
def test_the_devices_in_one_call_depend_on_the_model_and_not_on_the_pod(xxl, topologies, mesh, team):
    """A call's arrays have a row for each replica of its team, so its bytes follow the team's size."""
    assert {team_for(xxl, topology, **mesh) for topology in topologies} == {team}


@pytest.mark.parametrize("size", [4, 8])
def test_teams_of_whole_hosts_take_each_of_256_devices_once(monkeypatch, size):
    chips = [SimpleNamespace(id=n, process_index=n * 5 % 64) for n in range(256)]
    pod = Layout(SimpleNamespace(devices=np.array(chips), shape={"data": 1, "fsdp": 256, "tensor": 1}))
    monkeypatch.setattr(teams, "Mesh", lambda devices, _: sorted(chip.id for chip in devices.flat))
    found = {}
    for host in range(64):
        monkeypatch.setattr(jax, "process_index", lambda host=host: host)
        team = teams.form_team(pod, {"data": 1, "fsdp": size, "tensor": 1})
        assert (host in team.hosts, len(team.hosts), team.count) == (True, size // 4, 256 // size)
        assert found.setdefault(team.number, team.layout.mesh) == team.layout.mesh
    assert sorted(number for own in found.values() for number in own) == list(range(256))


def test_hosts_are_asked_about_a_stop_every_few_seconds_and_before_a_save(monkeypatch):
    step, told, asked = 0, threading.Event(), []
    monkeypatch.setattr(preemption, "time", SimpleNamespace(monotonic=lambda: step / 4))
    monkeypatch.setattr(hosts, "are_several", lambda: True)
    monkeypatch.setattr(hosts, "gather", lambda own: asked.append(step) or [own, [step > 12, 0.5]])
    poll = preemption.StopPoll(told)
    for step in range(1, 99):
        if poll.should_stop(is_urgent=step == 7):
            break
    assert (asked, step) == ([1, 5, 7, 11, 15], 15)


def test_a_plan_of_an_evaluation_counts_the_tokens_that_are_scored(tiny, tiny_folder, run):
    rows = {"tasks": "super_glue/copa", "data_dir": SAMPLE}
    plan, scored = t0x.plan(model=tiny_folder, topology="v4-32", **rows), t0x.evaluate(tiny, **rows).predictions
    flops = sum(tiny.network().forward_flops(len(tiny.vocabulary.encode(p.input)), sum(p.tokens)) for p in scored)
    assert plan.work.scoring_flops == pytest.approx(flops)
    assert (plan.memory.team, plan.memory.teams, plan.fits) == ({"data": 4, "fsdp": 1, "tensor": 1}, 4, True)
    flags = f"--gin.CHECKPOINT_PATH='{tiny_folder}'", "--tasks=super_glue/copa", "--data_dir", SAMPLE
    assert run("plan", *flags, "--topology=v4-32")[:2] == (0, f"{plan}\n")


def test_a_run_does_not_fit_if_its_evaluation_does_not():
    rows = {"data_dir": SAMPLE, "mixture_or_task_name": "sciq", "final_eval_tasks": "super_glue/copa"}
    plan = t0x.plan("experiments/t0_3b.gin", topology="16xH100", **rows)
    assert (plan.fits, plan.evaluation_memory.teams) == (True, 2)
    assert plan.evaluation_memory.weights == pytest.approx(2 * 2.85e9, rel=0.05)
    assert "the final evaluation has" in str(plan)
    assert not dataclasses.replace(plan, evaluation_memory=plan.evaluation_memory._replace(activations=2**36)).fits


def test_a_slice_of_a_hugging_face_tensor_is_read_without_the_rest(tmp_path):
    whole = np.arange(2**20, dtype=np.float32).reshape(1024, -1)
    safetensors.numpy.save_file({"a": np.ones(3, np.float16), "b": whole}, tmp_path / "model.safetensors")
    tracemalloc.start()
    part = dict(ModelFiles(str(tmp_path)).tensors())["b"].T[16:32].copy()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(part, whole.T[16:32])
    assert peak < whole.nbytes / 8


def test_loaded_weights_outlive_their_file(tiny, tiny_folder, tmp_path):
    file = shutil.copytree(tiny_folder, tmp_path / "model") / "model.safetensors"
    model = t0x.load_model(file.parent)
    with file.open("r+b") as opened:
        opened.write(bytes(file.stat().st_size))
    jax.tree.map(np.testing.assert_array_equal, model.params, tiny.params)


def test_a_job_reads_a_models_config_and_vocabulary_once(tiny_folder):
    with mock.patch.object(huggingface, "with_conventions", wraps=huggingface.with_conventions) as read:
        for jobs in (1, 2):
            t0x.evaluate(tiny_folder, "super_glue/copa", data_dir=SAMPLE, limit=1)
            assert read.call_count == jobs


@pytest.fixture
def events(tiny_folder, tmp_path, monkeypatch):
    """Trains as if on an accelerator, with steps that only give these losses, and returns what the host did."""
    done = []

    def train(losses):
        def start(self, microbatches, number, rate):
            done.append(f"start {number}")
            return lambda: StepFigures({"loss": losses[number - 1]}, 1.0, True)

        monkeypatch.setattr(Trainer, "start", start)
        run = {"train_steps": len(losses), "checkpoint_steps": [6], "eval_period": None, "mixture_or_task_name": "sciq"}
        t0x.finetune(initial_checkpoint_path=tiny_folder, model_dir=tmp_path, **TINY_RUN, **run)

    monkeypatch.setattr(Trainer, "compile", lambda *_: None)
    monkeypatch.setattr(RunLog, "write", lambda _, kind, step, figures: done.append(f"read {step}"))
    monkeypatch.setattr(loop.Checkpoints, "save", lambda _, step, *state: done.append(f"save {step}"))
    monkeypatch.setattr(loop, "StepQueue", lambda *given: StepQueue(*given[:-1], Layout(target="tpu")))
    return train, done


def test_a_step_is_queued_before_the_last_is_read_except_to_save(events):
    train, done = events
    train([1.0] * 8)
    assert ", ".join(done) == (
        "start 1, read 1, start 2, start 3, read 2, start 4, read 3, start 5, read 4, start 6, read 5, read 6, save 6, "
        "start 7, start 8, read 7, read 8, save 8"
    )


def test_a_step_that_diverged_is_not_saved_though_the_next_was_queued(events):
    train, done = events
    with pytest.raises(t0x.T0xError, match="loss at step 5 is non-finite"):
        train([1.0, 1.0, 1.0, 1.0, math.nan, 1.0])
    assert done[-2:] == ["read 4", "start 6"]
