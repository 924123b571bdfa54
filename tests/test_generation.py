import dataclasses

import numpy as np
import pytest

import t0x
from t0x.checking import slow_t5
from t0x.ops.attention import attend, masked
from t0x.ops.compute import Compute
from t0x.ops.cross_attention import PAGE, attend_folded, paged
from t0x.scoring import pool
from t0x.scoring.contexts import plan_readings
from t0x.scoring.steps import Runner
from tests import slow_causal
from tests.support import SAMPLE, random_tokens, write_rows


def ends_early(tokens):
    return tokens[-1] % 32 == 0


def requests(longest, most_tokens):
    """More than the slots, with a context of one token, a repeat, and outputs that outgrow the first cache."""
    generator = np.random.default_rng(0)
    own = [(random_tokens(generator, longest, 1, 400), int(generator.integers(1, most_tokens))) for _ in range(14)]
    return [*own, ((5,), 4), own[0]]


def assert_stopped_in_time(outputs, asked):
    for tokens, (_, limit) in zip(outputs, asked, strict=True):
        assert len(tokens) == limit or (len(tokens) < limit and ends_early(tokens))
        assert not any(ends_early(tokens[:end]) for end in range(1, len(tokens)))


def test_t5_generates_what_the_slow_method_does(tiny):
    asked = requests(150, 50)
    outputs = t0x.Scorer(tiny, batch_tokens=64).generate(asked, ends_early)
    for tokens, (context, _) in zip(outputs, asked, strict=True):
        assert tokens == tuple(slow_t5.log_probabilities(tiny, context, tokens).argmax(axis=1))
    assert_stopped_in_time(outputs, asked)
    assert max(map(len, outputs)) > 32


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_decoder_generates_what_its_scorer_finds_most_likely(kind, tmp_path):
    scorer = t0x.Scorer(t0x.load_model(slow_causal.write_model(kind, tmp_path)), batch_tokens=64)
    asked = requests(80, 40)
    outputs = scorer.generate(asked, ends_early)
    scores = scorer.score([(context, [tokens]) for (context, _), tokens in zip(asked, outputs, strict=True)])
    assert all(score.is_greedy for (score,) in scores)
    assert_stopped_in_time(outputs, asked)


def test_two_pools_with_pages_generate_what_the_slow_method_does(tiny, monkeypatch):
    generator, shapes, step = np.random.default_rng(1), [], pool.Pool.step
    monkeypatch.setattr(pool.Pool, "step", lambda own, shape: shapes.append((own, shape)) or step(own, shape))
    asked = [(random_tokens(generator, 40 if n else 180, 1 if n else 170, 400), 1 + n % 4) for n in range(40)]
    outputs = t0x.Scorer(tiny, batch_tokens=64).generate(asked, ends_early)
    for tokens, (context, _) in zip(outputs, asked, strict=True):
        assert tokens == tuple(slow_t5.log_probabilities(tiny, context, tokens).argmax(axis=1))
    assert_stopped_in_time(outputs, asked)
    assert len({own for own, _ in shapes}) == 2
    assert {shape.is_paged for _, shape in shapes} == {True, False}


@pytest.mark.parametrize(("groups", "cap", "lie_transposed"), [(4, None, False), (2, 3.0, True)])
def test_folded_attention_over_pages_is_attention_over_projected_keys(groups, cap, lie_transposed):
    def normal(*shape, generator=np.random.default_rng(0)):  # noqa: B008 (one generator for all)
        return generator.normal(size=shape).astype(np.float32)

    queries, memory, kernels = normal(3, 2, 4, 8), normal(3, 3 * PAGE, 16), normal(2, 16, groups, 8) / 4
    bias = masked(np.arange(3 * PAGE) < np.array([5, 2 * PAGE + 1, PAGE])[:, None, None].repeat(2, axis=1))
    expected = attend(Compute(), queries, *np.einsum("rke,negd->nrkgd", memory, kernels), bias, cap)
    pages = paged(bias, memory, np.array([0, 3, 4, 5, 6, 9, 9]))
    for own, read in ((bias, memory), (pages, memory * np.nan)):
        np.testing.assert_allclose(
            attend_folded(Compute(), queries, read, *kernels.reshape(2, 16, -1), own, cap, lie_transposed),
            expected,
            atol=1e-4,
        )


def test_a_prefix_that_contexts_share_is_read_once(tmp_path):
    model, generator = t0x.load_model(slow_causal.write_model("llama", tmp_path)), np.random.default_rng(0)
    shots = random_tokens(generator, 60, 60, 400)
    contexts = [shots[:30], shots, *(shots + random_tokens(generator, 6, 1, 400) for _ in range(6))]
    planned = dict(plan_readings(Runner(model.network(), {}, None, None, 1024), contexts))
    assert len({context.reading for context in planned.values()}) == 1
    assert {tuple(context.sources[:30]) for context in planned.values()} == {tuple(range(30))}
    scorer = t0x.Scorer(model)
    outputs = scorer.generate([(context, 5) for context in contexts], ends_early)
    scores = scorer.score([(context, [tokens]) for context, tokens in zip(contexts, outputs, strict=True)])
    assert all(score.is_greedy for (score,) in scores)


def test_weights_with_nan_are_refused(tiny):
    broken = tiny.params | {"token_embedder": {"embedding": tiny.params["token_embedder"]["embedding"] * np.nan}}
    with pytest.raises(t0x.T0xError, match="non-finite"):
        t0x.Scorer(dataclasses.replace(tiny, params=broken)).generate([((5,), 2)], ends_early)


def test_each_template_gets_the_metrics_that_it_names(tmp_path):
    rows = [{"word": "Germany", "answer": "berlin."}, {"word": "France", "answer": "paris"}]
    jinja = "What is the capital of {{ word }}? ||| {{ answer }}"
    templates = [{"name": name, "jinja": jinja, "metrics": [name]} for name in ("BLEU", "ROUGE", "Squad")]
    t0x.evaluate(
        "google/flan-t5-small", data=rows, templates=templates, method="generate", input_eos=True, output_dir=tmp_path
    )
    results = t0x.load_results(tmp_path)
    answers = [p.prediction for p in results.predictions[:2]]
    assert [list(task.text_metrics) for task in results.tasks] == [
        ["bleu"],
        ["rouge1", "rouge2", "rougeL", "rougeLsum"],
        ["em", "f1"],
    ]
    assert [(result.metric, result.prompts) for result in results.datasets] == [
        ("bleu", 1),
        ("rougeLsum", 1),
        ("f1", 1),
    ]
    assert results.tasks[2].accuracy == 50 * ((answers[0] == "berlin.") + (answers[1] == "paris"))


def test_lambada_is_generated_and_judged_by_its_last_word(tmp_path):
    texts = ["one two three one two three one two three one two three", "one two three one two three one two banana"]
    write_rows(tmp_path, "lambada", "test", [{"text": text} for text in texts])
    results = t0x.evaluate("openai-community/gpt2", "lambada_no_prompt", data_dir=tmp_path)
    assert results.settings["method"] == "generate"
    assert [(p.target, p.prediction.split()[0], p.is_correct) for p in results.predictions] == [
        ("three", "three", True),
        ("banana", "three", False),
    ]
    with pytest.raises(t0x.T0xError, match="Evaluate them apart"):
        t0x.evaluate("openai-community/gpt2", "lambada,sciq", data_dir=SAMPLE)
