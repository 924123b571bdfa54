"""What some devices compute, against slow references. Each comparison gives the largest relative error."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import optax

from t0x.checking import slow_t5
from t0x.checking.made_up import RandomExamples, placed, random_tokens
from t0x.models.model import Model
from t0x.models.module import Params
from t0x.runtime.mesh import Layout, make_layout
from t0x.scoring.decoding.base import Continuation
from t0x.scoring.decoding.beam_search import BeamSearch
from t0x.scoring.log_probabilities import score_labels
from t0x.scoring.request import Request
from t0x.scoring.rows import lay_out_examples
from t0x.scoring.scorer import Scorer
from t0x.tokens.vocabulary import Tokens
from t0x.training.microbatch import Microbatch
from t0x.training.objective import CrossEntropy
from t0x.training.pipeline.loader import Loader
from t0x.training.settings import TrainSettings
from t0x.training.step import Trainer

TOLERANCES = {"float32": 2e-5, "bfloat16": 0.02}  # Of a score.

_RATE = 0.01
# Segments start, end and straddle in every way that the blocks of fused attention allow. Few tokens, so all repeat.
_PACKED = RandomExamples([(n, 15 + n % 6) for n in (400, 1, 111, 20, 128, 130, 64, 63, 215)], vocab_size=9)
_SHORT = RandomExamples([(32, 8), (20, 4), (27, 6)])


def scores_error(model: Model, scorer: Scorer) -> float:
    """`scorer` has a copy of the model on the devices."""
    generator = np.random.default_rng(0)
    requests = [
        Request(random_tokens(generator, n, n), [random_tokens(generator, 16, 12) for _ in range(3)])
        for n in (500, 380, 129, 64, 63, 2, 1)
    ]
    found = [score.log_likelihood for row in scorer.score(requests) for score in row]
    return _error(found, _slow_scores(model, [(context, one) for context, own in requests for one in own]))


def generation_error(model: Model, scorer: Scorer) -> float:
    """Of the scores that beam search adds up token by token, through its caches."""
    generator = np.random.default_rng(0)
    requests = [Continuation(random_tokens(generator, 90, 10), 6) for _ in range(3)]
    rows = scorer.decode(requests, lambda _: False, BeamSearch(3, 0, num_outputs=3))
    pairs = [(request.context, tokens) for request, row in zip(requests, rows, strict=True) for tokens, _ in row]
    return _error([score for row in rows for _, score in row], _slow_scores(model, pairs))


def _slow_scores(model: Model, pairs: Sequence[tuple[Tokens, Tokens]]) -> Any:
    """A T5's in NumPy. A decoder's from one plain pass of each pair on the CPU, with no cache and no shared prefix."""
    if model.family.has_encoder:
        return [slow_t5.log_likelihood(model, *pair) for pair in pairs]
    labels = max(len(tokens) for _, tokens in pairs)
    length = labels + max(len(context) for context, _ in pairs)
    batch = lay_out_examples([[[pair]] for pair in pairs], False, 0, length, labels)
    with _on_the_cpu() as layout:
        model = placed(model, layout)
        return jax.jit(score_labels, static_argnums=0)(model.network(), model.params, batch)[:, 0, 0]


@dataclasses.dataclass(frozen=True)
class _Recorder:
    """In place of the optimizer, it leaves the gradient where the weights were."""

    def init(self, params: Params) -> Any:
        return {}

    def update(self, params: Params, state: Any, gradients: Params, learning_rate: Any) -> tuple[Params, Any]:
        return gradients, state


def gradient(model: Model, layout: Layout, rows: int = 2, **changes: Any) -> Params:
    """Of one step of training with dropout, on packed rows. `changes` are its settings."""
    lengths: Any = {"inputs": 600, "targets": 100}
    settings = TrainSettings(
        model_dir="", batch_size=rows, microbatch_size=rows, task_feature_lengths=lengths, **changes
    )
    model = placed(model, layout)
    trainer = Trainer(model, settings.model_copy(update={"optimizer": _Recorder()}))
    trainer.step(_batches(model, settings, _PACKED, 1)[0], 1, 0.0)
    return dict(jax.tree.map(layout.to_host, trainer.state.params))


def cpus_gradient(model: Model, rows: int = 2, **changes: Any) -> Params:
    """The plain one in float32, which the tests check against hand-worked cases, PyTorch and T5X."""
    with _on_the_cpu() as layout:
        return gradient(model, layout, rows, dtype="float32", attention="plain", **changes)


def update_errors(
    model: Model, layout: Layout, optimizer: Any, reference: Callable[[float], Any], rows: int = 2
) -> tuple[float, float]:
    """Of the gradients' norms and of the weights' changes in four steps, against plain Optax steps on the CPU."""
    lengths: Any = {"inputs": 32, "targets": 8}
    settings = TrainSettings(
        model_dir="", batch_size=rows, microbatch_size=rows // 2, dtype="float32", dropout_rate=0, z_loss=0,
        optimizer=optimizer, task_feature_lengths=lengths,
    )  # fmt: skip
    start, plain = jax.tree.map(np.asarray, model.params), reference(_RATE)
    trainer = Trainer(own := placed(model, layout), settings)
    steps = enumerate(_batches(own, settings, _SHORT, 4), 1)
    norms = [trainer.step(microbatches, step, _RATE).gradient_norm for step, microbatches in steps]
    with _on_the_cpu() as cpu:
        own = placed(model, cpu)

        @jax.jit
        def plain_step(params: Params, state: Any, batches: list[Microbatch]) -> tuple[Params, Any, jax.Array]:
            def loss(params: Params) -> Any:
                return sum(CrossEntropy(z_loss=0)(own.network(), params, batch, None)[0] for batch in batches)

            updates, state = plain.update(gradients := jax.grad(loss)(params), state, params)
            return optax.apply_updates(params, updates), state, optax.tree.norm(gradients)

        params, state, plain_norms = start, plain.init(start), []
        for batches in _batches(own, settings.model_copy(update={"microbatch_size": rows}), _SHORT, 4):
            params, state, norm = plain_step(params, state, batches)
            plain_norms.append(norm)
    ends = jax.tree.map(layout.to_host, trainer.state.params), params
    return _error(norms, plain_norms), tree_error(*(jax.tree.map(np.subtract, end, start) for end in ends))


def tree_error(found: Params, expected: Params) -> float:
    """Of the array that is furthest off."""
    errors = jax.tree.map(lambda a, b: np.linalg.norm(a - b) / np.linalg.norm(b), found, expected)
    return float(np.max(jax.tree.leaves(errors)))


def _error(found: Any, expected: Any) -> float:
    return float(np.max(np.abs(np.divide(found, np.asarray(expected)) - 1)))


def _batches(model: Model, settings: TrainSettings, examples: RandomExamples, count: int) -> list[list[Microbatch]]:
    with contextlib.closing(Loader([examples], model, settings)) as loader:
        return [loader.next_batch().microbatches for _ in range(count)]


@contextlib.contextmanager
def _on_the_cpu() -> Iterator[Layout]:
    with jax.default_device(cpu := jax.local_devices(backend="cpu")[0]):
        yield make_layout(devices=[cpu])
