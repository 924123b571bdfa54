import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import t0x
from t0x.models.weights import by_path, fresh_weights, stacked, unstacked
from t0x.runtime.programs import Programs
from t0x.runtime.stages import in_stages, stage
from tests.support import PYTORCH_VALUES, TINY, tiny_folder_of, tiny_model

TEXTS, CHOICES = PYTORCH_VALUES["texts"], PYTORCH_VALUES["choices"]


@pytest.mark.parametrize("kind", ["t5", "gpt2", "llama"])
def test_scores_and_the_gradient_of_one_are_pytorchs(kind, vocabulary_bytes, tmp_path):
    model = t0x.load_model(tiny_folder_of(kind, vocabulary_bytes, tmp_path / "model"))
    batch = t0x.make_batch(model, TEXTS, CHOICES)
    assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(batch))

    def third_choice(params, batch):
        scores = t0x.score_batch(model, params, batch)
        return scores[0, 2], scores

    gradient, scores = jax.jit(jax.grad(third_choice, has_aux=True))(model.params, batch)
    first, second = PYTORCH_VALUES["scores"][kind]
    np.testing.assert_allclose(scores, [first, [*second, -np.inf]], atol=2e-4)
    tensors = model.family.write_weights(model.config, jax.device_get(by_path(gradient)))
    assert tensors.keys() == PYTORCH_VALUES["gradients"][kind].keys()
    for name, (norm, projection) in PYTORCH_VALUES["gradients"][kind].items():
        found = np.linalg.norm(tensors[name]), tensors[name].ravel() @ np.cos(np.arange(tensors[name].size))
        assert found == pytest.approx((norm, projection), abs=1e-4 * norm + 1e-6), name


@pytest.mark.parametrize("method", ["channel", "mcp"])
def test_other_methods_give_the_scorers_scores(tiny_t5, method):
    tiny = tiny_t5
    batch = t0x.make_batch(tiny, TEXTS, ["good", "bad"], method=method)
    found = jax.jit(t0x.score_batch, static_argnums=0)(tiny, tiny.params, batch)
    np.testing.assert_allclose(found, t0x.score_choices(tiny, TEXTS, ["good", "bad"], method=method).scores, rtol=1e-5)


def test_a_network_can_be_initialised_applied_and_looked_into(tiny):
    network, batch = t0x.T5(TINY), t0x.make_batch(tiny, TEXTS, CHOICES)
    variables = jax.eval_shape(network.init, jax.random.key(0), batch)
    assert nn.get_partition_spec(variables)["params"]["decoder"]["layers_1"]["mlp"]["wo"]["kernel"] == jax.P(
        "mlp", "embed"
    )
    logits, kept = jax.jit(lambda params: network.apply({"params": params}, batch, capture_intermediates=True))(
        tiny.params
    )
    [(states, _)] = kept["intermediates"]["encoder"]["layers_1"]["__call__"]
    assert (states.shape, logits.shape) == ((*batch.inputs.tokens.shape, 32), (*batch.labels.shape, 512))
    scanned = t0x.T5(TINY, t0x.Compute(scan_layers=True))
    np.testing.assert_allclose(jax.jit(scanned.apply)({"params": stacked(tiny.params)}, batch), logits, atol=1e-4)
    jax.tree.map(np.testing.assert_array_equal, unstacked(stacked(tiny.params)), tiny.params)


def test_fresh_layers_differ_and_follow_the_seed():
    first, again, other = (fresh_weights(t0x.T5(TINY), seed)["encoder"] for seed in (0, 0, 1))
    kernels = [own[layer]["mlp"]["wo"]["kernel"] for own in (first, again, other) for layer in ("layers_0", "layers_1")]
    assert len({np.asarray(kernel).tobytes() for kernel in kernels}) == 4
    assert np.std(kernels) == pytest.approx(TINY.mlp_dim**-0.5, rel=0.05)


def test_a_large_weight_must_declare_its_axes():
    class Layer(t0x.T5EncoderLayer):
        @nn.compact
        def __call__(self, x, *rest):
            return super().__call__(x + nn.Dense(2**15, name="wide")(x).mean(), *rest)

    class Wide(t0x.T5):
        encoder_layer_class = Layer

    with pytest.raises(t0x.T0xError, match=r"encoder/layers_0/wide/kernel has 1,048,576 values and no logical axes"):
        _ = t0x.Model("wide", TINY, {}, family=Wide).shapes


def test_the_programs_that_scoring_compiles_do_not_grow_with_depth(monkeypatch):
    from t0x.runtime import programs

    compile_one, counts = programs.compiled, []
    for depth in (1, 5):
        counts.append([])
        monkeypatch.setattr(programs, "compiled", lambda lowered: counts[-1].append(0) or compile_one(lowered))
        t0x.Scorer(tiny_model(num_encoder_layers=depth, num_decoder_layers=depth)).score([((5, 6), [(7, 1)])])
    assert 5 < len(counts[0]) == len(counts[1])


def test_a_function_in_stages_gives_its_own_result_and_spares_its_arguments():
    layer = stage(lambda scale, x, weight, shift: (x * weight * scale + shift, x.sum()), "layer")

    def function(scale, x, weights):
        unused, y = jnp.sin(x), x + np.arange(3)
        for weight in weights:
            y, total = layer(scale, y, weight, 2.0)
            y = y - total
        return {"y": layer(scale, y, y, total)[0], "x": x, "constant": 4.0, "nothing": None, "shape": unused[:0]}

    arguments = jnp.array([1.0, -2.0, 0.5]), [jnp.array([0.5, 1.0, 2.0])] * 3
    found = in_stages(function)(Programs().call, 3, *arguments)
    jax.tree.map(np.testing.assert_allclose, found, function(3, *arguments))


def test_a_model_loaded_in_bfloat16_scores_in_that(tiny, tiny_folder):
    cast, batch = t0x.load_model(tiny_folder, dtype="bfloat16"), t0x.make_batch(tiny, TEXTS, ["good", "bad"])
    found = jax.jit(t0x.score_batch, static_argnums=0)(cast, cast.params, batch)
    np.testing.assert_allclose(found, t0x.score_choices(cast, TEXTS, ["good", "bad"]).scores, rtol=0.02)
    with pytest.raises(t0x.T0xError, match="loaded in bfloat16"):
        t0x.score_batch(cast, cast.params, batch, "float32")
