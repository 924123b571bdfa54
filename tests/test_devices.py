"""Checks that hold on any device. The other files expect a CPU's defaults; run this one on a GPU or a TPU as well."""

import dataclasses

import jax
import numpy as np
import optax
import pytest

import t0x
from t0x.checking import comparisons, slow_t5
from t0x.checking.comparisons import TOLERANCES, cpus_gradient, gradient, tree_error
from t0x.checking.made_up import small_t5
from t0x.models.adapting import fresh_adapter
from t0x.models.families.t5 import T5
from t0x.models.model import Model
from t0x.models.weights import fresh_weights, joined
from t0x.runtime.mesh import Layout
from tests import slow_causal
from tests.support import TINY, random_tokens

WAYS = [("float32", "plain"), ("float32", "fused"), ("bfloat16", "plain"), ("bfloat16", "fused")]


@pytest.fixture(scope="module")
def t5():
    return small_t5()


@pytest.mark.parametrize(("dtype", "attention"), WAYS)
def test_t5_scores_equal_the_slow_method(t5, dtype, attention):
    assert comparisons.scores_error(t5, t0x.Scorer(t5, dtype, 2048, attention)) < TOLERANCES[dtype]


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


@pytest.fixture(scope="module")
def on_the_cpu(t5):
    return cpus_gradient(t5)


@pytest.mark.parametrize("adapter", [t0x.LoRA(), t0x.IA3()], ids=["LoRA", "IA3"])
def test_an_adapters_gradient_in_bfloat16_is_the_cpus(t5, adapter):
    model = dataclasses.replace(t5, adapter=adapter)
    moved = jax.tree.map(lambda x: x + 0.01, fresh_adapter(model.network(), jax.random.key(0)))
    model = dataclasses.replace(model, params=joined(t5.params, moved))
    found = gradient(model, Layout(), adapter=adapter, dtype="bfloat16")
    assert tree_error(found, cpus_gradient(model, adapter=adapter)) < 3 * TOLERANCES["bfloat16"]


@pytest.mark.parametrize(("dtype", "attention"), WAYS)
def test_t5s_gradient_is_the_cpus_and_repeats_exactly(t5, on_the_cpu, dtype, attention):
    first, second = (gradient(t5, Layout(), dtype=dtype, attention=attention) for _ in range(2))
    assert tree_error(first, on_the_cpu) < 3 * TOLERANCES[dtype]
    jax.tree.map(np.testing.assert_array_equal, first, second)


def test_a_decoders_fused_gradient_is_the_plain_one(tmp_path):
    config = t0x.load_model(slow_causal.write_model("llama", tmp_path)).config
    config = dataclasses.replace(config, head_dim=16, num_layers=1)
    model = Model("decoder", config, fresh_weights(t0x.Llama(config)))
    assert tree_error(*(gradient(model, Layout(), dtype="float32", attention=way) for way in ("fused", "plain"))) < 1e-4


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
    norms, changes = comparisons.update_errors(model, Layout(), optimizer, reference)
    assert (norms < 1e-4, changes < 2e-3) == (True, True)


def test_the_check_times_a_step_and_names_what_disagrees_or_cannot_run(run, monkeypatch):
    def broken(*_):
        raise NotImplementedError("No kernel.")

    slow = slow_t5.log_likelihood
    monkeypatch.setattr(slow_t5, "log_likelihood", lambda *pair: 1.001 * slow(*pair))
    monkeypatch.setattr(comparisons, "update_errors", broken)
    sizes = {"emb_dim": 32, "num_heads": 1, "mlp_dim": 32, "num_encoder_layers": 1, "num_decoder_layers": 1}
    flags = [f"--gin.t0x.T5Config.{name}={size}" for name, size in sizes.items()]
    status, _, errors = run("check", *flags, "--gin.DTYPE='float32'", "--gin.TASK_FEATURE_LENGTHS={'inputs': 64}")
    failed = [line.split("  ")[0] for line in errors.splitlines() if "FAILED" in line]
    assert (status, failed) == (1, ["T5 scores", "T5 generation", "Adafactor's updates, in float32"])
    assert (errors.count(" ok\n"), "No kernel." in errors, "A step takes" in errors) == (4, True, True)
