import json
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy

import t0x
from t0x.checkpoints.orbax_tree import stored_shapes
from t0x.models.weights import by_path
from t0x.training.step import Trainer
from tests.support import PYTORCH_VALUES, ROOT, TINY_RUN, read_lines, tiny_folder_of, tiny_model, write_huggingface

TEXTS, CHOICES = PYTORCH_VALUES["texts"], PYTORCH_VALUES["choices"]
RUN = TINY_RUN | {
    "mixture_or_task_name": "sciq",
    "eval_period": None,
    "learning_rate": 0.02,
}


def scores(model, **settings):
    return np.concatenate(t0x.score_choices(model, TEXTS, CHOICES, **settings).scores)


def losses(directory):
    return [line["loss"] for line in read_lines(directory / "metrics.jsonl")]


@pytest.mark.parametrize("name", PYTORCH_VALUES["adapters"])
def test_a_peft_adapter_scores_as_under_peft_merged_or_not_and_is_written_back(name, vocabulary_bytes, tmp_path):
    kind, folder = name.split("-")[0], ROOT / "tests/pytorch_values" / name
    base, expected = (
        tiny_folder_of(kind, vocabulary_bytes, tmp_path / "base"),
        np.concatenate(PYTORCH_VALUES["adapters"][name]),
    )
    assert np.abs(expected - np.concatenate(PYTORCH_VALUES["scores"][kind])).max() > 0.1
    model = t0x.load_model(folder, base_model=base)
    np.testing.assert_allclose(scores(model), expected, atol=3e-4)
    batch = t0x.make_batch(model, TEXTS, CHOICES)
    unmerged = jax.jit(t0x.score_batch, static_argnums=0)(model, model.params, batch)
    np.testing.assert_allclose(unmerged[batch.is_choice], expected, atol=3e-4)
    for to in ("peft", "hf"):
        np.testing.assert_allclose(scores(t0x.convert(folder, tmp_path / to, to, base_model=base)), expected, atol=3e-4)
    if name in ("t5-lora", "t5-ia3", "gpt2-ia3"):  # The others are written at another rank.
        theirs, ours = (
            safetensors.numpy.load_file(own / "adapter_model.safetensors") for own in (folder, tmp_path / "peft")
        )
        jax.tree.map(np.testing.assert_array_equal, theirs, ours)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"use_dora": True}, "sets use_dora"),
        ({"bias": "all"}, "sets bias"),
        ({"init_lora_weights": "pissa_niter_4"}, "sets init_lora_weights"),
        ({"peft_type": "PREFIX_TUNING"}, "t0x reads LORA and IA3"),
        ({"base_model_name_or_path": None}, "does not name its base"),
        ({"base_model_name_or_path": "./moved"}, "--base_model names another"),
        ({"base_model_name_or_path": "./wide"}, "does not fit the base"),
        ({"base_model_name_or_path": "./shallow"}, "fits no linear layer"),
    ],
)
def test_a_peft_folder_that_would_score_wrongly_is_refused(change, message, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_huggingface(tiny_model(emb_dim=16), tmp_path / "wide")
    write_huggingface(tiny_model(num_encoder_layers=1, num_decoder_layers=1), tmp_path / "shallow")
    file = shutil.copytree(ROOT / "tests/pytorch_values/t5-lora", tmp_path / "adapter") / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"base_model_name_or_path": str(tiny_folder)} | change))
    with pytest.raises(t0x.T0xError, match=message):
        t0x.load_model("adapter")


@pytest.fixture(scope="module", params=[("t5", t0x.LoRA(rank=2)), ("gpt2", t0x.IA3())], ids=["t5-lora", "gpt2-ia3"])
def tuned(request, vocabulary_bytes, tmp_path_factory):
    (kind, adapter), folder = request.param, tmp_path_factory.mktemp("adapter")
    base = tiny_folder_of(kind, vocabulary_bytes, folder / "base")
    macros = RUN | {"initial_checkpoint_path": base, "adapter": adapter, "train_steps": 6, "checkpoint_period": 3}
    t0x.finetune(model_dir=folder / "run", **macros)
    return base, folder / "run", macros


