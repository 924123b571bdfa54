import csv
import dataclasses
import io
import shutil
import statistics
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.text import Text

import t0x
from t0x.errors import T0xError
from t0x.evaluation.aggregation import TaskResult, summarize
from t0x.evaluation.predictions import Prediction
from t0x.evaluation.results import Results
from t0x.reports import bootstrap, figures
from t0x.reports.formats import Table
from t0x.reports.report import compare
from tests.support import ROOT, SAMPLE


def prompt(outcomes, template="p", dataset="quiz", split="validation", **changes):
    """A character for each row: 1 is right, 0 wrong, x invalid, - skipped, and a space a row that was not read."""
    predictions = [
        Prediction(
            dataset, split, template, row, f"question {row}", ("no", "yes"), (-1.0, -2.0), (2, 2),
            target=row % 2, truncated=False, prediction=row % 2 if outcome == "1" else 1 - row % 2,
        )
        for row, outcome in enumerate(outcomes)
        if outcome in "01"
    ]  # fmt: skip
    invalid = [{"row": row, "cause": "A choice is empty."} for row, outcome in enumerate(outcomes) if outcome == "x"]
    task = TaskResult(
        dataset, split, template, template, outcomes.count("-"), invalid, scored=len(predictions),
        invalid=len(invalid), headline_rows=(rows := len(predictions) + len(invalid)),
        metrics={"accuracy": 100 * outcomes.count("1") / rows},
    )  # fmt: skip
    return task, [dataclasses.replace(p, **{key: change(p) for key, change in changes.items()}) for p in predictions]


def results(*prompts, **settings):
    tasks = [task for task, _ in prompts]
    predictions = [prediction for _, own in prompts for prediction in own]
    settings = {"model": "org/tiny", "method": "rank"} | settings
    return Results(settings, tasks, summarize(tasks, []), [], [], {}, predictions)


def quiz(*outcomes, **settings):
    return results(*(prompt(own, f"p{number}") for number, own in enumerate(outcomes)), **settings)


def line(report, table):
    return report.to_pandas(table).iloc[0].to_dict()


@pytest.fixture
def quick_figures(monkeypatch):
    monkeypatch.setattr(figures, "render", lambda figure, kind: kind.encode())


def test_the_bare_command_needs_neither_jax_nor_pyplot(tmp_path):
    quiz("1000", "1100", "1111").save(tmp_path)
    code = "import sys; from t0x.cli.main import main; main(); assert not {'jax', 'matplotlib.pyplot'} & {*sys.modules}"
    command = [sys.executable, "-c", code, "report", tmp_path]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "50.0 (37.5)" in printed
    assert str(tmp_path / "report/report.html") in printed
    assert (tmp_path / "report/dots.pdf").read_bytes().startswith(b"%PDF")


def test_real_evaluations_are_compared(tiny, tmp_path, run, quick_figures):
    raw = t0x.evaluate(tiny, "super_glue/copa", data_dir=SAMPLE, limit=4, output_dir=tmp_path / "raw")
    (token := raw.normalized("token")).save(tmp_path / "token")
    _, printed, _ = run("report", tmp_path / "raw", tmp_path / "token", "--names", "a, b", "--output_dir", tmp_path)
    assert "b against a: the protocols differ: normalization is token against raw." in printed
    (difference,) = csv.DictReader(io.StringIO((tmp_path / "differences.csv").read_text()))
    assert float(difference["mean difference"]) == pytest.approx(token.datasets[0].mean - raw.datasets[0].mean)


def test_the_average_covers_only_what_every_run_has():
    both = [prompt("1110", dataset="a"), prompt("1000", dataset="b")]
    report = compare({"all": results(*both, prompt("1111", dataset="c")), "some": results(*both)})
    assert report.to_pandas("accuracy")[["all", "some"]].fillna("").values.tolist() == [
        ["75.0 (0.0)", "75.0 (0.0)"], ["25.0 (0.0)", "25.0 (0.0)"], ["100.0 (0.0)", ""], ["50.0 (0.0)", "50.0 (0.0)"],
    ]  # fmt: skip
    assert report.notes == ["some against all: only all has c validation."]


