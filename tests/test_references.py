"""Parity with transformers and T5X, through values that they computed."""

import itertools
import json

import pytest

import t0x
from t0x.scoring.request import Request
from tests.support import read_lines

SIX_EXAMPLES = """
import json, seqio, tensorflow as tf
examples = json.load(open({path!r}))["examples"]
signature = dict.fromkeys(["inputs", "targets"], tf.TensorSpec([None], tf.int32))
source = seqio.FunctionDataSource(
    lambda split, shuffle_files, seed=0: tf.data.Dataset.from_generator(lambda: examples, output_signature=signature),
    ["train"],
)
feature = seqio.Feature(seqio.PassThroughVocabulary(256), add_eos=False)
seqio.TaskRegistry.add("six_examples", source, dict.fromkeys(signature, feature))
"""


@pytest.fixture
def expected(shared):
    return json.loads((shared / "reference/t5x/expected.json").read_text())


def scores_of(checkpoint, expected):
    requests = [Request(example["inputs"], [example["targets"]]) for example in expected["examples"]]
    return [score.log_likelihood for (score,) in t0x.Scorer(t0x.load_model(checkpoint)).score(requests)]


@pytest.mark.parametrize("name", ["google/flan-t5-small", "google-t5/t5-small"])
def test_rank_scores_match_transformers(shared, name):
    from t0x.tasks.mixtures import catalog_tasks

    references = read_lines(shared / f"reference/rank.{name.split('/')[1]}.jsonl")
    asked = {(reference["dataset"], reference["template"]) for reference in references}
    tasks = [task.name for task in catalog_tasks() if (task.dataset.name, task.template.name) in asked]
    limit = 1 + max(reference["row"] for reference in references)
    predictions = t0x.evaluate(name, tasks, data_dir=shared / "data", limit=limit, input_eos=False).predictions
    scores = {(p.dataset, p.split, p.template, p.row): p.scores for p in predictions}
    for reference in references:
        key = tuple(reference[field] for field in ("dataset", "split", "template", "row"))
        assert scores[key] == pytest.approx(reference["scores"], abs=2e-3)


@pytest.mark.parametrize(
    ("folder", "key"), [("checkpoint_0", "scores_before"), ("checkpoint_5", "scores_after"), ("", "scores_after")]
)
def test_both_t5x_layouts_give_t5xs_scores(shared, expected, folder, key):
    assert scores_of(shared / "reference/t5x" / folder, expected) == pytest.approx(expected[key], rel=1e-4)


def test_a_t5x_checkpoint_asks_for_a_vocabulary(shared):
    with pytest.raises(t0x.T0xError, match="--vocabulary"):
        t0x.evaluate(shared / "reference/t5x/checkpoint_5", "super_glue/rte", data_dir=shared / "data", limit=1)


def test_five_steps_match_t5x_and_a_sixth_continues_from_its_state(shared, expected, tmp_path, monkeypatch):
    (tmp_path / "six_examples.py").write_text(SIX_EXAMPLES.format(path=str(shared / "reference/t5x/expected.json")))
    monkeypatch.chdir(tmp_path)

    def train(name, start, **steps):
        t0x.finetune(
            model_dir=name, initial_checkpoint_path=shared / "reference/t5x" / start, dropout_rate=0,
            mixture_or_task_module="six_examples", mixture_or_task_name="six_examples", batch_size=6, pack=False,
            shuffle=False, task_feature_lengths={"inputs": 160, "targets": 32}, **steps,
        )  # fmt: skip
        return {line["step"]: line["loss"] * line["target_tokens"] for line in read_lines(f"{name}/metrics.jsonl")}

    whole = train("whole", "checkpoint_0", train_steps=8, checkpoint_period=5)
    assert list(itertools.islice(whole.values(), 5)) == pytest.approx(expected["losses"], rel=1e-4)
    assert scores_of("whole/checkpoints/5", expected) == pytest.approx(expected["scores_after"], rel=1e-4)
    rest = train("rest", "checkpoint_5", train_steps_relative=3)
    assert rest == pytest.approx({step: whole[step] for step in (6, 7, 8)}, rel=2e-5)
