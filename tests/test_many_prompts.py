"""Ensembles, choosing a prompt and calibration, on made-up scores whose right answers are worked out by hand."""

import dataclasses
import json
import math
import random

import numpy as np
import pytest

import t0x
from t0x.evaluation.aggregation import Tally, TaskResult, summarize
from t0x.evaluation.metrics import ACCURACY
from t0x.evaluation.predictions import Prediction, choose
from tests.support import ROOT, SAMPLE

YES_NO = ("Yes", "No")


def prompt(name, rows, choices=YES_NO, split="validation", dataset="quiz", text="{split} {row}", metrics=(ACCURACY,)):
    """Each row is its target and its choices' probabilities, perhaps with the choices; or "skipped" or "invalid"."""
    tally, predictions = Tally(metrics), []
    for number, row in enumerate(rows):
        if isinstance(row, tuple):
            target, probabilities, own = (*row, choices)[:3]
            scores = tuple(math.log(p) - number - len(name) for p in probabilities)  # Only differences may matter.
            fields = text.format(split=split, row=number), own, scores, (1,) * len(own), target, False
            predictions.append(tally.add(Prediction(dataset, split, name, number, *fields, **choose(scores, scores))))
    invalid = [{"row": number, "cause": "bad"} for number, row in enumerate(rows) if row == "invalid"]
    return tally.result(
        TaskResult(dataset, split, name, f"{dataset}_{name}", rows.count("skipped"), invalid)
    ), predictions


def results_of(*prompts, **settings):
    tasks, predictions = [task for task, _ in prompts], [p for _, own in prompts for p in own]
    return t0x.Results(
        {"model": "m", "method": "rank"} | settings, tasks, summarize(tasks, []), [], [], {}, predictions
    )


def probabilities(results):
    return np.exp([p.scores for p in sorted(results.predictions, key=lambda p: p.row)])


def outcomes(name, marks, **others):
    """A character for each row: 1 is right, 0 wrong, and - skipped."""
    rows = [(n % 2, (0.9, 0.1) if (n % 2 == 0) == (x == "1") else (0.1, 0.9)) for n, x in enumerate(marks)]
    return prompt(name, ["skipped" if x == "-" else row for x, row in zip(marks, rows, strict=True)], **others)


@pytest.mark.parametrize(
    ("combine", "yes"),
    [("mean", 0.44), ("product", 1 / (1 + (0.4 * 0.3 * 0.98 / (0.6 * 0.7 * 0.02)) ** (1 / 3))), ("vote", 2.44 / 4)],
)
def test_each_way_to_combine_prompts(combine, yes):
    results = results_of(*(prompt(name, [(0, (p, 1 - p))]) for name, p in {"a": 0.6, "bb": 0.7, "ccc": 0.02}.items()))
    combined = t0x.ensemble(results, combine)
    np.testing.assert_allclose(probabilities(combined), [[yes, 1 - yes]])
    assert combined.datasets[0].median == 100 * (combine == "vote")


@pytest.mark.parametrize("seed", range(5))
def test_choices_are_matched_whatever_their_words_and_order_and_rows_may_be_skipped(seed):
    generator = random.Random(seed)
    labels, words = [generator.randrange(3) for _ in range(60)], ("Yes", "Maybe", "No")
    kinds = {  # The words for the three classes, and their order in a row.
        "plain": (words, lambda: [0, 1, 2]),
        "other words": (("True", "Neither", "False"), lambda: [0, 1, 2]),
        "rotated": (("A", "B", "C"), lambda: [1, 2, 0]),
        "the opposite question": (words[::-1], lambda: [2, 1, 0]),
        "shuffled": (tuple(map(str.lower, words)), lambda: generator.sample(range(3), 3)),
        "shuffled, in other words": (("x", "y", "z"), lambda: generator.sample(range(3), 3)),
    }
    by_class, prompts = np.random.default_rng(seed).dirichlet([1] * 3, (len(kinds), 60)), []
    for number, (name, (own, draw)) in enumerate(kinds.items()):
        rows = []
        for row, (label, order) in enumerate((label, draw()) for label in labels):
            rows.append((order.index(label), by_class[number, row, order], tuple(own[x] for x in order)))
            if generator.random() < 0.25 and number != row % len(kinds):
                rows[-1], by_class[number, row] = "skipped", np.nan
        prompts.append(prompt(name, rows))
    expected, combined = np.nanmean(by_class, axis=0), t0x.ensemble(results_of(*prompts))
    np.testing.assert_allclose(np.sort(probabilities(combined)), np.sort(expected))
    assert combined.tasks[0].accuracy == pytest.approx(100 * np.mean(expected.argmax(axis=1) == labels))
    assert "has 6 prompts" in combined.warnings[0]


