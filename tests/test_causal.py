import json

import numpy as np
import pytest

import t0x
from t0x.prompts.template import Prompt
from t0x.scoring.decoder_passes import DecoderPasses
from t0x.scoring.request import Request
from t0x.settings import FeatureLengths, Settings
from t0x.training.pipeline.examples import Example
from t0x.training.pipeline.packing import RowShape
from t0x.training.settings import TrainSettings
from tests import slow_causal
from tests.support import ROOT, SAMPLE, loss_of, random_tokens, read_lines, split_batch


@pytest.fixture(scope="module", params=["gpt2", "llama"])
def folder(request, tmp_path_factory):
    return slow_causal.write_model(request.param, tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def model(folder):
    return t0x.load_model(folder)


@pytest.mark.parametrize("batch_tokens", [28, 1024])
def test_scores_equal_the_slow_method(folder, model, batch_tokens):
    """Few distinct tokens and some long prefixes, so that paths branch at every depth and cross many pieces."""
    generator = np.random.default_rng(0)
    prefixes = [(), random_tokens(generator, 30, 30, 400), random_tokens(generator, 100, 100, 400)]
    requests = [
        Request(prefix + random_tokens(generator, 12, 1, 4), [random_tokens(generator, 5, 1, 4) for _ in range(3)])
        for prefix in prefixes
        for _ in range(12)
    ] + [Request(random_tokens(generator, 110, 100, 400), [(3,)]) for _ in range(40)]
    scores = t0x.Scorer(model, batch_tokens=batch_tokens).score(requests)
    expected = [slow_causal.log_likelihood(folder, context, one) for context, own in requests for one in own]
    assert [score.log_likelihood for row in scores for score in row] == pytest.approx(expected, abs=3e-4)


def test_trees_that_are_read_side_by_side_score_as_the_slow_method_does(folder, model):
    generator = np.random.default_rng(1)
    requests = [((5, 6, *random_tokens(generator, 20, 8, 400)), [(7, 8, 9), (7, 3)]) for _ in range(45)]
    pairs = [(context, choice) for context, choices in requests for choice in choices]
    assert max(len(walk.trees) for walk in DecoderPasses(model.network(), 16).plan(pairs)) == 4
    scores = t0x.Scorer(model, batch_tokens=64).score(requests)
    expected = [slow_causal.log_likelihood(folder, *pair) for pair in pairs]
    assert [score.log_likelihood for row in scores for score in row] == pytest.approx(expected, abs=3e-4)


def test_a_shared_prefix_and_each_context_are_read_once(model):
    shots = tuple(range(100, 200))
    [walk] = DecoderPasses(model.network(), 64).plan(
        [((*shots, row, 7, 7), choice) for row in range(20) for choice in [(1, 2), (3, 4)]]
    )
    assert walk.size == 100 + 20 * (3 + 2)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_models_match_transformers(name):
    """The values were computed with transformers 5.27.1 in float32, one pair at a time, on lm-eval's tokens."""
    expected = json.loads((ROOT / "tests/transformers_scores.json").read_text())[name]
    results = t0x.evaluate(
        name, "sciq_Direct_Question", data_dir=SAMPLE, limit=4, shots=2, fixed_shots=True, chat_template=False
    )
    np.testing.assert_allclose([p.scores for p in results.predictions], expected, atol=2e-3, rtol=0)


def test_context_and_choice_are_encoded_together_with_no_eos(model):
    encode, encoding = model.vocabulary.encode, model.encoding(Settings())
    context, continuation, _ = encoding.pair(Prompt("The film is ", ""), "the best")
    assert (context, context + continuation) == (encode("The film is"), encode("The film is  the best"))
    assert encoding.training_pair(Prompt("The film is ", ""), "the best").continuation == (*continuation, 1)


def test_a_long_context_loses_its_start_but_not_its_bos(model):
    text, start = "a b c " * 200 + "the end", model.vocabulary.start
    context, continuation, truncated = model.encoding(Settings()).pair(Prompt(text, ""), "yes")
    assert (len(context + continuation), truncated) == (slow_causal.POSITIONS + 1, True)
    assert context == start + model.vocabulary.encode(text)[len(start) - len(context) :]


def test_channel_scores_the_same_text_for_labels_of_any_length(model):
    prompt = Prompt("a b c " * 200, "", ("no", "a very much longer label"))
    pairs = [
        model.encoding(Settings(task_feature_lengths=FeatureLengths().swapped())).pair(prompt, choice, "channel")
        for choice in prompt.choices
    ]
    assert pairs[0].continuation == pairs[1].continuation
    assert [pair.context for pair in pairs] == list(map(model.vocabulary.encode, prompt.choices))


@pytest.mark.parametrize("method", ["rank", "channel"])
def test_methods_score_what_they_say(folder, model, method):
    [line] = t0x.evaluate(model, "super_glue/copa", data_dir=SAMPLE, limit=1, cloze=True, method=method).predictions
    for choice, score in zip(line.choices, line.scores, strict=True):
        first, second = (line.input, choice) if method == "rank" else (choice, line.input)
        context, whole = model.vocabulary.encode(first), model.vocabulary.encode(f"{first} {second}")
        assert score == pytest.approx(slow_causal.log_likelihood(folder, context, whole[len(context) :]), abs=1e-3)


def test_mcp_scores_a_space_and_a_letter():
    scorer = t0x.Scorer(t0x.load_model("openai-community/gpt2"))
    [line] = t0x.evaluate(scorer, "super_glue/copa", data_dir=SAMPLE, limit=1, method="mcp").predictions
    [scores] = scorer.score([Request(scorer.model.vocabulary.encode(line.input), [(317,), (347,)])])
    assert line.scores == pytest.approx([score.log_likelihood for score in scores])


@pytest.mark.parametrize(
    ("settings", "message"), [({"method": "flipped"}, "sentinels"), ({"input_eos": True}, "is for T5")]
)
def test_what_needs_t5_is_refused(model, settings, message):
    with pytest.raises(t0x.T0xError, match=message):
        t0x.evaluate(model, "super_glue/rte", data_dir=SAMPLE, **settings)


def test_the_loss_is_on_targets_alone(folder, model):
    rows = [[Example((5, 6, 7), (8, 9, 1)), Example((9,), (3, 1))], [Example((2, 2), (1,))]]
    settings = TrainSettings(
        model_dir="", mixture_or_task_name="", batch_size=2, task_feature_lengths={"inputs": 8, "targets": 8}
    )
    [batch] = split_batch(rows, RowShape(settings.task_feature_lengths, joined=True), settings)
    loss = loss_of(model.params, model.network(), batch)
    assert loss == pytest.approx(
        -sum(slow_causal.log_likelihood(folder, *e[:2]) for row in rows for e in row), rel=1e-5
    )


def test_flan_style_tuning_holds_out_a_family(folder, model, tmp_path):
    summary = t0x.finetune(
        "experiments/flan_small.gin", gin_bindings=["HELD_OUT_FAMILY = 'sentiment'"], model_dir=tmp_path,
        initial_checkpoint_path=folder, data_dir=SAMPLE, skip_missing=True, train_steps=8, learning_rate=0.02,
        task_feature_lengths={"inputs": 192, "targets": 64}, eval_sample=4,
    )  # fmt: skip
    tuned = t0x.load_model(tmp_path)
    assert (tuned.trained_on, tuned.config, tuned.vocabulary.model) == (("sciq",), model.config, model.vocabulary.model)
    assert summary.validation[-1].keys() == {
        "step",
        "loss",
        "rotten_tomatoes validation",
        "selection_score",
        "selection_basis",
    }
    assert summary.validation[-1]["loss"] < summary.validation[0]["loss"]
    assert len(read_lines(tmp_path / "metrics.jsonl")) == 8
