"""Checks that hold on any device. The other files expect a CPU's defaults; run this one on a GPU or a TPU as well."""

import dataclasses

import jax
import numpy as np
import optax
import pytest

import t0x
from t0x.models.adapting import fresh_adapter
from t0x.models.families.t5 import T5
from t0x.models.model import Model
from t0x.models.weights import fresh_weights, joined
from t0x.runtime.mesh import make_layout
from t0x.training.pipeline.examples import Example
from t0x.training.pipeline.loader import row_shape
from t0x.training.settings import TrainSettings
from t0x.training.step import Trainer
from tests import slow_causal, slow_t5
from tests.support import TINY, loss_of, random_tokens, split_batch, tiny_model

WAYS = [("float32", "plain"), ("float32", "fused"), ("bfloat16", "plain"), ("bfloat16", "fused")]
TOLERANCES = {"float32": 2e-5, "bfloat16": 0.02}


@pytest.fixture(scope="module")
def t5():
    """Heads of the real size, and weights small enough that rounding does not swing its attention."""
    model = tiny_model(emb_dim=64, head_dim=64, mlp_dim=64, num_encoder_layers=1, num_decoder_layers=1)
    params = jax.tree.map_with_path(lambda path, x: x / 4 if "query" in str(path) else x, model.params)
    for stack in ("encoder", "decoder"):
        params[stack]["relpos_bias"]["rel_embedding"] *= 8
    return dataclasses.replace(model, params=params)


