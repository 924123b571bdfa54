import json
import os
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest

import t0x
from t0x.config.resolving import resolve
from t0x.models.families.t5 import T5
from t0x.models.model import Model
from t0x.ops.compute import Compute
from t0x.runtime.mesh import Layout, make_layout
from t0x.settings import FeatureLengths
from t0x.training.pipeline.batches import empty_microbatch
from t0x.training.pipeline.packing import RowShape
from t0x.training.recipes import make_recipes
from t0x.training.settings import TrainSettings
from t0x.training.step import add_gradient
from t0x.training.strategy import choose_strategy, step_bytes
from tests import on_a_pod, slow_causal
from tests.on_devices import outcome
from tests.support import ROOT, TINY, tiny_model, write_huggingface

T5_TASKS = {"mixture_or_task_name": "sciq,rotten_tomatoes_flipped"}
CASES = {
    "data": ("t5", {"data": 8}, T5_TASKS, 1),
    "fsdp, rematerialized and scanned": (
        "t5",
        {"fsdp": -1},
        T5_TASKS | {"rematerialize": True, "scan_layers": True},
        8,
    ),
    "tensor, fused": ("t5", {"data": 2, "fsdp": 2, "tensor": 2}, T5_TASKS | {"attention": "fused"}, 4),
    "decoder-only": ("llama", {"fsdp": 4, "tensor": 2}, {"mixture_or_task_name": "sciq", "scan_layers": True}, 8),
}


@pytest.fixture(scope="module")
def models(vocabulary_bytes, tmp_path_factory):
    t5 = tiny_model(vocabulary_bytes, num_encoder_layers=2, num_decoder_layers=1)
    return {
        "t5": str(write_huggingface(t5, tmp_path_factory.mktemp("t5"), num_decoder_layers=1)),
        "llama": str(slow_causal.write_model("llama", tmp_path_factory.mktemp("llama"))),
    }


@pytest.fixture(scope="module")
def on_one_device(models, tmp_path_factory):
    tasks = {kind: changes["mixture_or_task_name"] for kind, _, changes, _ in CASES.values()}
    return {
        kind: outcome(models[kind], tmp_path_factory.mktemp("one"), {"data": 1}, mixture_or_task_name=names)
        for kind, names in tasks.items()
    }


