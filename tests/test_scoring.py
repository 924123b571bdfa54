import dataclasses
import gc

import jax
import numpy as np
import pytest

from t0x import Scorer, T0xError
from t0x.checking import slow_t5
from t0x.models.families.t5 import T5
from t0x.models.model import Model
from t0x.models.weights import fresh_weights
from t0x.scoring.planner import plan_batches
from t0x.scoring.prefix_tree import build_trees
from t0x.scoring.request import Request
from tests.support import TINY, random_tokens, tiny_model


def random_requests(seed, count, longest=150):
    """Choices over three tokens, so that many share a prefix, are a prefix of another, or are identical."""
    generator = np.random.default_rng(seed)
    return [
        Request(
            random_tokens(generator, longest),
            [random_tokens(generator, 6, vocab_size=5) for _ in range(generator.integers(1, 6))],
        )
        for _ in range(count)
    ]


def trees_of(context, choices, max_positions):
    return build_trees([((0,), choice) for choice in choices], max_positions, context)


def flat(scores):
    return [score.log_likelihood for row in scores for score in row]


def slowly(model, requests):
    return [slow_t5.log_likelihood(model, context, choice) for context, choices in requests for choice in choices]


@pytest.fixture(scope="module")
def scorer(tiny):
    return Scorer(tiny)


def test_prefix_tree_by_hand():
    (tree,) = trees_of((5,), [(8, 9, 1), (7, 1), (8, 9, 1)], 99)
    assert (tree.tokens, tree.depths, tree.subtree_ends) == ([0, 7, 8, 9], [0, 1, 1, 2], [4, 2, 4, 4])
    assert tree.paths == {((0,), (7, 1)): [0, 1], ((0,), (8, 9, 1)): [0, 2, 3]}


@pytest.mark.parametrize("seed", range(20))
def test_each_path_sees_its_own_prefix_and_nothing_else(seed):
    generator = np.random.default_rng(seed)
    choices = [random_tokens(generator, 5, vocab_size=5) for _ in range(30)]
    trees = list(trees_of((5,), choices, 12))
    assert sorted(choice for tree in trees for _, choice in tree.paths) == sorted(set(choices))
    for tree in trees:
        assert len(tree) <= 12
        for (_, choice), path in tree.paths.items():
            seen = [j for j in range(len(tree)) if j <= path[-1] < tree.subtree_ends[j]]
            assert seen == path
            assert [tree.tokens[j] for j in seen] == [0, *choice[:-1]]


@pytest.mark.parametrize("longest", [20, 200, 1500])
def test_plans_hold_every_tree_once_in_few_full_shapes(longest):
    trees = [tree for request in random_requests(0, 1000, longest) for tree in trees_of(*request, 512)]
    batches = plan_batches(trees, 1024)
    rows = [(batch, row) for batch in batches for row in batch.rows]
    assert sorted(id(tree) for _, row in rows for tree in row) == sorted(map(id, trees))
    assert all(sum(len(t.context) for t in row) <= b.length and sum(map(len, row)) <= b.positions for b, row in rows)
    assert sum(len(tree.context) for tree in trees) / sum(batch.length for batch, _ in rows) > 0.9
    assert len({batch.shape for batch in batches}) < 25


def test_scores_equal_the_slow_method(tiny, scorer):
    requests = random_requests(0, 30)
    assert flat(scorer.score(requests)) == pytest.approx(slowly(tiny, requests), abs=2e-4)


def test_t5_1_0_equals_the_slow_method():
    model, requests = tiny_model(gated=False, activation="relu", logits_via_embedding=True), random_requests(1, 5, 60)
    assert flat(Scorer(model).score(requests)) == pytest.approx(slowly(model, requests), abs=2e-4)


def test_many_and_long_choices(tiny, scorer):
    generator = np.random.default_rng(0)
    many, long = [random_tokens(generator, 9, 8) for _ in range(80)], [random_tokens(generator, 600, 600)]
    requests = [Request((3, 4), many), Request((5,), long)]
    assert flat(scorer.score(requests)) == pytest.approx(slowly(tiny, requests), rel=1e-5)


def test_scores_do_not_depend_on_order_company_or_batch_size(tiny, scorer):
    requests = random_requests(0, 30)
    together = scorer.score(requests)
    assert scorer.score(requests[::-1])[::-1] == together
    assert flat(scorer.score(requests[:1])) == pytest.approx(flat(together[:1]), abs=1e-4)
    assert flat(Scorer(tiny, batch_tokens=8).score(requests[:8])) == pytest.approx(flat(together[:8]), abs=1e-4)


def test_greedy_flag_and_token_count(tiny, scorer):
    best = ()
    for _ in range(3):
        best += (int(slow_t5.log_probabilities(tiny, (7, 8), (*best, 0))[-1].argmax()),)
    [scores] = scorer.score([Request((7, 8), [best, (best[0], best[1] + 1, best[2]), best[:1]])])
    assert [(score.tokens, score.is_greedy) for score in scores] == [(3, True), (3, False), (1, True)]


def test_bfloat16_is_close_but_not_float32(tiny, scorer):
    requests = random_requests(2, 5, 60)
    difference = np.abs(np.subtract(flat(Scorer(tiny, "bfloat16").score(requests)), flat(scorer.score(requests))))
    assert 1e-4 < difference.max() < 0.3


def test_float16_is_refused_with_the_reason(tiny):
    with pytest.raises(T0xError, match="overflow"):
        Scorer(tiny, "float16")


@pytest.mark.parametrize(
    "request_", [Request((), [(1,)]), Request((1,), [()]), Request((512,), [(1,)]), Request((1,), [(-1,)])]
)
def test_impossible_tokens_are_refused(scorer, request_):
    with pytest.raises(T0xError, match="Request 0"):
        scorer.score([request_])


def test_nothing_to_score(scorer):
    assert scorer.score([Request((1,), [])]) == [[]]


@pytest.mark.parametrize(("heads", "batch_tokens"), [(1, 64), (2, 512)])
def test_bfloat16_at_sizes_that_need_the_cpus_real_kernels(heads, batch_tokens):
    """XLA fails only when it runs a bfloat16 product that it has no kernel for, and thin shapes are the risk."""
    config = dataclasses.replace(TINY, emb_dim=128, num_heads=heads, head_dim=64, mlp_dim=64, num_encoder_layers=1)
    model, generator = Model("wide", config, fresh_weights(T5(config))), np.random.default_rng(0)
    rounded, exact = (Scorer(model, dtype, batch_tokens) for dtype in ("bfloat16", "float32"))
    for length, choice in [(20, 1), (300, 1), (60, 70)]:
        requests = [(random_tokens(generator, length, length), [random_tokens(generator, choice, choice)])] * 2
        assert flat(rounded.score(requests)) == pytest.approx(flat(exact.score(requests)), rel=0.02)
    starts = [(random_tokens(generator, 90), 3) for _ in range(6)]
    outputs = [scorer.generate(starts, lambda _: False) for scorer in (rounded, exact)]
    assert sum(a == b for a, b in zip(*outputs, strict=True)) >= 4


def test_scoring_leaves_the_collector_on_and_no_arrays_for_it(scorer):
    """It is paused during a call, so an array caught in a cycle would stay in memory until the end."""
    requests = random_requests(0, 30)

    def work():
        scorer.score(requests)
        scorer.generate([(context, 3) for context, _ in requests[:2]], lambda _: False)

    work()
    assert gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        before = len(jax.live_arrays())
        work()
        assert (len(jax.live_arrays()), gc.isenabled()) == (before, False)
    finally:
        gc.enable()
