import dataclasses
import pickle
import shutil

import jax
import pytest

import t0x
from t0x.evaluation import inference
from tests.support import ROOT, SAMPLE, read_lines

TASK = {"tasks": "super_glue/rte", "data_dir": SAMPLE}


class Counting(t0x.Scorer):
    """Dies in place of call number `fatal`."""

    calls, fatal = 0, None

    def score(self, *arguments):
        self.calls += 1
        if self.calls == self.fatal:
            raise KeyboardInterrupt
        return super().score(*arguments)


@pytest.fixture
def stopped(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(inference, "CALLS_PER_CHUNK", 1)
    scorer = Counting(tiny)
    whole = t0x.evaluate(scorer, **TASK)
    parts, scorer.calls, scorer.fatal = scorer.calls, 0, 4
    with pytest.raises(KeyboardInterrupt):
        t0x.evaluate(scorer, output_dir=tmp_path, **TASK)
    scorer.calls, scorer.fatal = 0, None
    return scorer, whole, parts


def test_a_killed_evaluation_continues(stopped, tmp_path):
    scorer, whole, parts = stopped
    next((tmp_path / "unfinished").iterdir()).write_text("[[[-1.5, 2")
    assert t0x.evaluate(scorer, output_dir=tmp_path, **TASK).predictions == whole.predictions
    assert scorer.calls == parts - 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["predictions.jsonl", "results.json"]


def test_another_evaluation_leaves_a_stopped_ones_work(stopped, tmp_path):
    kept = sorted((tmp_path / "unfinished").iterdir())
    t0x.evaluate(stopped[0], "super_glue/copa", data_dir=SAMPLE, output_dir=tmp_path)
    assert sorted((tmp_path / "unfinished").iterdir()) == kept


def test_nothing_is_reused_after_one_weight_or_the_tokens_change(stopped, tiny, tmp_path):
    scorer, whole, parts = stopped
    params = jax.tree.map(lambda weight: weight, tiny.params)
    params["decoder"]["decoder_norm"]["scale"] = params["decoder"]["decoder_norm"]["scale"].at[3].add(1e-6)
    scorer.use(dataclasses.replace(tiny, params=params))
    scorer.fatal = parts
    with pytest.raises(KeyboardInterrupt):  # Which it reaches only by scoring every part.
        t0x.evaluate(scorer, output_dir=tmp_path, **TASK)
    scorer.use(tiny)
    scorer.fatal = None
    with_eos = t0x.evaluate(scorer, output_dir=tmp_path, input_eos=True, **TASK).predictions
    assert all(a.scores != b.scores for a, b in zip(with_eos, whole.predictions, strict=True))


def test_results_in_a_notebook(tiny):
    results = t0x.evaluate(
        tiny,
        data=[{"a": "x"}],
        templates={"name": "<b>", "jinja": "{{ a }} ||| No", "answer_choices": "No ||| Yes"},
        split="<i>",
    )
    assert "<table>" in results._repr_html_()
    assert "<i>" not in results._repr_html_()
    assert results.to_pandas()["template"].tolist() == ["<b>"]
    assert results.to_pandas("predictions")["target_text"].tolist() == ["No"]
    assert pickle.loads(pickle.dumps(results)) == results


def test_format_1_still_opens_and_its_run_continues(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/format_1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    old = t0x.load_results("results")
    new = t0x.evaluate("run", old.settings["tasks"], data_dir=SAMPLE, limit=3)
    assert [p.scores for p in old.predictions] == [pytest.approx(p.scores, abs=1e-4) for p in new.predictions]
    assert (old.datasets, len(str(t0x.compare(old, new))) > 0) == (new.datasets, True)
    t0x.finetune("run/config.gin", data_dir=SAMPLE, train_steps=3)
    expected = read_lines("uninterrupted.jsonl")
    assert [x["loss"] for x in read_lines("run/metrics.jsonl")] == pytest.approx(
        [x["loss"] for x in expected], rel=1e-5
    )