def test_a_prompt_that_only_each_rows_label_could_match_is_left_out():
    texts = [(f"a{n}", f"b{n}") for n in range(4)]
    plain = [(n % 2, (0.4, 0.6), texts[n]) for n in range(4)]
    other_question = prompt("is it?", [(n // 2, (0.99, 0.01) if n < 2 else (0.01, 0.99)) for n in range(4)])
    three = prompt("three", [(n % 2, (0.8, 0.1, 0.1), (*texts[n], "c")) for n in range(4)])
    combined = t0x.ensemble(results_of(other_question, three, prompt("a", plain), prompt("b", plain)))
    np.testing.assert_allclose(probabilities(combined), [[0.4, 0.6]] * 4)
    assert combined.warnings[0].endswith("'is it?', 'three'.")


def test_classes_that_were_never_gold_are_not_guessed():
    rows = [(0, (0.5, 0.3, 0.2))]
    combined = t0x.ensemble(results_of(prompt("a", rows, tuple("abc")), prompt("b", rows, tuple("xyz"))))
    assert "has 1 prompt," in combined.warnings[0]


def test_a_row_is_invalid_or_skipped_only_if_no_prompt_scored_it():
    right = (0, (0.9, 0.1))
    first = prompt("a", [right, "invalid", "invalid", "skipped", "skipped"])
    [task] = t0x.ensemble(results_of(first, prompt("b", ["skipped", right, "skipped", "skipped", right]))).tasks
    assert (task.scored, task.invalid, task.skipped, task.accuracy) == (3, 1, 1, 75)


def test_unlabelled_rows_are_matched_on_labelled_ones():
    labelled = results_of(prompt("a", [(0, (0.5, 0.5))]), prompt("not", [(1, (0.5, 0.5))]))
    hidden = results_of(
        *(prompt(x, [(None, p)], split="test") for x, p in {"a": (0.4, 0.6), "not": (0.1, 0.9)}.items())
    )
    with pytest.raises(t0x.T0xError, match="--match_on"):
        t0x.ensemble(hidden)
    np.testing.assert_allclose(probabilities(t0x.ensemble(hidden, match_on=labelled)), [[0.65, 0.35]])


def test_the_prompt_is_chosen_without_a_look_at_the_reported_rows():
    choose_on = results_of(outcomes("a", "1100"), outcomes("b", "1110"), outcomes("easy rows", "11--"))
    texts = {"a": "1111", "b": "1000", "easy rows": "11--", "new": "1111"}
    report_on = results_of(*(outcomes(*x, split="test") for x in texts.items()), outcomes("a", "11", dataset="other"))
    chosen = t0x.select_prompts(choose_on=choose_on, report_on=report_on)
    assert [(task.template, task.split, task.accuracy) for task in chosen.tasks] == [("b", "test", 25)]
    assert ({p.template for p in chosen.predictions}, chosen.missing) == ({"b"}, ["other validation"])
    assert chosen.warnings[0] == (
        "quiz test: 'b' is the best of 2 prompts on 4 rows of quiz validation, with accuracy 75.0. On the reported "
        "rows, those prompts have a median of 62.5. Not considered, since they skip more rows or have another metric: "
        "'easy rows'."
    )


class Mistakes(t0x.Metric):
    higher_is_better = False

    def score(self, prediction):
        return 1 - prediction.credit


@pytest.mark.parametrize("metric", [ACCURACY, Mistakes()], ids=["accuracy", "a user's, where lower is better"])
def test_rows_that_are_reported_on_take_no_part_in_the_choice(metric):
    def evaluated(dataset, rows):
        texts = {"a": "11100"[:rows], "b": "00001"[:rows]}
        return results_of(*(outcomes(*x, dataset=dataset, metrics=[metric]) for x in texts.items()), data=dataset)

    chosen = t0x.select_prompts(choose_on=evaluated("all", 5), report_on=evaluated("part", 3))
    assert chosen.tasks[0].template == "b"
    assert "on 2 rows" in chosen.warnings[0]


@pytest.mark.parametrize(
    ("first", "second", "is_leak"),
    [
        ({}, {"shots": 2}, True),  # A dataset of the catalog is known by its name.
        ({"data": "a.csv", "shots": 2}, {"data": "a.csv", "shots": 2}, True),
        ({"data": "a.csv"}, {"data": "a.csv", "model": "with a chat template"}, True),
        ({"data": "a/rows.csv"}, {"data": "b/rows.csv"}, False),
    ],
)
def test_the_same_rows_are_known_under_other_texts(first, second, is_leak):
    choose_on = results_of(outcomes("a", "10"), outcomes("b", "11"), **first)
    report_on = results_of(*(outcomes(name, "11", text="other {row}") for name in "ab"), **second)
    if is_leak:
        with pytest.raises(t0x.T0xError, match="is also reported on"):
            t0x.select_prompts(choose_on=choose_on, report_on=report_on)
    else:
        assert t0x.select_prompts(choose_on=choose_on, report_on=report_on).tasks[0].template == "b"


def test_a_template_that_was_edited_is_another_prompt():
    def evaluated(split, jinja):
        task, predictions = outcomes("a", "11", split=split)
        return results_of((dataclasses.replace(task, jinja=jinja), predictions))

    with pytest.raises(t0x.T0xError, match="same dataset and templates"):
        t0x.select_prompts(choose_on=evaluated("train", "{{ a }}"), report_on=evaluated("test", "{{ a }}?"))


def test_calibration_error_by_hand():
    rows = [(0, (0.95, 0.05)), (1, (0.91, 0.09)), (1, (0.4, 0.6)), (0, (0.5, 0.5)), "invalid"]
    rows += [(0, (0.3, 0.3, 0.4), ("a", "b", "a"))]  # The answer "a" has 0.7.
    results = results_of(prompt("a", rows))
    found = t0x.measure_calibration(results)
    error = (2 * abs(50 - 93) + 40 + 50 + 30) / 5
    assert list(found.prompts[0].values())[3:] == pytest.approx([5, 80, 73.2, error])
    assert [(round(line["upper"]), line["rows"]) for line in found.bins] == [(50, 1), (60, 1), (70, 1), (100, 2)]
    assert t0x.measure_calibration(results, 1).datasets[0]["calibration_error"] == pytest.approx(6.8)
    assert "41.2" in str(found)
    assert list(found.to_pandas().template) == ["a"]


def test_probabilities_are_of_the_scores_that_were_ranked():
    task, [prediction] = prompt("a", [(0, (0.1, 0.9))])
    results = results_of((task, [prediction.ranked_by(np.log([0.8, 0.2]))]))
    assert t0x.measure_calibration(results).prompts[0]["calibration_error"] == pytest.approx(20)


def test_the_commands_work_on_saved_results_and_lose_none(run, tiny_folder, tmp_path):
    train, validation, combined, chosen = (tmp_path / name for name in ("train", "validation", "combined", "chosen"))
    scorer = t0x.Scorer(t0x.load_model(tiny_folder))
    for folder in (train, validation):
        t0x.evaluate(scorer, "sciq", data_dir=SAMPLE, split=folder.name, limit=3, output_dir=folder)
    assert "rank ensemble (vote)" in run("ensemble", validation, "--combine=vote", "--output_dir", combined)[1]
    assert run("select", "--choose_on", train, "--report_on", validation, "--output_dir", chosen)[0] == 0
    assert [len(t0x.load_results(folder).predictions) for folder in (combined, chosen)] == [3, 3]
    assert t0x.compare(validation, combined, chosen).to_pandas("differences").shape[0] >= 2
    assert json.loads(run("calibration", combined, "--table=prompts", "--json")[1])["rows"] == 3
    refused = {
        "is also reported on": ["select", "--choose_on", validation, "--report_on", validation],
        "would write over it": ["ensemble", validation, "--output_dir", validation, "--overwrite"],
        "another evaluation": ["select", "--choose_on", train, "--report_on", validation, "--output_dir", combined],
        "needs several prompts": ["ensemble", combined],
        "Normalisations are for": ["rerank", combined, "--normalization=token"],
        "hold generated text": ["ensemble", ROOT / "tests/format_2/generated"],
        "needs labelled rows with scored choices": ["calibration", ROOT / "tests/format_2/generated"],
        "from 1 to 1,000": ["calibration", validation, "--bins=0"],
    }
    for cause, command in refused.items():
        assert cause in run(*command)[2]
    with pytest.raises(t0x.T0xError, match="another evaluation"):
        t0x.load_results(chosen).save(validation)


def test_results_of_earlier_formats_serve():
    assert [line["accuracy"] for line in t0x.measure_calibration(ROOT / "tests/format_2/ranked").datasets] == [25, 50]
    assert t0x.measure_calibration(ROOT / "tests/format_1/results").prompts[0]["rows"] == 3
