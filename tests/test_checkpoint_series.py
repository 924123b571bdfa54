"""Every checkpoint of a run evaluated at once, and the curves and seeds in a report."""

import json
import shutil
import statistics

import numpy as np
import pytest
from etils import epath

import t0x
from t0x.checkpoints.lineage import lineage
from t0x.evaluation import checkpoints
from t0x.evaluation import evaluation as evaluation_module
from t0x.runtime.programs import Programs
from tests.support import ROOT, SAMPLE, TINY_RUN, read_lines

TASK = {"tasks": "sciq_Direct_Question", "data_dir": SAMPLE, "limit": 3}


def margin(prediction):
    """Unlike accuracy on so few rows, it differs between any two sets of weights."""
    return prediction.scores[prediction.target] / 100


@pytest.fixture(scope="module")
def runs(tiny_folder, tmp_path_factory):
    """The names mislead: `seed0` and `other` differ only in seed, and `seed1` also in its learning rate."""
    folder = tmp_path_factory.mktemp("runs")
    for name, seed, rate, steps in [("seed0", 0, 0.01, 3), ("other", 1, 0.01, 3), ("seed1", 1, 0.03, 3)]:
        t0x.finetune(
            model_dir=folder / name, initial_checkpoint_path=tiny_folder, mixture_or_task_name=TASK["tasks"],
            random_seed=seed, learning_rate=rate, train_steps=steps, checkpoint_period=1, eval_period=2, eval_sample=2,
            eval_tasks=TASK["tasks"], eval_metrics=[margin], **TINY_RUN,
        )  # fmt: skip
    return folder


@pytest.fixture
def copy(runs, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_DELETING_SECONDS", 0)
    return shutil.copytree(runs / "seed0", tmp_path / "run")


@pytest.fixture
def loaded(monkeypatch):
    """The steps whose weights are read. `before[step]` is called first."""
    read, steps = checkpoints.read_model, type("Steps", (list,), {"before": {}})()

    def spy(path, settings, layout, **options):
        if layout:
            steps.append(int(path.name.removeprefix("checkpoint_")))
            steps.before.get(steps[-1], lambda: None)()
        return read(path, settings, layout, **options)

    monkeypatch.setattr(checkpoints, "read_model", spy)
    return steps


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *x, **y: calls.append(x) or original(*x, **y))
    return calls


def test_each_step_has_the_results_of_a_single_evaluation(copy, tmp_path, monkeypatch, loaded):
    opened, compilers = (
        counted(monkeypatch, evaluation_module, "open_suite"),
        counted(monkeypatch, Programs, "__init__"),
    )
    series = t0x.evaluate_checkpoints(copy, checkpoints=[3, 1], output_dir=tmp_path / "out", **TASK)
    assert (list(series), len(opened), len(compilers)) == ([1, 3], 1, 1)
    alone = t0x.evaluate(copy / "checkpoints/3", **TASK)
    assert series[3].predictions == alone.predictions != series[1].predictions

    again = t0x.evaluate_checkpoints(copy, output_dir=tmp_path / "out", **TASK)
    assert loaded == [1, 3, 2]
    assert again[3].predictions == alone.predictions
    assert again.to_pandas().step.tolist() == [1, 2, 3]
    with pytest.raises(t0x.T0xError, match="another evaluation, which differs in limit"):
        t0x.evaluate_checkpoints(copy, output_dir=tmp_path / "out", **TASK | {"limit": 2})


def test_a_step_that_was_trained_anew_is_not_taken_for_done(runs, copy, tmp_path):
    t0x.evaluate_checkpoints(copy, checkpoints=[1], output_dir=tmp_path / "out", **TASK)
    shutil.rmtree(copy / "checkpoints/1")
    shutil.copytree(runs / "other/checkpoints/1", copy / "checkpoints/1")
    with pytest.raises(t0x.T0xError, match="differs in the model's weights"):
        t0x.evaluate_checkpoints(copy, checkpoints=[1], output_dir=tmp_path / "out", **TASK)


