import json

import jax
import numpy as np
import pytest
import safetensors.numpy

import t0x
from t0x.checkpoints import export
from tests import slow_causal
from tests.support import huggingface_tensors, tiny_model, write_huggingface


def assert_same(first, second):
    assert first.config == second.config
    jax.tree.map(np.testing.assert_array_equal, first.params, second.params)


@pytest.mark.parametrize(
    "changes", [{}, {"gated": False, "activation": "relu", "logits_via_embedding": True}], ids=["1.1", "1.0"]
)
def test_t5_goes_through_both_formats_bit_for_bit(run, vocabulary_bytes, tmp_path, changes):
    model = tiny_model(vocabulary_bytes, **changes)
    source = write_huggingface(model, tmp_path / "source")
    assert run("convert", source, tmp_path / "t5x", "--to=t5x")[0] == 0
    assert run("convert", tmp_path / "t5x", tmp_path / "hf", "--to=hf", "--vocabulary", source / "spiece.model")[0] == 0
    assert_same(t0x.load_model(tmp_path / "hf"), model)
    np.testing.assert_equal(safetensors.numpy.load_file(tmp_path / "hf/model.safetensors"), huggingface_tensors(model))
    assert (tmp_path / "hf/spiece.model").read_bytes() == vocabulary_bytes


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_decoders_get_their_tensors_back(tmp_path, kind):
    slow_causal.write_model(kind, tmp_path)
    settings = json.loads((tmp_path / "config.json").read_text())
    scaling = {
        "rope_type": "llama3",
        "factor": 8,
        "original_max_position_embeddings": 64,
        "low_freq_factor": 1,
        "high_freq_factor": 4,
    }
    if kind == "llama":
        (tmp_path / "config.json").write_text(json.dumps(settings | {"rope_scaling": scaling}))
    target = t0x.convert(tmp_path, tmp_path / "out", "hf")
    assert_same(t0x.load_model(target), t0x.load_model(tmp_path))
    written = safetensors.numpy.load_file(target / "model.safetensors")
    np.testing.assert_equal(
        {name.removeprefix("transformer."): tensor for name, tensor in written.items()},
        safetensors.numpy.load_file(tmp_path / "model.safetensors"),
    )
    with pytest.raises(t0x.T0xError, match="decoder-only"):
        t0x.convert(tmp_path, tmp_path / "t5x", "t5x")
    assert not (tmp_path / "t5x").exists()


def test_large_models_are_sharded(tiny, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_SHARD_BYTES", 100_000)
    assert_same(t0x.load_model(t0x.convert(tiny_folder, tmp_path, "hf")), tiny)
    assert len(list(tmp_path.glob("*.safetensors"))) > 2


def test_t5xs_step_and_optimizer_survive(shared, tmp_path):
    source = shared / "reference/t5x/checkpoint_5"
    before, after = (
        t0x.load_model(path, with_optimizer=True) for path in (source, t0x.convert(source, tmp_path, "t5x"))
    )
    assert_same(after, before)
    assert after.step == 5
    jax.tree.map(np.testing.assert_array_equal, after.optimizer_state, before.optimizer_state)


def test_weights_alone_say_so_and_nothing_is_written_over(run, shared, tmp_path):
    command = "convert", shared / "reference/t5x/checkpoint_0", tmp_path, "--to=hf"
    assert "only its weights are written" in run(*command)[2]
    assert "will not write over it" in run(*command)[2]
