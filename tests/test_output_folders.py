"""What an evaluation may replace in its folder, and results of every format."""

import dataclasses
import json

import jax
import pytest

import t0x
from t0x.runtime.claims import claimed
from tests.support import ROOT, SAMPLE

TASK = {"tasks": "super_glue_rte_GPT_3_style", "data_dir": SAMPLE, "limit": 3}
TEMPLATE = {"name": "t", "jinja": "{{ input }} ||| No", "answer_choices": "No ||| Yes"}


@pytest.fixture(scope="module")
def scorer(tiny):
    return t0x.Scorer(tiny)


@pytest.fixture(scope="module")
def results(scorer):
    return t0x.evaluate(scorer, **TASK)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["results.json", "predictions.jsonl"])
@pytest.mark.parametrize("is_beside_results", [False, True])
def test_a_file_that_t0x_did_not_write_is_never_replaced(scorer, results, tmp_path, name, is_beside_results):
    if is_beside_results:
        results.save(tmp_path)
    (tmp_path / name).write_text('{"mine": 1}\n')
    before = contents(tmp_path)
    for write in (results.save, lambda folder, **given: t0x.evaluate(scorer, output_dir=folder, **TASK, **given)):
        with pytest.raises(t0x.T0xError, match=f"{name} is not as `t0x eval` wrote it"):
            write(tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_only_the_same_evaluation_replaces_results_unasked(tiny, scorer, tmp_path):
    given = {"data": [{"input": "a"}], "templates": TEMPLATE}
    for _ in range(2):
        t0x.evaluate(scorer, output_dir=tmp_path, **given).save(tmp_path)
    before = contents(tmp_path)
    other = dataclasses.replace(tiny, params=jax.tree.map(lambda weight: weight * 1.5, tiny.params))
    for model, changes, what in [
        (scorer, {"normalization": "token"}, "normalization"),
        (scorer, {"data": [{"input": "b"}]}, "the tasks, rows or templates"),
        (other, {}, "the model's weights"),
    ]:
        with pytest.raises(t0x.T0xError, match=f"another evaluation, which differs in {what}"):
            t0x.evaluate(model, output_dir=tmp_path, **given | changes)
        with pytest.raises(t0x.T0xError, match="another evaluation"):
            t0x.evaluate(model, **given | changes).save(tmp_path)
    assert contents(tmp_path) == before
    t0x.evaluate(scorer, output_dir=tmp_path, overwrite=True, **TASK)
    assert len(t0x.load_results(tmp_path).predictions) == 3


def test_a_job_never_writes_over_what_it_reads(run, scorer, results, tmp_path):
    results.save(tmp_path)
    before = contents(tmp_path)
    for data in (tmp_path / "predictions.jsonl", str(tmp_path / "*.jsonl")):
        with pytest.raises(t0x.T0xError, match="This job reads"):
            t0x.evaluate(scorer, data=data, templates=TEMPLATE, output_dir=tmp_path, overwrite=True)
    assert (
        "This job reads" in run("rerank", tmp_path, "--normalization=token", "--output_dir", tmp_path, "--overwrite")[2]
    )
    assert contents(tmp_path) == before


def test_reranking_replaces_another_normalisation_only_if_told(run, results, tmp_path):
    results.save(tmp_path / "raw")
    rerank = ["rerank", tmp_path / "raw", "--output_dir", tmp_path / "out", "--normalization"]
    assert [run(*rerank, *rest)[0] for rest in (["token"], ["token"], ["character"], ["raw", "--overwrite"])] == [
        0,
        0,
        1,
        0,
    ]


def test_a_busy_or_unwritable_folder_is_found_before_the_work(run, results, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(t0x.Scorer, "score", lambda *_: pytest.fail("The work began."))
    results.save(tmp_path / "done")
    (tmp_path / "file").write_text("")
    evaluate = ["eval", "--model", tiny_folder, "--tasks=sciq", "--data_dir", SAMPLE]
    with claimed(tmp_path / "busy"):
        for command in (
            evaluate,
            ["rerank", tmp_path / "done", "--normalization=token"],
            ["report", tmp_path / "done"],
        ):
            for folder, message in {"busy": "in use by another job", "file/under": "Cannot write to"}.items():
                status, _, errors = run(*command, "--output_dir", tmp_path / folder)
                assert (status, message in errors) == (1, True)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("results.json", lambda text: text[:100]),
        ("results.json", lambda text: "[]"),
        ("results.json", lambda text: text.replace('"template"', '"other"')),
        ("results.json", lambda text: text.replace('"median": ', '"median": "x", "was": ')),
        ("predictions.jsonl", lambda text: text[:-20]),
        ("predictions.jsonl", lambda text: text.replace("{", "\0", 1)),
        ("predictions.jsonl", lambda text: "3\n" + text),
        ("predictions.jsonl", lambda text: text.replace('"target": 0', '"target": 9')),
    ],
)
def test_damaged_results_give_one_line(run, results, tmp_path, name, damage):
    results.save(tmp_path)
    (tmp_path / name).write_text(damage((tmp_path / name).read_text()))
    for command in (["report"], ["rerank", "--normalization=token"]):
        status, _, errors = run(*command, tmp_path)
        assert (status, errors.count("\n"), str(tmp_path) in errors) == (1, 1, True)


@pytest.mark.parametrize(
    ("folder", "medians", "by_character"),
    [
        ("format_1/results", [200 / 3], [100 / 3]),  # "False" is the longer word, and then wins on every row.
        ("format_2/ranked", [25, 50], [50, 50]),  # As `t0x rerank` of 0.3.0 gave them.
        ("format_2/generated", [0], None),
    ],
)
def test_earlier_formats_open_whole_rerank_and_report(run, tmp_path, monkeypatch, folder, medians, by_character):
    monkeypatch.setattr("t0x.reports.figures.render", lambda figure, kind: b"")
    old = t0x.load_results(ROOT / "tests" / folder)
    assert [result.median for result in old.datasets] == pytest.approx(medians)
    old.save(tmp_path / "saved")
    before, after = (
        json.loads((at / "results.json").read_text()) for at in (ROOT / "tests" / folder, tmp_path / "saved")
    )
    for table in ("tasks", "datasets"):
        assert all(line.items() <= new.items() for line, new in zip(before[table], after[table], strict=True))
    assert t0x.load_results(tmp_path / "saved") == old
    if by_character:
        assert [result.median for result in old.normalized("character").datasets] == pytest.approx(by_character)
    status, out, _ = run("report", ROOT / "tests" / folder, tmp_path / "saved", "--output_dir", tmp_path / "report")
    assert (status, f"{medians[0]:.1f} (0.0)" in out, "differ:" in out) == (0, True, False)


def test_a_profile_is_recorded(scorer, tmp_path):
    t0x.evaluate(scorer, profile_dir=tmp_path, **TASK)
    assert list(tmp_path.rglob("*.xplane.pb"))