def test_deleted_checkpoints_are_passed_over_and_a_damaged_one_is_named(copy, tmp_path, loaded):
    loaded.before[1] = lambda: [shutil.rmtree(copy / "checkpoints" / step) for step in ("1/params", "2")]
    series = t0x.evaluate_checkpoints(copy, **TASK)
    assert (list(series), loaded) == ([3], [1, 3])
    assert "deleted before they could be evaluated: 1, 2." in str(series)
    loaded.before.clear()
    with pytest.raises(t0x.T0xError, match=r"checkpoints/1 is damaged.*other steps are in"):
        t0x.evaluate_checkpoints(copy, output_dir=tmp_path / "out", **TASK)
    assert t0x.load_results(tmp_path / "out/3").settings["step"] == 3


def test_a_job_that_has_lost_a_checkpoint_takes_the_newest_next(copy, loaded):
    loaded.before[1] = lambda: shutil.rmtree(copy / "checkpoints/1")
    assert list(t0x.evaluate_checkpoints(copy, **TASK)) == [2, 3]
    assert loaded == [1, 3, 2]


def test_new_checkpoints_are_evaluated_until_the_run_ends(copy, tmp_path, monkeypatch, run):
    later = [shutil.move(copy / "checkpoints" / step, tmp_path / step) for step in "321"]
    (copy / "checkpoints/1.orbax-checkpoint-tmp").mkdir()
    flags = ["eval", "--model", copy, "--checkpoints", "new", *(x for k, v in TASK.items() for x in (f"--{k}", v))]
    assert "No checkpoint appeared" in run(*flags, "--checkpoint_timeout", 0)[2]
    clock = type(
        "Clock", (), {"monotonic": lambda: 0, "sleep": lambda _: shutil.move(later.pop(), copy / "checkpoints")}
    )
    monkeypatch.setattr(checkpoints, "time", clock)
    status, printed, errors = run(*flags)
    assert (status, errors.count("Waiting"), "\r" in errors) == (0, 3, False)
    assert [line.split()[0] for line in printed.splitlines()[2:5]] == ["1", "2", "3"]


def test_t5xs_checkpoints_are_evaluated_and_one_that_loses_a_chunk_is_not(runs, tmp_path, loaded):
    for step in (1, 3):
        t0x.convert(runs / "seed0/checkpoints" / str(step), tmp_path / f"export{step}", to="t5x")
        found = next((p for p in (tmp_path / f"export{step}").glob("checkpoint_*")), tmp_path / f"export{step}")
        shutil.move(found, tmp_path / f"checkpoint_{step}")
    loaded.before[1] = next((tmp_path / "checkpoint_1").glob("target.*/0*")).unlink
    series = t0x.evaluate_checkpoints(tmp_path, **TASK)
    assert list(series) == [3]
    assert series[3].predictions == t0x.evaluate(runs / "seed0", **TASK).predictions


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--checkpoints", "2,7"], "no checkpoint at step 7. It has 1, 2, 3"),
        (["--checkpoints", "every"], "CHECKPOINTS cannot hold"),
        (["--checkpoints", "all", "--checkpoint_timeout", 1], "needs --checkpoints new"),
    ],
)
def test_bad_requests_are_refused(runs, run, flags, message):
    assert message in run("eval", "--model", runs / "seed0", "--tasks", "sciq", *flags)[2]


def test_a_report_averages_the_runs_that_differ_only_in_seed(runs, tmp_path, run):
    names = ["seed0", "seed1", "other"]
    report = t0x.compare([runs / name for name in names])
    seeds = report.to_pandas("seeds")
    assert set(seeds.runs) == {"seed0, other"}
    logs = [read_lines(runs / name / "validation.jsonl") for name in ("seed0", "other")]
    for (_, row), key in zip(seeds.iterrows(), ["sciq validation (margin)", "loss"], strict=True):
        values = [log[-1][key] for log in logs]
        assert (row["mean"], row["standard deviation"]) == pytest.approx((np.mean(values), np.std(values, ddof=1)))
        assert row["standard deviation"] > 0

    training, validation, task = report.curve_figure().axes
    losses = [[line["loss"] for line in read_lines(runs / name / "metrics.jsonl")] for name in names]
    assert training.lines[0].get_ydata() == pytest.approx(np.mean(losses[::2], 0))
    assert training.lines[1].get_ydata() == pytest.approx(losses[1])
    assert task.lines[0].get_xdata().tolist() == [0, 2, 3]
    top = max(
        statistics.fmean(x) + statistics.stdev(x) for x in zip(*([y["loss"] for y in z] for z in logs), strict=True)
    )
    assert validation.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(top)
    assert run("report", *(runs / name for name in names), "--output_dir", tmp_path)[0] == 0
    assert {"curves.pdf", "curves.csv", "seeds.tex", "dots.png"} <= {path.name for path in tmp_path.iterdir()}


