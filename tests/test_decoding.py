"""Beam search and sampling, on tokens."""

import dataclasses
import json
from collections import Counter

import jax
import numpy as np
import pytest
from numpy.random import default_rng

import t0x
from t0x.checking import slow_t5
from t0x.scoring.cached_tree import CachedTree
from t0x.scoring.decoding.base import Continuation
from t0x.scoring.decoding.blocks import in_blocks, top_k
from tests import beam_answers
from tests.support import ROOT, random_tokens

ANSWERS = json.loads((ROOT / "tests/beam_answers.json").read_text())


def ends_early(tokens):
    return tokens[-1] % 32 == 0


@pytest.fixture(scope="module")
def scorers(tiny, tmp_path_factory):
    """With fewer slots than rows."""
    decoders = {kind: beam_answers.write_model(kind, tmp_path_factory.mktemp(kind)) for kind in ("gpt2", "llama")}
    models = {"t5": tiny} | {kind: t0x.load_model(folder) for kind, folder in decoders.items()}
    return {kind: t0x.Scorer(model, batch_tokens=128) for kind, model in models.items()}


@pytest.mark.parametrize(
    ("case", "expected"), list(zip(beam_answers.CASES, ANSWERS, strict=True)), ids=map(str, beam_answers.CASES)
)
def test_beam_search_gives_the_texts_and_scores_of_transformers_and_of_t5x(scorers, case, expected):
    rule, kind, beams, penalty = case
    requests = [(context, beam_answers.LIMIT) for context in beam_answers.CONTEXTS]
    search = t0x.BeamSearch(beams, penalty, rule, num_outputs=beams)
    rows = scorers[kind].decode(requests, lambda tokens: tokens[-1] == expected["eos"], search)
    for ours, theirs in zip(rows, expected["outputs"], strict=True):
        assert [list(output.tokens) for output in ours[: len(theirs)]] == [tokens for tokens, _ in theirs]
        assert [output.score for output in ours[: len(theirs)]] == pytest.approx([x for _, x in theirs], abs=1e-3)
    assert len({len(output.tokens) for row in rows for output in row}) > 2


@pytest.mark.parametrize("kind", ["t5", "llama"])
@pytest.mark.parametrize(
    "way", [t0x.BeamSearch(4, 1, num_outputs=4), t0x.Sampling(2, num_outputs=4)], ids=["beams", "samples"]
)
def test_branches_that_share_a_cache_score_as_they_would_alone(scorers, kind, way):
    """Long enough for the cache to grow and for its places to be reused, with a context of one token."""
    generator = np.random.default_rng(0)
    requests = [((5,), 45), *((random_tokens(generator, 30, 1, 400), int(generator.integers(1, 45))) for _ in range(6))]
    rows = scorers[kind].decode(requests, ends_early, way)
    alone = scorers[kind].score(
        [(context, [x.tokens for x in row]) for (context, _), row in zip(requests, rows, strict=True)]
    )
    for (_, limit), row, scores in zip(requests, rows, alone, strict=True):
        expected = [score.log_likelihood / (1 if way.is_random else score.tokens) for score in scores]
        assert [output.score for output in row] == pytest.approx(expected, rel=1e-4)
        for tokens, _ in row:
            assert len(tokens) == limit or (len(tokens) < limit and ends_early(tokens))
            assert not any(ends_early(tokens[:end]) for end in range(1, len(tokens)))
    assert max(len(output.tokens) for row in rows for output in row) > 32


@pytest.mark.parametrize("penalty", [-0.5, 0.0, 1.0])
def test_a_search_that_can_stop_sooner_for_one_output_gives_the_best_of_all(penalty):
    def search(num_outputs, seed):
        way = t0x.BeamSearch(3, penalty, num_outputs=num_outputs)
        [own], generator, steps = way.searches(Continuation((5,), 12), lambda x: x[-1] == 0), default_rng(seed), 0
        while not own.outputs:
            own.advance([list(range(8))] * 3, np.log(generator.dirichlet([0.5] * 8, 3)).tolist())
            steps += 1
        return own.outputs[0], steps

    (ones, few), (bests, many) = (zip(*(search(count, seed) for seed in range(200)), strict=True) for count in (1, 3))
    assert ones == bests
    assert sum(few) < sum(many)


def test_a_place_that_no_beam_goes_through_is_used_again():
    tree = CachedTree(1, 2)
    tree.take(np.zeros(1, int), 8)
    tree.start(0, 1)
    assert tree.grow(np.array([[1, 1]])).slots.tolist() == [[1, 2]]
    tree.branch({0: [1, 1]})
    past = tree.grow(np.array([[2, 2]]))
    assert past.slots.tolist() == [[1, 3]]
    assert (past.subtree_ends - past.subtree_starts).tolist() == [[2, 0, 2, 0, 0, 0, 0, 0]]


