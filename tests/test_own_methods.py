"""Methods and metrics from outside the package, with the examples that the manual walks through."""

import json
import math
import subprocess
import sys

import pytest

import t0x
from examples import calibration, custom_metric
from t0x.config.resolving import resolve
from t0x.evaluation.settings import EvalSettings
from tests.scripted import Scripted
from tests.support import ROOT, SAMPLE, read_lines

REVIEW = {
    "name": "review",
    "jinja": "Review: {{ text }} ||| {{ answer_choices[label] }}",
    "answer_choices": "bad ||| good",
}
ROWS = [{"text": "dull", "label": 0}, {"text": "fine", "label": 1}, {"text": "slow", "label": 0}]
P_GOOD = {"Review: dull": 0.6, "Review: fine": 0.9, "Review: slow": 0.3}
P_GOOD |= {"Review: N/A": 0.7, "Review:": 0.8, "Review: [MASK]": 0.9}


@pytest.fixture(scope="module")
def biased(tiny_t5):
    return Scripted(tiny_t5, lambda text, choice: math.log(P_GOOD[text] if choice == "good" else 1 - P_GOOD[text]))


def test_calibration_by_hand(biased, tmp_path):
    """With no content, "good" gets 0.8. So "dull" becomes 0.4 / 0.2 for "bad", against 0.6 / 0.8."""
    given = {"data": ROWS, "templates": REVIEW}
    assert t0x.evaluate(biased, **given).tasks[0].accuracy == pytest.approx(200 / 3)
    t0x.evaluate(biased, method=calibration.ContextualCalibration, output_dir=tmp_path, **given)
    results = t0x.load_results(tmp_path)
    dull = results.predictions[0]
    assert results.tasks[0].accuracy == 100
    assert [list(map(math.exp, logs)) for logs in (dull.scores, dull.details["log_bias"], dull.final_scores)] == [
        pytest.approx(expected) for expected in ([0.4, 0.6], [0.2, 0.8], [2, 0.75])
    ]
    assert results.settings["parameters"] == {"contextual_calibration": {"content_free": ["N/A", "", "[MASK]"]}}
    assert "method=contextual_calibration" in str(results)
    with pytest.raises(t0x.T0xError, match="these results are of contextual_calibration"):
        results.normalized("token")
    with pytest.raises(t0x.T0xError, match="differs in parameters"):
        t0x.evaluate(biased, method=calibration.ContextualCalibration(["N/A"]), output_dir=tmp_path, **given)


def test_custom_metrics_by_hand(biased, tmp_path, monkeypatch):
    """Of "bad", "good", "bad", it says "good", "good", "bad". The two words share one of their seven letters each."""
    monkeypatch.setattr("t0x.reports.figures.render", lambda figure, kind: b"")
    metrics = [custom_metric.Matthews(), custom_metric.character_overlap]
    results = t0x.evaluate(biased, data=ROWS, templates=REVIEW, metrics=metrics, output_dir=tmp_path)
    expected = {
        "matthews": 100 * (1 * 1 - 1 * 0) / math.sqrt(2 * 1 * 2 * 1),
        "character_overlap": 100 * (2 / 7 + 2) / 3,
    }
    [saved] = json.loads((tmp_path / "results.json").read_text())["tasks"]
    assert ({name: saved[name] for name in expected}, saved["metric"]) == (pytest.approx(expected), "matthews")
    header, _, line = (text.split() for text in str(results).splitlines()[:3])
    assert [line[header.index(name)] for name in ("median", *expected)] == ["50.0", "50.0", "76.2"]
    report = t0x.compare({"a": tmp_path, "b": results})
    assert report.to_pandas("metrics")["character_overlap"].tolist() == pytest.approx([76.19] * 2, abs=0.01)
    assert "not a mean over rows, so there is no interval" in str(report)
    assert "character_overlap" in report.save(tmp_path / "report").read_text()
    assert "character_overlap, matthews." in results.normalized("raw").warnings[-1]
    assert results.normalized("raw", metrics).tasks == results.tasks


def test_a_custom_metric_serves_generated_answers(tiny_t5):
    metrics = custom_metric.character_overlap
    results = t0x.evaluate(
        Scripted(tiny_t5, lambda _: "bed"), data=ROWS, templates=REVIEW, method="generate", metrics=metrics
    )
    assert results.datasets[0].median == pytest.approx(100 * (2 / 3 + 2 / 7 + 2 / 3) / 3)


@pytest.mark.parametrize(("name", "shown"), [("calibration", "contextual_calibration"), ("custom_metric", "matthews")])
def test_the_examples_run_from_gin_and_their_results_open_without_them(
    monkeypatch, run, tiny_folder, tmp_path, name, shown
):
    monkeypatch.chdir(ROOT)
    flags = ["--model", tiny_folder, "--data_dir", SAMPLE, "--limit=3", "--output_dir", tmp_path]
    status, out, errors = run("eval", "--gin_file", ROOT / f"examples/{name}.gin", *flags)
    assert (status, shown in out) == (0, True), errors
    assert len(read_lines(tmp_path / "predictions.jsonl")) == 30
    code = "import sys, t0x; sys.modules['examples'] = None; print(t0x.load_results(sys.argv[1]))"
    assert (
        subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True, cwd=ROOT).stdout == out
    )


def test_gin_builds_t0xs_own_metrics_with_parameters():
    bindings = ["METRICS = ['bleu', @t0x.Rouge()]", "t0x.Rouge.stemming = True"]
    recorded = resolve(EvalSettings, [], bindings, overrides={"model": "", "method": "generate"}).recorded()
    assert (recorded["metrics"], recorded["parameters"]) == (["bleu", "rouge"], {"rouge": {"stemming": True}})


class Rank(t0x.Rank):
    pass


class OneScore(t0x.Rank):
    def query(self, example, encoding, settings):
        return super().query(example, encoding, settings)._replace(read=lambda scores: t0x.Answer([0.0]))


def median(prediction):
    return 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": Rank}, "t0x has a method named 'rank'"),
        ({"method": 3}, "A method is a name, or an object whose class extends t0x.Method"),
        ({"method": t0x.Method}, "does not define `query`"),
        ({"method": OneScore}, r"the method one_score gave the scores \[0.0\] for 2 choices"),
        ({"metrics": t0x.Metric()}, "defines neither `score` nor `compute`"),
        ({"metrics": [lambda p: 1, lambda p: 0]}, "a name of its own"),
        ({"metrics": lambda p: "high"}, "gave 'high', not a number"),
        ({"metrics": lambda p: math.nan}, "gave nan"),
        ({"metrics": lambda p: {"accuracy": 1}}, "'accuracy', and that name is taken"),
        ({"metrics": median}, "'median', and that name is taken"),
    ],
)
def test_a_faulty_object_is_named(biased, settings, message):
    with pytest.raises(t0x.T0xError, match=message):
        t0x.evaluate(biased, data=ROWS, templates=REVIEW, **settings)


def test_help_imports_nothing_heavy():
    code = "import sys; from t0x.cli.main import parse\ntry: parse(['eval', '--help'])\nfinally: print(*sys.modules)"
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT).stdout
    assert "{channel,flipped,generate,mcp,rank}" in out
    assert not {"jax", "numpy", "pydantic", "jinja2"} & set(out.split())
