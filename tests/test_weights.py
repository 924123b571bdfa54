import collections
import io
import json
import os
import pickle
import struct
import sys
import types
import zipfile

import jax
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from flax import serialization, traverse_util

from t0x import T0xError, load_model
from t0x.checking import slow_t5
from tests.support import huggingface_tensors, tiny_model, write_huggingface


def assert_same(loaded, model):
    assert loaded.config == model.config
    jax.tree.map(np.testing.assert_array_equal, loaded.params, model.params)


def write_torch(tensors, path, monkeypatch, legacy):
    """PyTorch's two file formats, written with stand-ins for its names. Matrices are stored column by column."""
    torch, utils = types.ModuleType("torch"), types.ModuleType("torch._utils")
    torch.FloatStorage = type("FloatStorage", (), {"__module__": "torch"})
    utils._rebuild_tensor_v2 = type("_rebuild_tensor_v2", (), {"__module__": "torch._utils"})

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return (
                ("storage", torch.FloatStorage, value.name, "cpu", value.size)
                if isinstance(value, types.SimpleNamespace)
                else None
            )

        def reducer_override(self, value):
            if not isinstance(value, np.ndarray):
                return NotImplemented
            storage = types.SimpleNamespace(name=str(id(value)), size=value.size)
            return utils._rebuild_tensor_v2, (storage, 0, value.shape, (1, len(value))[: value.ndim], False, {})

    index = io.BytesIO()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torch", torch)
        patch.setitem(sys.modules, "torch._utils", utils)
        Pickler(index, 2).dump(collections.OrderedDict(tensors))
    storages = {str(id(tensor)): tensor.tobytes("F") for tensor in tensors.values()}
    if legacy:
        header = b"".join(pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {}))
        data = b"".join(struct.pack("<q", len(content) // 4) + content for content in storages.values())
        path.write_bytes(header + index.getvalue() + pickle.dumps(list(storages), 2) + data)
    else:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("archive/data.pkl", index.getvalue())
            for key, content in storages.items():
                archive.writestr(f"archive/data/{key}", content)


def test_safetensors(tiny, tiny_folder):
    assert_same(load_model(tiny_folder), tiny)


def test_bfloat16_weights_in_shards(tiny, tmp_path):
    tensors = {name: tensor.astype(ml_dtypes.bfloat16) for name, tensor in huggingface_tensors(tiny).items()}
    shards = {name: f"{name[0]}.safetensors" for name in tensors}
    for shard in set(shards.values()):
        safetensors.numpy.save_file({n: t for n, t in tensors.items() if shards[n] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    loaded = load_model(write_huggingface(tiny, tmp_path, {}))
    rounded = jax.tree.map(lambda weight: weight.astype("bfloat16").astype("float32"), tiny.params)
    jax.tree.map(np.testing.assert_array_equal, loaded.params, rounded)


@pytest.mark.parametrize("legacy", [False, True])
def test_pytorch_files(tiny, tmp_path, monkeypatch, legacy):
    write_torch(huggingface_tensors(tiny), tmp_path / "pytorch_model.bin", monkeypatch, legacy)
    assert_same(load_model(write_huggingface(tiny, tmp_path, {})), tiny)


def test_a_pytorch_file_cannot_run_code(tiny, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(T0xError, match="only plain tensors"):
        load_model(write_huggingface(tiny, tmp_path, {}))
    assert not (tmp_path / "made").exists()


def test_flax_msgpack(tiny, tmp_path):
    tree = {}
    for name, tensor in huggingface_tensors(tiny).items():
        leaf = "weight" if "norm" in name else "embedding" if "shared" in name or "bias" in name else "kernel"
        tree[name.removesuffix("weight") + leaf] = tensor.T if leaf == "kernel" else tensor
    (tmp_path / "flax_model.msgpack").write_bytes(
        serialization.msgpack_serialize(traverse_util.unflatten_dict(tree, "."))
    )
    assert_same(load_model(write_huggingface(tiny, tmp_path, {})), tiny)


def test_an_output_layer_of_its_own_wins_over_a_config_that_says_tied(tiny, tmp_path):
    assert_same(load_model(write_huggingface(tiny, tmp_path, tie_word_embeddings=True)), tiny)


def test_tied_weights_are_scaled_unless_the_config_says_not(tmp_path):
    model = tiny_model(gated=False, activation="relu", logits_via_embedding=True)
    tensors = huggingface_tensors(model)
    assert_same(
        load_model(write_huggingface(model, tmp_path, tensors | {"lm_head.weight": tensors["shared.weight"]})), model
    )
    unscaled = load_model(write_huggingface(model, tmp_path, scale_decoder_outputs=False))
    gaps = [np.ptp(slow_t5.log_probabilities(m, (3,), (4,))) for m in (unscaled, model)]
    assert gaps[0] / gaps[1] == pytest.approx(32**0.5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lm_head.weight": None}, "logits_dense/kernel is missing"),
        ({"encoder.block.1.layer.0.SelfAttention.k.weight": None}, "encoder/layers_1/attention/key/kernel is missing"),
        ({"adapter.weight": np.zeros(3, np.float32)}, "adapter.weight is not part of the network"),
        ({"encoder.final_layer_norm.weight": np.zeros(3, np.float32)}, r"has shape \(3,\), not \(32,\)"),
        ({"encoder.embed_tokens.weight": np.zeros((512, 32), np.float32)}, "different encoder and decoder embeddings"),
    ],
)
def test_every_tensor_is_accounted_for(tiny, tmp_path, change, message):
    tensors = {name: tensor for name, tensor in (huggingface_tensors(tiny) | change).items() if tensor is not None}
    with pytest.raises(T0xError, match=message):
        load_model(write_huggingface(tiny, tmp_path, tensors))


def test_a_file_cut_short_is_named(tiny, tmp_path):
    os.truncate(write_huggingface(tiny, tmp_path) / "model.safetensors", 20_000)
    with pytest.raises(T0xError, match=r"Cannot read .*model\.safetensors"):
        load_model(tmp_path)
