"""Small models and files for the tests."""

import dataclasses
import json
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy

from t0x import CrossEntropy, Dropout
from t0x.checking.made_up import random_tokens as random_tokens
from t0x.checking.made_up import random_weights
from t0x.models.model import Model
from t0x.models.t5_config import T5Config
from t0x.runtime.mesh import Layout
from t0x.tokens.vocabulary import Vocabulary
from t0x.training.pipeline import batches

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "examples" / "sample"
TINY = T5Config(
    emb_dim=32, num_heads=2, head_dim=16, mlp_dim=48, num_encoder_layers=2, num_decoder_layers=2, vocab_size=512
)


def tiny_model(vocabulary=None, **changes):
    config = dataclasses.replace(TINY, **changes)
    params = random_weights(Model("", config, {}).shapes, config.head_dim)
    return Model("tiny", config, params, vocabulary and Vocabulary(vocabulary))


def split_batch(rows, shape, settings):
    """As the loader does on one device."""
    size, laid_out = batches.microbatch_size(settings, Layout(), 1024), batches.lay_out(rows, 0, shape, settings)
    totals = batches.count([example for row in rows for example in row])
    return batches.split(laid_out, size, batches.row_sizes(laid_out), shape, settings, totals)


def loss_of(params, network, batch, dropout_rate=0.0):
    """The default objective, without its z-loss."""
    dropout = Dropout.for_step(dropout_rate, 1, 0, batch.row_numbers) if dropout_rate else None
    return CrossEntropy(z_loss=0)(network, params, batch, dropout)[0]


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_rows(data_dir, dataset, split, rows):
    path = Path(data_dir, dataset, f"{split}.jsonl")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def huggingface_tensors(model):
    params = jax.tree.map(np.asarray, model.params)
    tensors = {"shared.weight": params["token_embedder"]["embedding"]}
    if "logits_dense" in params["decoder"]:
        tensors["lm_head.weight"] = params["decoder"]["logits_dense"]["kernel"].T
    sublayers = {
        "encoder": [("SelfAttention", "attention", "pre_attention_layer_norm")],
        "decoder": [
            ("SelfAttention", "self_attention", "pre_self_attention_layer_norm"),
            ("EncDecAttention", "encoder_decoder_attention", "pre_cross_attention_layer_norm"),
        ],
    }
    for stack, attentions in sublayers.items():
        tensors[f"{stack}.final_layer_norm.weight"] = params[stack][f"{stack}_norm"]["scale"]
        bias = params[stack]["relpos_bias"]["rel_embedding"].T
        tensors[f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"] = bias
        for block in range(getattr(model.config, f"num_{stack}_layers")):
            layer = params[stack][f"layers_{block}"]
            for index, (theirs, ours, norm) in enumerate(
                [*attentions, ("DenseReluDense", "mlp", "pre_mlp_layer_norm")]
            ):
                prefix = f"{stack}.block.{block}.layer.{index}"
                tensors[f"{prefix}.layer_norm.weight"] = layer[norm]["scale"]
                for name, weight in layer[ours].items():
                    tensors[f"{prefix}.{theirs}.{name if ours == 'mlp' else name[0]}.weight"] = weight["kernel"].T
    return {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}


def write_huggingface(model, folder, tensors=None, **settings):
    """`tensors={}` writes no weights."""
    config = model.config
    folder.mkdir(exist_ok=True)
    own = {
        "model_type": "t5", "d_model": config.emb_dim, "d_kv": config.head_dim, "d_ff": config.mlp_dim,
        "num_heads": config.num_heads, "num_layers": config.num_encoder_layers, "vocab_size": config.vocab_size,
        "feed_forward_proj": "gated-gelu" if config.gated else "relu",
        "tie_word_embeddings": config.logits_via_embedding,
    }  # fmt: skip
    (folder / "config.json").write_text(json.dumps(own | settings))
    if tensors != {}:
        safetensors.numpy.save_file(tensors or huggingface_tensors(model), folder / "model.safetensors")
    if model.vocabulary:
        (folder / "spiece.model").write_bytes(model.vocabulary.model)
    return folder


TINY_RUN = {"data_dir": SAMPLE, "task_feature_lengths": {"inputs": 128, "targets": 32}, "batch_size": 2}
OWN_RUN = TINY_RUN | {"data_dir": None}  # On the user's own rows alone, for which a data folder is refused.
PYTORCH_VALUES = json.loads((ROOT / "tests/pytorch_values/values.json").read_text())


def tiny_folder_of(kind, vocabulary_bytes, folder):
    """The models on which PYTORCH_VALUES were computed."""
    from tests import slow_causal

    folder.mkdir()
    return (
        write_huggingface(tiny_model(vocabulary_bytes), folder)
        if kind == "t5"
        else slow_causal.write_model(kind, folder)
    )