def test_results_carry_their_lineage_with_them(runs, tmp_path):
    series = {x: t0x.evaluate_checkpoints(runs / x, output_dir=tmp_path / x, **TASK) for x in ("seed0", "other")}
    for given in (series, {name: tmp_path / name for name in series}):
        report = t0x.compare(given)
        assert report.to_pandas("seeds").seeds.tolist() == [2]
        assert report.to_pandas("curves").step.tolist() == [1, 2, 3] * 2
    apart = t0x.compare({"a": series["seed0"][1], "b": series["other"][2]})
    assert any("differ in their checkpoints as well" in note for note in apart.notes)
    for other in (series["seed0"][3], t0x.evaluate(runs / "other", **TASK | {"limit": 2})):
        assert "standard deviation" not in str(t0x.compare({"a": series["seed0"][3], "b": other}))
    t0x.evaluate_checkpoints(
        runs / "other", checkpoints=[1], output_dir=tmp_path / "other", overwrite=True, shots=1, **TASK
    )
    assert t0x.compare(tmp_path / "other").to_pandas("curves").step.tolist() == [2, 3]


def test_a_run_of_format_1_with_no_evaluation_has_its_curve(tmp_path):
    report = t0x.compare(ROOT / "tests/format_1/run")
    assert "training loss" in report.save(tmp_path).read_text()
    with pytest.raises(t0x.T0xError, match="only learning curves"):
        report.dot_figure()


def test_t5xs_runs_are_alike_by_their_configuration(tmp_path):
    def recorded(name, seed, rate):
        (tmp_path / name).mkdir()
        text = f"MODEL_DIR = \\\n    {json.dumps(name)}\nRANDOM_SEED = {seed}\nRATE = {rate}\n"
        (tmp_path / name / "config.gin").write_text(text)
        return lineage(epath.Path(tmp_path / name / "checkpoint_5"), 5)

    first, second, third = recorded("a", 1, 0.1), recorded("b", 2, 0.1), recorded("c", 2, 0.2)
    assert first | {"seed": "2"} == second
    assert second["recipe"] != third["recipe"]
    assert recorded("d", None, 0.1) == {}


def test_a_run_with_templates_takes_other_splits_and_its_own_best_metric(tiny_folder, tmp_path):
    macros = TINY_RUN | {
        "initial_checkpoint_path": tiny_folder,
        "mixture_or_task_name": TASK["tasks"],
        "train_steps": 2,
    }
    summary = t0x.finetune(
        model_dir=tmp_path / "run", train_split="validation", eval_split="train", eval_period=1, eval_sample=2,
        eval_tasks=TASK["tasks"], eval_metrics=["accuracy", margin], eval_settings={"shots": 1},
        best_metric="sciq/margin", best_mode="min", **macros,
    )  # fmt: skip
    results = {step: t0x.load_results(tmp_path / "run/eval" / str(step)) for step in (1, 2)}
    assert (results[1].tasks[0].split, results[1].settings["shots"]) == ("train", 1)
    assert [line["selection_score"] for line in summary.validation[1:]] == [
        -x.tasks[0].margin for x in results.values()
    ]
    rows = json.loads((tmp_path / "run/model.json").read_text())["run"]["data"]["rows"]
    assert list(rows) == ["sciq validation", "sciq train"]
    with pytest.raises(t0x.T0xError, match="EVAL_SPLIT is 'dev'"):
        t0x.finetune(model_dir=tmp_path / "other", eval_split="dev", **macros)