@pytest.mark.parametrize(("dtype", "attention"), WAYS)
def test_t5_scores_equal_the_slow_method(t5, dtype, attention):
    generator = np.random.default_rng(0)
    requests = [
        (random_tokens(generator, n, n), [random_tokens(generator, 16, 12) for _ in range(3)])
        for n in (500, 380, 129, 64, 63, 2, 1)
    ]
    scores = t0x.Scorer(t5, dtype, 2048, attention).score(requests)
    expected = [slow_t5.log_likelihood(t5, context, choice) for context, choices in requests for choice in choices]
    assert [score.log_likelihood for row in scores for score in row] == pytest.approx(expected, rel=TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_t5_generates_the_slow_methods_best_tokens(t5, dtype):
    contexts = [random_tokens(np.random.default_rng(seed), 60) for seed in range(4)]
    outputs = t0x.Scorer(t5, dtype).generate([(context, 8) for context in contexts], lambda _: False)
    for context, tokens in zip(contexts, outputs, strict=True):
        slow = slow_t5.log_probabilities(t5, context, tokens)
        np.testing.assert_allclose(slow[range(8), tokens], slow.max(axis=1), rtol=TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_a_decoder_scores_and_generates_as_the_slow_method(tmp_path, dtype):
    folder, generator = slow_causal.write_model("llama", tmp_path), np.random.default_rng(0)
    scorer = t0x.Scorer(t0x.load_model(folder), dtype, 128)
    contexts = [random_tokens(generator, 40, 10, 400) for _ in range(2)]
    pairs = list(zip(contexts, scorer.generate([(context, 6) for context in contexts], lambda _: False), strict=True))
    scores = [score for [score] in scorer.score([(context, [tokens]) for context, tokens in pairs])]
    expected = [slow_causal.log_likelihood(folder, *pair) for pair in pairs]
    assert [score.log_likelihood for score in scores] == pytest.approx(expected, rel=3 * TOLERANCES[dtype])
    assert dtype == "bfloat16" or all(score.is_greedy for score in scores)


@pytest.mark.parametrize(("dtype", "attention"), WAYS)
def test_beams_and_samples_score_as_the_slow_method_and_repeat_exactly(t5, dtype, attention):
    """The short contexts' eight branches attend to the encoder by another path than the long ones' three."""
    generator, scorer = np.random.default_rng(0), t0x.Scorer(t5, dtype, attention=attention)
    for longest, way in [(90, t0x.BeamSearch(3, 0, num_outputs=3)), (9, t0x.Sampling(0.9, 50, 0.9, num_outputs=8))]:
        requests = [(random_tokens(generator, longest), 6) for _ in range(3)]
        rows = scorer.decode(requests, lambda _: False, way)
        assert rows == scorer.decode(requests, lambda _: False, way)
        for (context, _), row in zip(requests, rows, strict=True):
            expected = [slow_t5.log_likelihood(t5, context, tokens) for tokens, _ in row]
            assert [score for _, score in row] == pytest.approx(expected, rel=2 * TOLERANCES[dtype])
            assert len({tokens for tokens, _ in row}) == way.num_outputs


@dataclasses.dataclass(frozen=True)
class Recorder:
    """In place of the optimizer, it leaves the gradient where the weights were."""

    def init(self, params):
        return {}

    def update(self, params, state, gradients, learning_rate):
        return gradients, state


def gradient(model, **settings):
    """With dropout, over rows whose segments start, end and straddle in every way that blocks allow."""
    generator = np.random.default_rng(0)
    rows = [
        [Example(random_tokens(generator, n, n, 9), random_tokens(generator, 20, 15, 9)) for n in row]
        for row in [[400, 1, 111, 20], [128, 130, 64, 63, 215]]
    ]
    lengths = {"inputs": 600, "targets": 100}
    own = TrainSettings(model_dir="", batch_size=2, microbatch_size=2, task_feature_lengths=lengths, **settings)
    copy = dataclasses.replace(model, params=jax.tree.map(jax.numpy.array, model.params))
    trainer = Trainer(copy, own.model_copy(update={"optimizer": Recorder()}))
    trainer.step(split_batch(rows, row_shape(model, own), own), 1, 0.0)
    return jax.device_get(trainer.state.params)


def assert_near(found, expected, tolerance):
    errors = jax.tree.map(lambda a, b: np.linalg.norm(a - b) / np.linalg.norm(b), found, expected)
    assert all(error < tolerance for error in jax.tree.leaves(errors)), errors


def cpus_gradient(model, **settings):
    """The plain one, which the other files check against hand-worked cases, PyTorch and T5X."""
    layout = make_layout(devices=jax.devices("cpu")[:1])
    params = jax.device_put(jax.device_get(model.params), layout.sharding())
    with jax.default_device(jax.devices("cpu")[0]):
        on_cpu = dataclasses.replace(model, params=params, layout=layout)
        return gradient(on_cpu, dtype="float32", attention="plain", **settings)


@pytest.fixture(scope="module")
def on_the_cpu(t5):
    return cpus_gradient(t5)


@pytest.mark.parametrize("adapter", [t0x.LoRA(), t0x.IA3()], ids=["LoRA", "IA3"])
def test_an_adapters_gradient_in_bfloat16_is_the_cpus(t5, adapter):
    model = dataclasses.replace(t5, adapter=adapter)
    moved = jax.tree.map(lambda x: x + 0.01, fresh_adapter(model.network(), jax.random.key(0)))
    model = dataclasses.replace(model, params=joined(t5.params, moved))
    found = gradient(model, adapter=adapter, dtype="bfloat16")
    assert_near(found, cpus_gradient(model, adapter=adapter), 3 * TOLERANCES["bfloat16"])


@pytest.mark.parametrize(("dtype", "attention"), WAYS)
def test_t5s_gradient_is_the_cpus_and_repeats_exactly(t5, on_the_cpu, dtype, attention):
    first, second = (gradient(t5, dtype=dtype, attention=attention) for _ in range(2))
    assert_near(first, on_the_cpu, 3 * TOLERANCES[dtype])
    jax.tree.map(np.testing.assert_array_equal, first, second)


def test_a_decoders_fused_gradient_is_the_plain_one(tmp_path):
    config = t0x.load_model(slow_causal.write_model("llama", tmp_path)).config
    config = dataclasses.replace(config, head_dim=16, num_layers=1)
    model = Model("decoder", config, fresh_weights(t0x.Llama(config)))
    assert_near(*(gradient(model, dtype="float32", attention=kind) for kind in ("fused", "plain")), 1e-4)


def accumulating(learning_rate):
    """Its state is set to zeros again and again, which a GPU's compiler must not take for one array."""
    return optax.MultiSteps(optax.adamw(learning_rate, eps=1e-3), 2).gradient_transformation()


@pytest.mark.parametrize(("optimizer", "reference"), [(t0x.Adafactor(), optax.adafactor), (accumulating, accumulating)])
def test_steps_are_the_optimizers_on_each_batchs_own_gradient(optimizer, reference):
    """Many weights of one shape, wide enough for their moments to be factored.

    They are fresh: where attention is saturated, Adafactor blows rounding errors up into whole steps.
    """
    config = dataclasses.replace(TINY, emb_dim=128, head_dim=64, mlp_dim=256)
    model = Model("fresh", config, fresh_weights(T5(config)))
    settings = TrainSettings(
        model_dir="", batch_size=2, microbatch_size=1, dtype="float32", dropout_rate=0, z_loss=0, optimizer=optimizer,
        task_feature_lengths={"inputs": 32, "targets": 8},
    )  # fmt: skip
    generator, plain = np.random.default_rng(0), reference(0.01)

    @jax.jit
    def plain_step(params, state, batches):
        def loss(params):
            return sum(loss_of(params, T5(model.config), batch) for batch in batches)

        updates, state = plain.update(gradients := jax.grad(loss)(params), state, params)
        return optax.apply_updates(params, updates), state, optax.tree.norm(gradients)

    start = jax.tree.map(np.array, model.params)
    trainer = Trainer(dataclasses.replace(model, params=jax.tree.map(jax.numpy.array, start)), settings)
    params, state = start, plain.init(start)
    for step in (1, 2, 3, 4):
        rows = [[Example(random_tokens(generator, 32, 20), random_tokens(generator, 8, 4))] for _ in range(2)]
        batches = split_batch(rows, row_shape(model, settings), settings)
        params, state, norm = plain_step(params, state, batches)
        assert trainer.step(batches, step, 0.01).gradient_norm == pytest.approx(float(norm), rel=1e-4)
    assert_near(*(optax.tree.sub(own, start) for own in (trainer.state.params, params)), 2e-3)