@pytest.mark.parametrize("case", CASES)
def test_eight_devices_give_the_results_of_one_with_dropout_on(models, on_one_device, tmp_path, case):
    kind, mesh, changes, parts = CASES[case]
    cases = json.dumps([{"model": models[kind], "directory": str(tmp_path), "mesh": mesh, **changes}])
    simulated = os.environ | {"JAX_NUM_CPU_DEVICES": "8"}
    done = subprocess.run(
        [sys.executable, "-m", "tests.on_devices", cases], cwd=ROOT, env=simulated, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    [eight], one = json.loads(done.stdout), on_one_device[kind]
    assert (eight["rows"], eight["parts"], eight["generated"]) == (list(range(13)), parts, one["generated"])
    np.testing.assert_allclose(eight["losses"], one["losses"], rtol=1e-4)
    np.testing.assert_allclose(eight["scores"], one["scores"], atol=1e-3)


def test_a_hosts_calls_are_the_same_among_256_replicas_as_among_8_and_gather_nothing():
    simulated = os.environ | {"JAX_NUM_CPU_DEVICES": "256"}
    done = subprocess.run(
        [sys.executable, "-m", "tests.on_a_pod"], cwd=ROOT, env=simulated, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    for model, (few, many) in zip(on_a_pod.models(), json.loads(done.stdout), strict=True):
        assert (few["teams"], many["teams"], many["bytes_moved"]) == (2, 64, few["bytes_moved"])
        assert few["gathering"] == many["gathering"] == []
        assert many["copies"] == 1  # A CPU's devices share the weights.
        tokens, scores = on_a_pod.answers(t0x.Scorer(model, batch_tokens=on_a_pod.BATCH_TOKENS))
        assert many["tokens"] == tokens
        np.testing.assert_allclose(many["scores"], scores, atol=1e-4)


@pytest.mark.parametrize(
    ("mesh", "rules", "message"),
    [
        ({"data": 2}, {}, "does not fit 1 device"),
        ({"data": -1, "fsdp": -1}, {}, "does not fit"),
        ({"tensors": 1}, {}, "Did you mean 'tensor'"),
        (None, {"head": "tensor"}, "Did you mean 'heads'"),
        (None, {"heads": "model"}, "Unknown mesh axis 'model'"),
    ],
)
def test_a_bad_mesh_is_refused(mesh, rules, message):
    with pytest.raises(t0x.T0xError, match=message):
        make_layout(mesh, rules)


@pytest.mark.parametrize(
    ("platform", "target", "kernel"), [("tpu", "tpu", "tpu_custom_call"), ("cuda", "gpu", "triton")]
)
def test_the_fused_step_lowers_for_accelerators_with_no_square_of_scores(platform, target, kernel):
    def lowered(attention):
        settings = TrainSettings(model_dir="", batch_size=2)
        recipe, _ = make_recipes(T5(TINY, Compute("bfloat16", Layout(target=target), attention)), settings)
        batch, params = empty_microbatch(2, RowShape(FeatureLengths()), settings, 64), Model("", TINY, {}).shapes
        traced = add_gradient.trace(recipe, params, params, {}, batch, np.uint32(0), np.uint32(0))
        return traced.lower(lowering_platforms=(platform,)).as_text()

    assert kernel in lowered("fused")
    assert "1024x1024x" not in lowered("fused")
    assert "1024x1024x" in lowered("plain")


def test_a_plan_gives_shares_missing_data_and_leaks(run, tiny_folder):
    flags = [f"--gin.INITIAL_CHECKPOINT_PATH='{tiny_folder}'", f"--gin.DATA_DIR='{ROOT}/examples/sample'"]
    status, out, _ = run("plan", "--gin_file=experiments/t0_plus.gin", *flags)
    [line] = [line.split() for line in out.splitlines() if line.startswith("cnn_dailymail")]
    assert (status, line[1:4]) == (0, ["9", f"{100 * 9 * 287_113 / 20_672_671:.2f}", "missing"])
    assert "would not start" in out
    assert "Held-out leak: hellaswag is one of T0's held-out datasets" in out


def test_t0s_step_compiles_for_a_pod_and_microbatches_lower_its_peak():
    whole, parts = (
        t0x.plan("experiments/t0.gin", topology="v4-128", data_dir=ROOT / "examples/sample", microbatch_size=size)
        for size in (1024, 128)
    )
    assert parts.memory.mesh == {"data": 1, "fsdp": 64, "tensor": 1}
    assert parts.memory.weights == pytest.approx(4 * 11_135_332_352 / 64, rel=0.01)
    assert parts.memory.largest_unsplit[1] == 4 * 4096
    assert parts.memory.peak < whole.memory.peak / 2
    assert f"{parts.memory.peak / 2**30:.2f}" in str(parts)


def test_flops_are_those_that_xla_counts():
    model = tiny_model(emb_dim=256, mlp_dim=512, head_dim=128)
    batch = empty_microbatch(1, RowShape(FeatureLengths(inputs=64)), TrainSettings(model_dir="", batch_size=1), 64)
    counted = jax.jit(model.network().apply).lower({"params": model.params}, batch).cost_analysis()["flops"]
    assert model.network().forward_flops(64, 64) == pytest.approx(counted, rel=0.03)


@pytest.mark.parametrize(
    ("size", "gigabytes", "rows", "rematerialize"),
    [("large", 80, 16, False), ("xl", 80, 8, False), ("xl", 141, 16, False), ("xl", 48, 8, True), ("xl", 40, 4, True)],
)
def test_a_gpu_takes_the_largest_microbatch_that_fits(size, gigabytes, rows, rematerialize):
    settings = resolve(
        TrainSettings,
        [f"models/t5_1_1_{size}.gin"],
        overrides={"model_dir": "", "batch_size": 128, "dtype": "bfloat16"},
    )
    layout = Layout(target="gpu", target_bytes=int(0.75 * gigabytes * 2**30))
    compute, found, _ = choose_strategy(model := Model("", settings.architecture, {}, layout=layout), settings)
    assert (found, compute.rematerialize, compute.attention) == (rows, rematerialize, "fused")
    if measured := {("xl", 80): 52.6e9, ("xl", 141): 76.4e9}.get((size, gigabytes)):  # On an H100 and an H200.
        assert step_bytes(model, compute, settings, rows) == pytest.approx(measured, rel=0.05)


def test_a_gpus_plan_counts_the_optimizers_state_and_fits_t0_3bs_adapter_in_24_gb():
    def plan(topology, **changes):
        rows = {"data_dir": ROOT / "examples/sample", "mixture_or_task_name": "sciq"}
        return t0x.plan("experiments/t0_3b.gin", topology=topology, **rows, **changes)

    assert plan("L4", adapter=t0x.LoRA()).fits
    adamw = plan("H100", optimizer=optax.adamw).memory
    assert adamw.optimizer == pytest.approx(2 * 4 * 2.85e9, rel=0.01)
    assert adamw.weights + adamw.gradients + adamw.optimizer < adamw.peak < 60 * 2**30