def test_the_bootstrap_matches_a_loop_over_resamples(monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 50)
    monkeypatch.setattr(bootstrap, "_CELLS_AT_ONCE", 60)
    monkeypatch.setattr("t0x.reports.comparison.checksum", lambda split: 7)
    first, second = ["11010x10", "1-0-----", "00101101"], ["11x11011", "0-1-----", "10111001"]

    def measured(prompts, rows):
        drawn = [[own[row] == "1" for row in rows if own[row] != "-"] for own in prompts]
        accuracies = [100 * statistics.mean(own) for own in drawn if own]
        return np.array([statistics.median(accuracies), statistics.mean(accuracies)])

    draws = np.random.default_rng(7).integers(8, size=(50, 8))
    low, high = np.percentile([measured(second, rows) - measured(first, rows) for rows in draws], [2.5, 97.5], axis=0)
    whole = measured(second, range(8)) - measured(first, range(8))
    found = line(compare(quiz(*first), quiz(*second)), "differences")
    for index, name in enumerate(["median", "mean"]):
        expected = [whole[index], low[index], high[index]]
        assert [found[f"{name} difference"], found[f"{name} low"], found[f"{name} high"]] == pytest.approx(expected)


def test_the_interval_is_paired_and_seeded():
    # The runs differ on a tenth of 1,000 rows, so the standard error is 100 * sqrt(0.1 * 0.9 / 1000) = 0.95.
    runs = quiz(*["1" * 500 + "0" * 500] * 3), quiz(*["1" * 600 + "0" * 400] * 3)
    found = line(compare(*runs), "differences")
    assert [found["median low"], found["median high"]] == pytest.approx([10 - 1.86, 10 + 1.86], abs=0.2)
    assert found == line(compare(*runs), "differences")


@pytest.mark.parametrize(
    ("other", "differs_in", "note", "median"),
    [
        (quiz("1111", mesh=[2], batch_tokens=9, shots=0, step=5, task_feature_lengths={"inputs": 1024, "targets": 256}),
         "", None, 50),
        (quiz("1111", shots=2), "shots", "shots is 2 against 0", 50),
        (quiz("1111", from_the_future=1), "from_the_future", "from_the_future is 1 against None", 50),
        (quiz(" 11110"), "rows", "the rows differ (5 against 4), so the difference is over the 3 in both", 200 / 3),
        (quiz("    1111"), "rows", "fewer than two rows are in both", None),
        (results(prompt("1111", "p0", target=lambda p: 1 - p.target)), "rows", "have other targets", None),
        (results(prompt("1111", "p0", input=lambda p: "other")), "inputs", "the inputs differ", 50),
        (results(prompt("1111", "p0", choices=lambda p: ("a", "b")), label_words=["a", "b"]), "label_words", "a", 50),
        (results(prompt("1111", "own"), method="mcp"), "method, prompts", "(1 against 1, 0 in both)", 50),
    ],
)  # fmt: skip
def test_what_differs_is_said(other, differs_in, note, median):
    report = compare({"a": quiz("1100"), "b": other})
    found = line(report, "differences")
    assert (found["differs in"], found["median difference"]) == (differs_in, pytest.approx(median))
    assert note in str(report) if note else not report.notes


def test_constant_predictions_are_flagged():
    report = compare(
        results(
            prompt("1010", "one word"),
            prompt("0101", "one place", choices=lambda p: (f"a{p.row}", f"b{p.row}")),
            prompt("1100", "varied"),
            prompt("1---", "one row"),
        )
    )
    assert report.to_pandas("prompts")["constant"].fillna("").tolist() == ['always "no"', "always choice 2", "", ""]
    assert report.notes == ["Prompts whose predictions are constant: 2 of 4 on quiz validation."]


def test_published_figures_stand_only_beside_whole_splits():
    whole = results(prompt("1" * 40 + "-" * 49 + "x" + "0" * 10, dataset="super_glue/copa"))
    found = line(compare(whole), "published")
    assert (found["statistic"], found["T0 11B†"], found["GPT-3†"]) == ("mean", 90.02, 91.0)
    assert "T0 11B† mean" in [text.get_text() for text in compare(whole).dot_figure().findobj(Text)]
    for runs in (
        [results(prompt("1" * 1000, dataset="hellaswag"))],
        [whole, results(prompt("11", "p", "super_glue/copa"))],
    ):
        assert "†" not in str(compare(runs))
        assert "not the whole split" in compare(runs).notes[-1]


def test_the_figures_show_the_accuracies():
    report = compare(quiz("1000", "1100", "1110", "1111"))
    band, dots, bar = report.dot_figure().axes[0].collections
    assert dots.get_offsets()[:, 1].tolist() == [25, 50, 75, 100]
    assert set(band.get_paths()[0].vertices[:, 1]) == {43.75, 81.25}
    assert bar.get_segments()[0][:, 1].tolist() == [62.5, 62.5]
    boxes = report.box_figure().axes[0]
    assert list(boxes.lines[0].get_ydata()) == [25, 100]
    assert set(boxes.collections[0].get_paths()[0].vertices[:, 1]) == {43.75, 81.25}


