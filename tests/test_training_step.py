import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from t0x.checking import slow_t5
from t0x.models.dropout import Dropout
from t0x.models.families.t5 import T5
from t0x.models.t5_layers import Streams
from t0x.models.weights import fresh_weights
from t0x.ops.compute import Compute
from t0x.ops.matmul import DTYPES, Precision, look_up, matmul
from t0x.training.pipeline.examples import Example
from t0x.training.pipeline.packing import RowShape
from t0x.training.settings import TrainSettings
from tests.support import TINY, loss_of, random_tokens, split_batch, tiny_model

SHALLOW = tiny_model(num_encoder_layers=1, num_decoder_layers=1)


def settings(rows, inputs=64, **changes):
    lengths = {"inputs": inputs, "targets": 128}
    return TrainSettings(
        model_dir="", mixture_or_task_name="", batch_size=len(rows), task_feature_lengths=lengths, **changes
    )


def split(rows, settings):
    return split_batch(rows, RowShape(settings.task_feature_lengths), settings)


def packed_rows(input_lengths, target_length=6):
    generator = np.random.default_rng(0)
    return [
        [Example(random_tokens(generator, n, n), random_tokens(generator, target_length)) for n in row]
        for row in input_lengths
    ]


def loss_and_gradient(microbatches, network, dropout_rate=0.0):
    def loss(params, batch):
        return loss_of(params, network, batch, dropout_rate)

    differentiate = jax.jit(jax.value_and_grad(loss))
    return jax.tree.map(lambda *parts: sum(parts), *(differentiate(SHALLOW.params, batch) for batch in microbatches))


def assert_close(first, second):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4 * np.abs(b).max()), first, second)


def test_packed_loss_equals_the_examples_alone():
    rows = packed_rows([[30, 20, 14], [5]])
    loss, _ = loss_and_gradient(split(rows, settings(rows)), T5(SHALLOW.config))
    assert loss == pytest.approx(
        -sum(slow_t5.log_likelihood(SHALLOW, *example[:2]) for row in rows for example in row), rel=1e-5
    )


def test_microbatches_give_the_whole_batchs_gradient_with_dropout_on():
    rows = packed_rows([[30], [5, 9]]) + packed_rows([[4] * 8], target_length=16)
    whole, parts = (
        split(rows, settings(rows, microbatch_size=size, loss_normalizing_factor="NUM_REAL_TARGET_TOKENS"))
        for size in (3, 2)
    )
    assert [batch.labels.shape for batch in whole + parts] == [(3, 96), (2, 96), (2, 64)]
    assert_close(*(loss_and_gradient(batches, T5(SHALLOW.config), 0.3) for batches in (whole, parts)))


def test_short_rows_are_trimmed_and_gathered_and_give_the_same_gradient():
    rows = packed_rows([[500], [130]] + [[n] for n in range(3, 63, 2)])
    whole, parts = (split(rows, settings(rows, 512, pack=False, microbatch_size=size)) for size in (32, None))
    assert [batch.inputs.tokens.shape for batch in whole] == [(32, 512)]
    assert [batch.inputs.tokens.shape for batch in parts] == [(2, 512), *[(8, 64)] * 4]
    assert_close(*(loss_and_gradient(batches, T5(SHALLOW.config), 0.3) for batches in (whole, parts)))


@pytest.mark.parametrize("kind", ["blocks", "fused"])
def test_attention_by_blocks_equals_plain_attention(kind):
    rows = packed_rows([[400, 1, 111, 100], [128, 130, 382]])
    batches = split(rows, settings(rows, 640, microbatch_size=2))
    assert_close(
        *(loss_and_gradient(batches, T5(SHALLOW.config, Compute(attention=on)), 0.1) for on in (kind, "plain"))
    )