@pytest.mark.parametrize(("size", "k"), [(5, 5), (300, 10), (5000, 10), (5000, 200)])
def test_top_k_by_blocks_is_that_of_a_sort(size, k):
    logits = np.random.default_rng(0).normal(size=(3, size)).astype(np.float32)
    assert top_k(in_blocks(logits), k)[1].tolist() == np.argsort(-logits)[:, :k].tolist()


def cut_down(log_probabilities, way):
    """The distribution that should be drawn from, by a sort."""
    weights = np.exp(log_probabilities / way.temperature)
    kept = np.argsort(-weights)[: way.top_k]
    shares = weights[kept] / weights[kept].sum()
    kept = kept[: np.searchsorted(shares.cumsum(), way.top_p or 2) + 1]
    return np.where(np.isin(np.arange(len(weights)), kept), weights, 0) / weights[kept].sum()


def assert_fits(tokens, probabilities):
    """By Pearson's statistic, with rare tokens pooled, to within four of its standard deviations."""
    counts, expected = np.bincount(tokens, minlength=len(probabilities)), len(tokens) * probabilities
    assert not counts[probabilities == 0].any()
    is_rare = expected < 5
    counts, expected = (np.append(x[~is_rare], x[is_rare].sum()) for x in (counts, expected))
    statistic, freedom = ((counts - expected) ** 2 / np.maximum(expected, 1)).sum(), len(counts) - 1
    assert statistic < freedom + 4 * (2 * freedom) ** 0.5 + 4


WAYS = [
    {},
    {"temperature": 0.5},
    {"top_k": 7},
    {"top_p": 0.9},
    {"top_p": 0.3},
    {"temperature": 1.7, "top_k": 40, "top_p": 0.6},
]


@pytest.mark.parametrize("options", WAYS, ids=str)
def test_drawn_tokens_fit_their_probabilities(options):
    way, count = t0x.Sampling(**options, sort="sampled"), 8000
    logits = 1.5 * np.random.default_rng(0).normal(size=300).astype(np.float32)
    tokens, scores = jax.jit(way.candidates)(np.tile(logits, (count, 1)), jax.random.split(jax.random.key(0), count))
    tokens, expected = np.asarray(tokens[:, 0]), cut_down(logits, way)
    assert_fits(tokens, expected)
    np.testing.assert_allclose(scores[:, 0], np.log(expected[tokens]), atol=1e-4)
    with pytest.raises(AssertionError):  # The check tells a temperature that is a fifth off.
        assert_fits(tokens, cut_down(logits, dataclasses.replace(way, temperature=1.2 * way.temperature)))


def test_sampled_texts_fit_the_models_probabilities_at_each_step(tiny, scorers):
    context, way = (7, 8, 9), t0x.Sampling(0.8, top_k=6, top_p=0.8, num_outputs=1500)
    [row] = scorers["t5"].decode([(context, 2)], lambda _: False, way)
    first, second = np.array([output.tokens for output in row]).T
    for token, _ in Counter(first.tolist()).most_common(2):
        before, after = slow_t5.log_probabilities(tiny, context, [token, 0])
        assert_fits(first, cut_down(before, way))
        assert_fits(second[first == token], cut_down(after, way))


@pytest.mark.parametrize("kind", ["t5", "llama"])
def test_a_sample_depends_on_its_seed_key_and_number_alone(scorers, kind):
    def texts(requests, **options):
        rows = scorers[kind].decode(requests, ends_early, t0x.Sampling(top_p=0.9, **options))
        return [[output.tokens for output in row] for row in rows]

    requests = [((5, 6, 7), 8, key) for key in range(6)]
    three = texts(requests, num_outputs=3)
    assert len({text for row in three for text in row}) == 18
    assert texts(requests[::-2]) == [row[:1] for row in three[::-2]]
    assert texts(requests[4:5], num_outputs=11)[0][:3] == three[4]
    assert texts([request[:2] for request in requests], num_outputs=3) == three
    assert texts(requests[::-2], seed=1) != texts(requests[::-2])


def test_extreme_sampling_is_greedy(scorers):
    requests = [((5, 6, 7), 6), ((9,), 6)]
    for options in ({"temperature": 1e-300}, {"top_k": 1}, {"top_p": 1e-300}):
        rows = scorers["t5"].decode(requests, ends_early, t0x.Sampling(**options))
        assert [output.tokens for (output,) in rows] == scorers["t5"].generate(requests, ends_early)


@pytest.mark.parametrize("way", [t0x.BeamSearch(2), t0x.Sampling(top_k=3, top_p=0.5)], ids=["beams", "samples"])
def test_weights_with_nan_are_refused(tiny, way):
    broken = tiny.params | {"token_embedder": {"embedding": tiny.params["token_embedder"]["embedding"] * np.nan}}
    with pytest.raises(t0x.T0xError, match="non-finite"):
        t0x.Scorer(dataclasses.replace(tiny, params=broken)).decode([((5,), 2)], ends_early, way)