def test_generated_and_unlabelled_rows(tmp_path, quick_figures):
    texts = {"choices": lambda p: (), "scores": lambda p: (), "target": lambda p: "cat"}
    generated = prompt("10", prediction=lambda p: ["cat", "a dog"][p.row], **texts)
    given = results(generated, method="generate")
    task, unlabelled = prompt("00", split="test", **texts | {"target": lambda p: None})
    given = dataclasses.replace(
        given,
        tasks=[*given.tasks, dataclasses.replace(task, metrics={})],
        datasets=[dataclasses.replace(given.datasets[0], metrics={"accuracy": 50.0, "f1": 62.5})],
        predictions=iter([*given.predictions, *unlabelled]),  # They can be read only once.
    )
    report = compare(given)
    assert line(report, "generation")["f1"] == line(report, "datasets")["f1"] == 62.5
    assert report.notes == ["quiz test has rows without labels, which are left out."]
    assert "<b>predicted:</b> a dog" in report.save(tmp_path).read_text()


def test_text_stays_text():
    table = Table("", ["name", "x"], [["=A1|*b*\n$_%", -1.25], ["[a]--\\", 1000]])
    assert table.csv().splitlines()[1:3] == ["\"'=A1|*b*", '$_%",-1.25']
    assert r"| =A1\|\*b\* \$\_% |" in table.markdown()
    assert table.latex([]).splitlines()[5:7] == [
        r"=A1\textbar{}{*}b{*} \$\_\% & $-$1.2 \\",
        r"{[}a]-{}-\textbackslash{} & 1,000 \\",
    ]
    name = r"_$\nonsense{$<i>"
    report = compare({name: results(prompt("10", dataset=r"$\nonsense{$"))})
    assert "<i>" not in report._repr_html_()
    for figure in (report.dot_figure(), report.box_figure()):
        assert figure._repr_png_().startswith(b"\x89PNG")  # As a formula, it would not parse.
        assert figure.legends[0].get_texts()[0].get_text() == name


def test_only_a_reports_own_files_are_replaced(tmp_path, quick_figures):
    (tmp_path / "mine.csv").write_text("mine")
    compare(quiz("10"), quiz("11")).save(tmp_path)
    assert (tmp_path / "differences.csv").exists()
    compare(quiz("10")).save(tmp_path)
    assert not (tmp_path / "differences.csv").exists()
    assert (tmp_path / "mine.csv").read_text() == "mine"
    for name in ("differences.tex", "accuracy.tex"):  # Never a report's, and edited since.
        (tmp_path / name).write_text("mine")
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        with pytest.raises(T0xError, match=f"{name} is not a report's"):
            compare(quiz("11"), quiz("11")).save(tmp_path)
        assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_default_names_tell_runs_apart(tmp_path):
    def names(*sources):
        return compare(*sources).to_pandas()["run"].tolist()

    for model in "ab":
        quiz("10").save(tmp_path / model / "eval")
    assert names(tmp_path / "a/eval", f"{tmp_path}/b/eval/") == ["a/eval", "b/eval"]
    assert names(quiz("10"), quiz("10", method="mcp")) == ["tiny, method=rank", "tiny, method=mcp"]
    assert names(quiz("10"), quiz("10")) == ["tiny (1)", "tiny (2)"]


def test_bad_input_gets_one_line(tmp_path, run, quick_figures):
    quiz("10").save(tmp_path)
    for arguments, message in [
        ([tmp_path / "absent"], "does not hold the results"),
        ([tmp_path, tmp_path, "--names", "a"], "a name of its own"),
        ([tmp_path, tmp_path, "--names", "a,a"], "a name of its own"),
        ([tmp_path, "--output_dir", tmp_path / "results.json"], "is a file"),
    ]:
        status, _, error = run("report", *arguments)
        assert (status, error.count("\n"), message in error) == (1, 1, True)
    for call in (compare, lambda: compare(3), lambda: compare(results()), lambda: compare(tmp_path).to_pandas("x")):
        with pytest.raises(T0xError):
            call()


def test_a_prompt_opens_in_a_browser(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    markup = "<script>document.title = 'ran'</script><b>&amp;"
    saved = compare(results(prompt("0" * 300 + "1" * 100, markup, input=lambda p: markup + "x" * 5000))).save(tmp_path)
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(f"file://{saved}")
        assert page.locator(".error:visible").count() == 0
        page.locator(".prompt summary").click()
        assert page.locator(".error:visible").count() == 25
        assert "Showing 25 of 300 errors." in page.inner_text(".prompt")
        assert markup in page.inner_text(".error")
        assert "characters not shown" in page.inner_text(".error")
        assert page.title() == "t0x: tiny"
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True, True]
    assert requested == [f"file://{saved}"]
