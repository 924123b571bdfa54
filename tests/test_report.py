import csv
import dataclasses
import io
import re
import shutil
import statistics
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.text import Text

import t0x
from t0x.errors import T0xError
from t0x.reports import bootstrap, figures
from t0x.reports.formats import Table
from t0x.reports.latex import latex
from t0x.reports.report import compare
from tests.made_up_results import crowded, prompt, quiz, results
from tests.scripted import Scripted
from tests.support import ROOT, SAMPLE, write_huggingface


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
    assert latex(table, []).splitlines()[6:8] == [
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
        (tmp_path / name).unlink()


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


def test_the_report_opens_with_each_difference_in_one_cell():
    def run(a, b, c):
        return results(*(prompt(own, dataset=name) for name, own in zip("abc", (a, b, c), strict=True)))

    # Each differs on every row or on none, so the intervals can be worked out by hand.
    report = compare({"old": run("0000", "1111", "1100"), "new": run("1111", "0000", "1100")})
    assert str(report).splitlines()[0] == (
        "new is not clearly better or worse than old on the average of 3 splits: +0.0 [0.0, 0.0]. "
        "It is better on 1 of 3 splits: a. It is worse on 1 of 3 splits: b."
    )
    assert [" ".join(text.split()) for text in str(report).splitlines()[4:7]] == [
        "a ↑ +100.0 [100.0, 100.0]", "b ↓ -100.0 [-100.0, -100.0]", "c +0.0 [0.0, 0.0]",
    ]  # fmt: skip
    assert report.to_pandas("differences")["median verdict"].tolist() == ["better", "worse", "unclear", "unclear"]
    noisy = line(compare(quiz("11000011"), quiz("01110011")), "differences")
    assert (noisy["median difference"], noisy["median verdict"]) == (12.5, "unclear")


def test_a_rise_in_an_error_rate_is_worse(tiny_t5):
    class Errors(t0x.Metric):
        higher_is_better = False

        def score(self, prediction):
            return 1 - prediction.credit

    rows = [{"inputs": word, "targets": word} for word in ("one", "two", "three")]
    scripts = {"right": lambda text: text, "wrong": lambda text: f"not {text}"}
    report = compare(
        {name: t0x.evaluate(Scripted(tiny_t5, own), data=rows, metrics=[Errors()]) for name, own in scripts.items()}
    )
    assert report.findings[0].startswith("wrong is worse than right")
    assert "↑ +100.0" in str(report)


def test_an_interval_that_is_empty_for_constant_predictions_says_so():
    # "1010" is always "no". Here it decides the median in both runs, and not the mean.
    report = compare(
        {"a": quiz("1010", "1010", "1010", "1111", "0000"), "b": quiz("1010", "1010", "1010", "1110", "0000")}
    )
    found = line(report, "differences")
    assert (found["median verdict"], found["mean verdict"]) == ("constant", "unclear")
    assert "cannot be ranked against a on quiz, since their predictions are constant: +0.0 (constant)." in str(report)
    assert "(constant)" not in str(compare(quiz("1100"), quiz("1100")))
    # With one class, always "yes" beats always "no" on every resample, and that shows nothing.
    always = (
        results(prompt(own, target=lambda p: 1, prediction=lambda p, n=n: n)) for n, own in enumerate(["00", "11"])
    )
    assert line(compare(*always), "differences")["median verdict"] == "constant"


def test_the_model_method_and_normalization_are_in_sight():
    report = compare({"a": quiz("10"), "b": quiz("10", model="org/big", normalization="token", cloze=True)})
    assert report.to_pandas("runs").values.tolist() == [
        ["a", "org/tiny", "rank", "raw", 0, "False"], ["b", "org/big", "rank", "token", 0, "True"],
    ]  # fmt: skip
    assert "org/big" in str(report)
    assert "Method: rank, shots: 0. The runs differ in" in " ".join(report.dot_figure().get_supxlabel().split())


def test_figures_have_a_line_at_chance():
    four = {"choices": lambda p: ("no", "yes", "maybe", "never")[: 2 + 2 * (p.row % 2)]}
    texts = {"choices": lambda p: (), "target": lambda p: "a", "prediction": lambda p: "a"}
    report = compare(results(prompt("1100", **four), prompt("11", dataset="open", **texts)))
    for figure in (report.dot_figure(), report.box_figure()):
        drawn = [(axes, own) for axes in figure.axes for own in axes.lines if own.get_label() == "chance"]
        [(axes, chance)] = drawn  # Generated answers have none.
        assert list(chance.get_ydata()) == [37.5, 37.5]  # The mean of 1/2 and 1/4.
        assert axes.get_ylim()[0] < 37.5
        assert "chance" in [text.get_text() for text in figure.legends[0].get_texts()]


def test_the_rows_on_which_runs_disagree_are_listed():
    generator = np.random.default_rng(0)
    runs = {name: ["".join(generator.choice(list("1100x-"), 60)) for _ in range(2)] for name in "abc"}
    found = compare({name: quiz(*own) for name, own in runs.items()}).to_pandas("disagreements")
    expected = [
        [f"p{number}", row, f"question {row}", *map(float, outcomes)]
        for number, own in enumerate(zip(*runs.values(), strict=True))
        for row, outcomes in enumerate(zip(*own, strict=True))
        if set(outcomes) == {"0", "1"}
    ]
    assert len(expected) > 10
    assert found[["template", "row", "input", "a credit", "b credit", "c credit"]].values.tolist() == expected


@pytest.mark.parametrize(
    ("changes", "rows"),
    [
        ({"choices": lambda p: ("bad", "good")}, []),  # Other words for the same labels.
        ({"choices": lambda p: ("yes", "no"), "target": lambda p: 1 - p.target,
          "prediction": lambda p: 1 - p.prediction}, []),  # The same answers in other places.
        ({"target": lambda p: 1 - p.target}, []),  # Other data.
        ({"choices": lambda p: ("no", "yes", "maybe"), "prediction": lambda p: 2 if p.row == 3 else p.prediction}, [3]),
    ],
)  # fmt: skip
def test_only_another_answer_is_a_disagreement(changes, rows):
    report = compare(quiz("1100"), results(prompt("1100", "the only prompt", **changes)))
    assert report.to_pandas("disagreements")["row"].tolist() == rows


def test_a_run_with_one_prompt_of_its_own_is_set_against_each_of_the_others():
    other_question = prompt("1111", "other", target=lambda p: 0, prediction=lambda p: 0)
    many = results(prompt("1100", "p0"), prompt("1011", "p1"), other_question)
    found = compare({"mcp": results(prompt("1110", "own")), "rank": many}).to_pandas("disagreements")
    assert found[["template", "row", "mcp credit"]].values.tolist() == [
        ["own / p0", 2, 1], ["own / p1", 1, 1], ["own / p1", 3, 0],
    ]  # fmt: skip


def test_each_score_has_an_interval():
    # The standard error is 100 * sqrt(0.6 * 0.4 / 1000) = 1.55.
    report = compare(quiz(*["1" * 600 + "0" * 400] * 3))
    found = line(report, "intervals")
    assert [found[key] for key in ("median", "low", "high", "chance")] == pytest.approx([60, 56.96, 63.04, 50], abs=0.3)
    assert f"60.0 [{found['low']:.1f}, {found['high']:.1f}]" in str(report)
    axes = report.dot_figure().axes[0]
    [drawn] = [own for own in axes.lines if own.get_label() == "interval"]
    assert list(drawn.get_ydata()) == [found["low"], found["high"]]
    assert [text.get_text() for text in axes.texts] == ["60.0"]


def test_a_lone_panel_names_its_runs_on_the_axis():
    names = ["t5-small", "t5-base", "flan-t5-small", "flan-t5-base", "Flan-T5 large"]
    ticks = compare({name: quiz("1100") for name in names}).dot_figure().axes[0].get_xticklabels()
    assert [own.get_text() for own in ticks] == [*names[:2], "flan-t5-\nsmall", "flan-t5-\nbase", "Flan-T5\nlarge"]


def test_a_note_that_holds_for_several_runs_is_given_once():
    report = compare({"a": quiz("1100"), "b": quiz("1100", shots=1), "c": quiz("1110", shots=1)})
    assert report.notes == ["b, c against a: the protocols differ: shots is 1 against 0."]


def test_labels_are_counted():
    written = {"choices": lambda p: (), "target": lambda p: "ab"[p.row % 2], "prediction": lambda p: "aaa?"[p.row]}
    varying = {"choices": lambda p: (f"a{p.row}", f"b{p.row}")}
    report = compare(
        results(prompt("1011", "fixed"), prompt("1011", "varying", **varying), prompt("1010", "written", **written))
    )
    assert report.to_pandas("labels")[["label", "true", "predicted"]].values.tolist() == [
        ["no", 2, 3], ["yes", 2, 1], ["choice 1", 2, 3], ["choice 2", 2, 1],
        ["a", 2, 3], ["b", 2, 0], ["(any other answer)", 0, 1],
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("model", "starred"),
    [
        ("google/flan-t5-base", "rte copa hellaswag sciq"),
        ("/cache/models--google--flan-t5-xl/snapshots/0abc/", "rte copa hellaswag sciq"),
        ("google-t5/t5-small", "rte copa"),
        ("bigscience/T0_3B", "sciq"),
        ("bigscience/T0pp", "copa hellaswag sciq"),
        ("google/t5-small-lm-adapt", ""),
        ("google/t5-v1_1-small", ""),
    ],
)
def test_published_models_are_starred_on_what_they_trained_on(model, starred):
    datasets = ["super_glue/rte", "super_glue/copa", "hellaswag", "sciq", "mmlu/anatomy"]
    report = compare(results(*(prompt("1100", dataset=name) for name in datasets), model=model))
    rows = report.to_pandas("accuracy").values
    assert [row[0].rpartition("/")[2] for row in rows[:-1] if row[-1].endswith("*")] == starred.split()
    assert rows[-1, -1].endswith("*") == any("Not zero-shot" in note for note in report.notes) == bool(starred)


def test_an_evaluation_stars_flan_t5_too(tiny, tmp_path):
    found = t0x.evaluate(
        write_huggingface(tiny, tmp_path / "flan-t5-small"), "super_glue/copa", data_dir=SAMPLE, limit=1
    )
    assert "super_glue/copa*" in str(found)
    assert "not zero-shot" in found.warnings[0]


def test_no_file_of_a_report_has_a_local_path(tmp_path, quick_figures):
    def run(home):
        given = {
            "model": f"{home}/runs/tuned/checkpoints/7", "base_model": f"{home}/base", "vocabulary": f"{home}/v.model",
            "data_dir": home, "seqio_cache_dirs": [home], "templates": f"{home}/my prompts.yaml",
            "data": {"train": [f"{home}/a.csv"]}, "own_datasets": {"x": {"data": {"test": f"{home}/*.csv"}}},
        }  # fmt: skip
        return dataclasses.replace(quiz("1100", **given), warnings=["Left out: nothing is in /home/secret/rows/x.csv."])

    page = compare({str(n): run(home) for n, home in enumerate(["/home/secret", "gs://secret/b", "secret/c"])}).save(
        tmp_path
    )
    assert [path.name for path in tmp_path.iterdir() if b"secret" in path.read_bytes()] == []
    assert all(text in page.read_text() for text in ("tuned/checkpoints/7", "my prompts.yaml", "data_dir differs"))


def test_every_table_compiles_and_fits_a_column(tmp_path, quick_figures):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex, with booktabs")
    compare(crowded()).save(tmp_path / "many")
    compare(quiz("1100" * 300), quiz("0001" * 300), quiz("1110" * 300)).save(tmp_path / "few")
    compare(ROOT / "tests/format_1/run", ROOT / "tests/format_2/generated").save(tmp_path / "other")
    tables = sorted(path.relative_to(tmp_path) for path in tmp_path.glob("*/*.tex"))
    assert {"differences", "published", "prompts", "learning", "generation"} <= {path.stem for path in tables}
    (tmp_path / "paper.tex").write_text(
        # An ACL paper's column.
        r"\documentclass[11pt]{article}\usepackage{booktabs}\textwidth=219pt\textheight=700pt\begin{document}"
        + "".join(f"\\input{{{path}}}\\par\n" for path in tables)
        + r"\begin{table}\centering\input{many/differences}\caption{In a float.}\end{table}\end{document}"
    )
    command = ["pdflatex", "-draftmode", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace", check=False)
    assert log.returncode == 0, log.stdout
    assert not re.findall(r"Overfull.*|Float too large.*", log.stdout), log.stdout
    assert "$\\downarrow$ $-$25.0 {[}$-$" in (tmp_path / "few/differences.tex").read_text()
