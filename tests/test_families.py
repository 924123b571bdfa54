"""Each family against what transformers computed with the same tiny model. See `tests/family_values`."""

import dataclasses
import functools
import json

import jax
import numpy as np
import pytest
import safetensors.numpy
from etils import epath

import t0x
from t0x.checkpoints.model_dir import load_t0x, write_description
from t0x.models.weights import by_path, stacked, unstacked
from t0x.training.pipeline.examples import Example
from t0x.training.pipeline.packing import RowShape
from t0x.training.settings import TrainSettings
from tests import family_values as values
from tests.support import loss_of, split_batch
from tests.test_training_step import assert_close

REQUESTS = [(context, values.CHOICES) for context in values.CONTEXTS]
LLAMA_3_ROPE = {
    "rope_type": "llama3", "factor": 8, "original_max_position_embeddings": 64, "low_freq_factor": 1,
    "high_freq_factor": 4,
}  # fmt: skip


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    return functools.cache(lambda kind: t0x.load_model(values.write_model(kind, tmp_path_factory.mktemp(kind))))


def scores_of(model, **options):
    return [score.log_likelihood for row in t0x.Scorer(model, **options).score(REQUESTS) for score in row]


@pytest.mark.parametrize("kind", values.CONFIGS)
def test_scores_are_those_of_transformers(load, kind):
    """In pieces shorter than the tree, so that a window reaches back into the cache and across other branches."""
    assert scores_of(load(kind), batch_tokens=28) == pytest.approx(values.expected(kind)["scores"], abs=2e-4)


def generated(model, decoding):
    requests = [(context, values.NEW_TOKENS) for context in values.CONTEXTS]
    return [list(best.tokens) for (best,) in t0x.Scorer(model).decode(requests, lambda _: False, decoding)]


@pytest.mark.parametrize("kind", [kind for kind in values.FAMILIES if kind != "mt5"])
def test_greedy_texts_are_those_of_transformers(load, kind):
    assert generated(load(kind), t0x.Greedy()) == values.expected(kind)["greedy"]


@pytest.mark.parametrize("kind", ["mistral", "t5gemma"])
def test_beams_that_share_a_cache_keep_their_windows(load, kind):
    assert generated(load(kind), t0x.BeamSearch(values.BEAMS)) == values.expected(kind)["beams"]


@pytest.mark.parametrize(("kind", "decoding"), [("gemma2", t0x.Greedy()), ("t5gemma", t0x.BeamSearch(2))])
def test_rows_that_share_prefixes_and_take_over_slots_keep_their_windows_and_caps(load, kind, decoding):
    """More rows than two pools hold, which end at different steps. Scoring is the slow method, and has no slots."""
    generator, scorer = np.random.default_rng(0), t0x.Scorer(load(kind), batch_tokens=64)
    contexts = [(*values.CONTEXTS[0][: generator.integers(9, 18)], number) for number in range(3, 39)]
    requests = [(context, generator.integers(3, 10).item()) for context in contexts]
    best = [own[0] for own in scorer.decode(requests, lambda _: False, decoding)]
    scores = [own[0] for own in scorer.score([(x, [tuple(one.tokens)]) for x, one in zip(contexts, best, strict=True)])]
    if decoding.branches == 1:
        assert all(score.is_greedy for score in scores)
    else:
        assert [one.score for one in best] == pytest.approx([x.log_likelihood / x.tokens for x in scores], abs=1e-4)


def test_attention_by_blocks_keeps_windows_and_shared_heads(load):
    model, lengths = load("gemma3"), {"inputs": 160, "targets": 32}
    settings = TrainSettings(model_dir="", mixture_or_task_name="", batch_size=2, task_feature_lengths=lengths)
    draw = np.random.default_rng(0).integers
    rows = [[Example(*(tuple(draw(3, 50, n)) for n in (size, 5))) for size in row] for row in ([50, 30, 55, 20], [40])]
    [batch] = split_batch(rows, RowShape(settings.task_feature_lengths, joined=True), settings)
    differentiate = jax.jit(jax.value_and_grad(loss_of), static_argnums=1)
    networks = (model.network(t0x.Compute(attention=way)) for way in ("blocks", "plain"))
    assert batch.targets.tokens.shape == (2, 192)
    assert_close(*(differentiate(model.params, network, batch) for network in networks))


@pytest.mark.parametrize(
    ("kind", "compute"),
    [
        *((kind, {}) for kind in ("qwen2", "qwen3", "mistral", "gemma2", "gpt_neox", "mt5")),
        ("gemma3", {"scan_layers": True, "attention": "fused"}),
        ("t5gemma", {"scan_layers": True, "rematerialize": True}),
    ],
)
def test_the_loss_and_gradient_of_a_packed_row_are_those_of_transformers(load, kind, compute):
    model, expected = load(kind), values.expected(kind)
    lengths = {"inputs": 32, "targets": 24}
    settings = TrainSettings(model_dir="", mixture_or_task_name="", batch_size=1, task_feature_lengths=lengths)
    shape = RowShape(settings.task_feature_lengths, joined=not model.family.has_encoder)
    [batch] = split_batch([[Example(*example) for example in values.EXAMPLES]], shape, settings)
    params = stacked(model.params) if compute else model.params
    loss, gradient = jax.jit(jax.value_and_grad(loss_of), static_argnums=1)(
        params, model.network(t0x.Compute(**compute)), batch
    )
    named = model.family.write_weights(model.config, jax.tree.map(np.asarray, by_path(unstacked(gradient))))
    assert loss == pytest.approx(expected["loss"], abs=1e-3)
    assert values.projections(named) == pytest.approx(expected["gradients"], rel=1e-3, abs=5e-3)


