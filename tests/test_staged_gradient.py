"""The gradient and the update in stages, against JAX's own in one program."""

import dataclasses
import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import t0x
from t0x.ops.matmul import Precision, matmul
from t0x.runtime.accumulation import accumulate
from t0x.runtime.programs import Programs
from t0x.runtime.staged_gradient import gradient_in_stages
from t0x.runtime.stages import stage
from t0x.training.optimizer import Adafactor
from t0x.training.start import _adapted
from t0x.training.step import Trainer
from tests.support import loss_of, tiny_model
from tests.test_training_step import assert_close, packed_rows, settings, split

layer = stage(lambda _, kernel, x, other, mask: (jnp.tanh(x @ kernel) * other * mask, x.sum()), "layer")
PROGRAMS, in_stages = Programs(), functools.cache(gradient_in_stages)


def loss(depth, weights, frozen, x):
    """With a frozen layer, a weight read twice, one never read, a value given twice, and an output left unused."""
    mask = (x > -1) * 1.0
    x, _ = layer(None, frozen, x, x, mask)
    shared = x * weights["scale"]
    for kernel in [*weights["kernels"][:depth], weights["kernels"][0]]:
        x, _ = layer(None, kernel, x, shared, mask)
    x, _ = layer(None, frozen, x, x, mask)
    return jnp.sum(x * weights["scale"]), {"largest": x.max()}


def arguments(*rows):
    draw = np.random.default_rng(0).normal
    weights = {"kernels": [*draw(size=(3, 4, 4))], "scale": draw(size=4), "unread": draw(size=2)}
    frozen = draw(size=(4, 4))
    return jax.tree.map(jnp.float32, [(weights, frozen, draw(size=(count, 4))) for count in rows])


def summed(each, threads, policy=jax.checkpoint_policies.dots_saveable, call=PROGRAMS.call):
    total = jax.tree.map(jnp.ones_like, each[0][0])
    return in_stages(loss, policy).over(call, 3, each, total, threads)


@pytest.mark.parametrize("policy", ["dots_saveable", "nothing_saveable"])
def test_the_sum_is_jaxs_and_threads_change_no_bit_of_it(policy):
    each, policy = arguments(5, 5, 3, 3, 3), getattr(jax.checkpoint_policies, policy)
    whole = jax.jit(jax.value_and_grad(loss, 1, has_aux=True), static_argnums=0)
    results, gradients = zip(*(whole(3, *own) for own in each), strict=True)
    found = summed(each, 2, policy)
    assert_close(found, (jax.tree.map(lambda *parts: 1 + sum(parts), *gradients), list(results)))

    delays = iter(np.random.default_rng(0).exponential(0.002, 1000))

    def delayed(*given):
        time.sleep(next(delays))
        return PROGRAMS.call(*given)

    jax.tree.map(np.testing.assert_array_equal, summed(each, 2, policy, delayed), found)


def test_an_error_in_one_thread_ends_both():
    calls = iter(range(1000))

    def failing(*given):
        if next(calls) == 20:
            raise MemoryError
        return PROGRAMS.call(*given)

    with pytest.raises(MemoryError):
        summed(arguments(3, 3, 3, 3), 2, call=failing)


@pytest.mark.parametrize("shape", [(4, 1100), (1024, 4)])
def test_a_large_gradient_is_added_in_chunks(shape, monkeypatch):
    monkeypatch.setattr("t0x.runtime.accumulation.LARGE", 4096)
    draw = np.random.default_rng(0).normal
    total, kernel, x, cotangent = (np.float32(draw(size=own)) for own in (shape, shape, (3, shape[0]), (3, shape[1])))

    def add(total, kernel, x, cotangent):
        project = jax.checkpoint(functools.partial(matmul, "ti,io->to", Precision("float32", True), x))
        return accumulate([total], [0], functools.partial(jax.vjp(project, kernel)[1], cotangent))[0]

    assert "while" in jax.jit(add).lower(total, kernel, x, cotangent).as_text()
    assert_close(jax.jit(add)(total, kernel, x, cotangent), total + x.T @ cotangent)


def test_two_rematerialized_steps_equal_those_of_one_program():
    model = tiny_model(num_encoder_layers=1, num_decoder_layers=1, logits_via_embedding=True)
    rows = packed_rows([[30, 20], [5], [64]])
    optimizer = Adafactor(min_dim_size_to_factor=32, beta1=0.5)
    own = settings(rows, microbatch_size=1, z_loss=0, random_seed=1, optimizer=optimizer, rematerialize=True)
    batches, params = split(rows, own), model.params
    trainer = Trainer(dataclasses.replace(model, params=jax.tree.map(jnp.array, params)), own)
    state = optimizer.init(params)
    for _ in range(2):
        gradients = jax.tree.map(lambda *x: sum(x), *(whole_gradient(params, model.network(), b, 0.1) for b in batches))
        params, state = whole_update(optimizer, params, state, gradients, 0.01)
        figures = trainer.step(batches, 0, 0.01)
        assert figures.gradient_norm == pytest.approx(float(jax.jit(optax.tree.norm)(gradients)), rel=1e-4)
    assert_close(tuple(trainer.state), (params, state))


whole_gradient = jax.jit(jax.grad(loss_of), static_argnums=(1, 3))
whole_update = jax.jit(Adafactor.update, static_argnums=0)


def test_layers_and_weights_of_one_shape_share_their_programs(monkeypatch):
    rows = packed_rows([[30]])
    own = settings(rows, adapter=t0x.LoRA())
    trainer = Trainer(_adapted(tiny_model(), own), own)
    names = []
    monkeypatch.setattr("t0x.runtime.programs.compiled", lambda lowered: names.append(lowered.as_text().split()[1]))
    trainer.compile(split(rows, own))
    assert names.count("@jit_T5EncoderLayer_backward") == names.count("@jit_T5DecoderLayer_backward") == 1
    assert names.count("@jit_update") == 2  # For LoRA's two matrices.