@pytest.mark.parametrize(
    ("factor", "weights"),
    [
        (None, [1, 1, 1, 1]),
        (8, [1 / 8] * 4),
        ("NUM_REAL_TARGET_TOKENS", [1 / 4] * 4),
        ("NUM_TOTAL_TARGET_TOKENS", [1 / 128] * 4),
        ("AVERAGE_PER_SEQUENCE", [1 / 6, 1 / 6, 1 / 6, 1 / 2]),
    ],
)
def test_layout_and_denominators_by_hand(factor, weights):
    rows = [[Example((5, 6), (7, 8, 1)), Example((9,), (1,))]]
    [batch] = split(rows, settings(rows, loss_normalizing_factor=factor))
    assert [field[0, :4].tolist() for field in batch.inputs] == [[5, 6, 9, 0], [1, 1, 2, 0]]
    assert [field[0, :5].tolist() for field in batch.targets] == [
        [0, 7, 8, 0, 0],
        [1, 1, 1, 2, 0],
        [0, 1, 2, 0, 0],
        [3, 3, 3, 4, 5],
    ]
    assert batch.labels[0, :5].tolist() == [7, 8, 1, 1, 0]
    assert batch.weights[0, :5].tolist() == pytest.approx([*weights, 0])


def test_a_mask_is_a_part_of_jaxs_own_draw():
    dropout, indices = Dropout.for_step(0.3, 5, 2, np.arange(3)), np.array([[999, 0], [7, 500]])
    whole = [jax.random.bernoulli(jax.random.fold_in(key, 4), 0.7, (1000,)) for key in dropout.keys]
    np.testing.assert_array_equal(dropout.masks((4, indices))[0] > 0, np.array(whole)[:, indices])


def test_dropout_drops_at_its_rate_and_keeps_the_mean():
    layers = [Streams(TINY, layer, is_decoder) for is_decoder in (False, True) for layer in (0, 1)]
    draws = [draw for own in layers for draw in (*own.features(), own.inputs(64), *own.ends() * own.layer)]
    masks = Dropout.for_step(0.25, 0, 0, np.arange(16)).masks(*draws, *(own.targets(32) for own in layers[2:]))
    values = np.concatenate([mask.ravel() for mask in masks])
    assert len({np.asarray(mask).tobytes() for mask in masks}) == 2 * 2 + 2 * 4 + 2 * 6
    assert ((values == 0).mean(), values.mean()) == pytest.approx((0.25, 1), abs=0.015)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.03)])
@pytest.mark.parametrize(
    ("spec", "shapes"),
    [
        ("bqd,bkd->bkq", [(2, 3, 4), (2, 5, 4)]),
        ("bqd,bkd->bqk", [(2, 3, 4), (2, 6, 4)]),
        ("bqk,bkd->bqd", [(2, 3, 6), (2, 6, 4)]),
        ("ti,io->to", [(512, 2), (2, 5)]),
        ("ti,io->to", [(512, 5), (5, 2)]),
        ("pe,ve->pv", [(7, 4), (96, 4)]),
    ],
)
def test_matmuls_have_einsums_gradient(dtype, tolerance, spec, shapes):
    left, right = (jax.random.normal(jax.random.key(seed), shape) for seed, shape in enumerate(shapes))
    ours = jax.grad(lambda a, b: jnp.sin(matmul(spec, Precision(dtype, on_cpu=True), a, b)).sum(), (0, 1))(left, right)
    theirs = jax.grad(lambda a, b: jnp.sin(jnp.einsum(spec, a, b)).sum(), (0, 1))(left, right)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=tolerance * np.abs(b).max()), ours, theirs)


def test_a_gpus_look_up_has_the_gradient_of_indexing():
    table, tokens = jax.random.normal(jax.random.key(0), (7, 4)), jnp.array([[1, 6, 1], [0, 1, 3]])
    ours = jax.grad(lambda x: jnp.sin(look_up(Precision("float32", on_cpu=False), x, tokens)).sum())(table)
    assert_close(ours, jax.grad(lambda x: jnp.sin(x[tokens]).sum())(table))


def test_bfloat16_trains_at_sizes_that_need_the_cpus_real_kernels():
    config = dataclasses.replace(SHALLOW.config, emb_dim=128, head_dim=64, mlp_dim=256)
    params = fresh_weights(T5(config))
    rows = packed_rows([[200, 50], [256]])
    [batch] = split(rows, settings(rows, 256))
    gradient = jax.jit(jax.grad(loss_of), static_argnums=1)
    both = [gradient(params, T5(config, Compute(dtype)), batch) for dtype in DTYPES]
    assert 0 < optax.tree.norm(optax.tree.sub(*both)) / optax.tree.norm(both[0]) < 0.03