@pytest.mark.parametrize("kind", values.CONFIGS)
def test_a_config_reads_the_same_as_transformers_5_writes_it(load, kind):
    family, rewritten = load(kind).family, values.expected(kind)["config"]
    tied = {"tie_word_embeddings": False} if "d_model" in rewritten else {}  # The tensors settle a T5's.
    assert family.read_config(rewritten | tied) == family.read_config(values.CONFIGS[kind])


@pytest.mark.parametrize("kind", values.CONFIGS)
def test_an_export_is_of_its_own_family_and_has_the_same_tensors(load, kind, tmp_path):
    model, folder = load(kind), t0x.convert(load(kind).name, tmp_path / "out", "hf")
    theirs, ours = (safetensors.numpy.load_file(f"{own}/model.safetensors") for own in (model.name, folder))
    if kind == "gemma3_with_vision":
        theirs = {name.removeprefix("language_model."): x for name, x in theirs.items() if "language_model" in name}
    np.testing.assert_equal(ours, theirs)
    renamed = {"ministral": "ministral", "gemma3_with_vision": "gemma3_text"}
    written = json.loads((folder / "config.json").read_text())
    assert written["model_type"] == renamed.get(kind, values.CONFIGS[kind]["model_type"])
    assert t0x.load_model(folder).config == model.config


@pytest.mark.parametrize("kind", values.CONFIGS)
def test_a_run_exports_the_very_config_that_its_starting_point_does(load, kind, tmp_path):
    """As text, since transformers refuses 6.0 where it wants 6."""
    model = load(kind)
    write_description(epath.Path(tmp_path), model, {"first_step": 0, "settings": {}, "data": {}})
    run = load_t0x(epath.Path(tmp_path), 0, None, placement=None, with_optimizer=False)
    assert json.dumps(run.family.write_config(run.config)) == json.dumps(model.family.write_config(model.config))


@pytest.mark.parametrize("kind", ["qwen2", "qwen3", "mistral", "gemma2", "gemma3", "gpt_neox", "t5gemma"])
def test_a_config_alone_finds_its_family(load, kind):
    assert t0x.Model("", load(kind).config, {}).family is load(kind).family


def test_a_config_that_transformers_cannot_state_is_not_exported(load, tmp_path):
    from t0x.checkpoints.export import write_huggingface

    model = load("mistral")
    changed = dataclasses.replace(model, config=dataclasses.replace(model.config, logit_cap=5.0))
    with pytest.raises(t0x.T0xError, match=r"logit_cap = 5.0, and a Mistral"):
        write_huggingface(changed, tmp_path)


@pytest.mark.parametrize(
    ("kind", "changes", "named"),
    [
        *((kind, {"quantization_config": {"bits": 4}}, "quantization_config") for kind in values.CONFIGS),
        ("qwen2", {"rope_scaling": {"type": "yarn", "factor": 4.0}}, "rope_scaling.*not yarn"),
        ("qwen3", {"rope_parameters": {"rope_type": "dynamic", "factor": 2}}, "rope_parameters.*not dynamic"),
        ("qwen2", {"rope_scaling": {"rope_type": "default", "mrope_section": [1, 3]}}, "rope_scaling.mrope_section"),
        ("qwen3", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ("qwen3", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("qwen3", {"num_experts": 8}, "num_experts"),
        ("qwen3", {"model_type": "qwen3_moe"}, "qwen3_moe model"),
        ("qwen2", {"layer_types": ["full_attention", "linear_attention"]}, "layer_types.*linear_attention"),
        ("qwen2", {"layer_types": ["full_attention"]}, "1 layer_types for 2 layers"),
        ("qwen2", {"is_causal": False}, "is_causal"),
        ("qwen2", {"auto_map": {"AutoModelForCausalLM": "own.Model"}}, "auto_map"),
        ("mistral", {"rope_scaling": LLAMA_3_ROPE, "original_max_position_embeddings": 32}, "original_max.*differs"),
        ("mistral", {"interleaved_sliding_window": [None, 5]}, "interleaved_sliding_window"),
        ("mistral", {"num_local_experts": 8}, "num_local_experts"),
        ("mistral", {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ("mistral", {"model_type": "llama"}, "sliding_window"),
        ("mistral", {"hidden_act": "relu2"}, "activation.*relu2"),
        ("mistral", {"num_key_value_heads": 3}, "4 heads cannot share 3"),
        ("mistral", {"sliding_window": "5"}, "window must be a whole number"),
        ("gemma2", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma3", {"rope_parameters": {"sliding_attention": {"rope_type": "yarn"}}}, "not yarn"),
        ("gpt_neox", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "not dynamic"),
        ("t5gemma", {"encoder": values.CONFIGS["t5gemma"]["encoder"] | {"num_experts": 4}}, "num_experts"),
        ("mt5", {"decoder_start_token_id": 2}, "decoder_start_token_id"),
    ],
)
def test_a_field_that_is_not_implemented_is_refused_by_name(kind, changes, named, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(values.CONFIGS[kind] | changes))
    with pytest.raises(t0x.T0xError, match=named):
        t0x.load_model(tmp_path)


@pytest.mark.parametrize("kind", ["gemma2", "t5gemma"])
def test_what_the_fused_kernel_lacks_takes_the_plain_path(load, kind):
    from t0x.runtime.mesh import make_layout

    model = dataclasses.replace(load(kind), layout=make_layout(target="gpu"))
    wide = dataclasses.replace(model, config=dataclasses.replace(model.config, head_dim=128))
    assert wide.attention("bfloat16") == "plain"
    with pytest.raises(t0x.T0xError, match="no soft cap"):
        wide.attention("bfloat16", "fused")