def test_only_the_adapter_trains_and_is_saved(tuned):
    base, run, _ = tuned
    before, after = by_path(t0x.load_model(base).params), by_path(t0x.load_model(run).params)
    jax.tree.map(np.testing.assert_array_equal, before, {path: after[path] for path in before})
    assert stored_shapes(run / "checkpoints/6/params").keys() == after.keys() - before.keys()
    assert all("/adapter/" in path or path == "count" for path in stored_shapes(run / "checkpoints/6/optimizer"))
    assert np.abs(scores(run) - scores(base)).max() > 0.1


def test_an_adapter_run_resumes_exactly_and_trains_on_from_its_export(tuned, tmp_path):
    _, run, macros = tuned
    shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("6"))
    t0x.finetune(model_dir=tmp_path / "run", **macros)
    assert losses(tmp_path / "run") == losses(run)
    exported = t0x.convert(run, tmp_path / "peft", "peft")
    t0x.finetune(
        model_dir=tmp_path / "on",
        **macros | {"initial_checkpoint_path": exported, "learning_rate": 0, "train_steps": 1},
    )
    np.testing.assert_allclose(scores(tmp_path / "on"), scores(run), atol=2e-4)
    with pytest.raises(t0x.T0xError, match="already has an adapter"):
        t0x.finetune(
            model_dir=tmp_path / "other",
            **macros | {"initial_checkpoint_path": run, "adapter": t0x.LoRA(rank=5), "train_steps": 9},
        )


def test_a_base_is_known_by_its_content(tuned, tmp_path):
    base, run, _ = tuned
    copy = shutil.copytree(base, tmp_path / "copy")
    np.testing.assert_array_equal(scores(run, base_model=copy), scores(run))
    tensors = safetensors.numpy.load_file(copy / "model.safetensors")
    tensors[max(tensors)].flat[3] += 0.5
    safetensors.numpy.save_file(tensors, copy / "model.safetensors")
    for adapter in (run, t0x.convert(run, tmp_path / "peft", "peft")):
        with pytest.raises(t0x.T0xError, match="does not have the weights on which"):
            t0x.load_model(adapter, base_model=copy)


def test_a_fresh_adapter_changes_nothing_and_a_frozen_base_is_held_in_bfloat16(tiny_folder, tmp_path, monkeypatch):
    held, step = [], Trainer.start

    def watched(self, *arguments):
        held.append({path: str(weight.dtype) for path, weight in by_path(self.params).items()})
        return step(self, *arguments)

    monkeypatch.setattr(Trainer, "start", watched)
    macros = RUN | {"initial_checkpoint_path": tiny_folder, "train_steps": 1, "dropout_rate": 0}
    t0x.finetune(model_dir=tmp_path / "whole", **macros)
    t0x.finetune(model_dir=tmp_path / "lora", adapter=t0x.LoRA(), dtype="bfloat16", scan_layers=True, **macros)
    assert losses(tmp_path / "lora") == pytest.approx(losses(tmp_path / "whole"), rel=0.01)
    assert all(dtype == ("bfloat16" if path.endswith("kernel") else "float32") for path, dtype in held[1].items())
    assert t0x.load_model(tmp_path / "lora").adapter == t0x.LoRA()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"adapter": t0x.LoRA(targets="q_proj")}, "'q_proj' in the adapter's targets matches no whole path"),
        ({"adapter": t0x.IA3(), "trainable": ".*"}, "that alone trains"),
        ({"adapter": "lora"}, "must be a t0x.Adapter"),
        ({"adapter": t0x.IA3("encoder/layers_0/mlp/wo"), "scan_layers": True}, "SCAN_LAYERS needs the same"),
        ({"base_model": "base"}, "has no adapter"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(changes, message, tiny_folder, tmp_path):
    with pytest.raises(t0x.T0xError, match=message):
        t0x.finetune(model_dir=tmp_path / "run", initial_checkpoint_path=tiny_folder, train_steps=1, **RUN, **changes)
    assert not (tmp_path / "run").exists()
