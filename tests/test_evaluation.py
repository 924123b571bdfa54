import dataclasses
import json
import statistics
import subprocess
import sys

import jax
import pytest

import t0x
from t0x.checking import slow_t5
from tests.support import SAMPLE, read_lines, write_rows

COPA = {"premise": "It rained.", "question": "effect", "choice1": "We got wet.", "choice2": "We sang.", "label": 0}
ONE_TASK = "super_glue_copa_exercise"


@pytest.fixture(scope="module")
def scorer(tiny):
    return t0x.Scorer(tiny)


@pytest.fixture
def evaluate_rows(scorer, tmp_path):
    def evaluate_rows(rows, tasks=ONE_TASK, **settings):
        write_rows(tmp_path, "super_glue/copa", "validation", rows)
        return t0x.evaluate(scorer, tasks, data_dir=tmp_path, **settings)

    return evaluate_rows


def test_the_command_writes_what_it_prints(run, tiny, tiny_folder, tmp_path):
    status, out, _ = run(
        "eval", "--model", tiny_folder, "--tasks", "super_glue/copa", "--data_dir", SAMPLE, "--output_dir", tmp_path
    )
    results, lines = json.loads((tmp_path / "results.json").read_text()), read_lines(tmp_path / "predictions.jsonl")
    assert (status, results["format"], len(lines)) == (0, 3, 8 * 12 + 4 * 6)
    for line in lines[::20]:
        pairs = [
            (tiny.vocabulary.encode(line["input"]), (*tiny.vocabulary.encode(choice), 1)) for choice in line["choices"]
        ]
        assert line["scores"] == pytest.approx([slow_t5.log_likelihood(tiny, *pair) for pair in pairs], abs=1e-3)
    for task in results["tasks"]:
        own = [line for line in lines if line["template"] == task["template"]]
        right = [line["scores"][line["target"]] == max(line["scores"]) for line in own]
        assert (task["accuracy"], task["scored"], task["skipped"]) == (
            pytest.approx(100 * statistics.mean(right)),
            len(own),
            12 - len(own),
        )
    accuracies = [task["accuracy"] for task in results["tasks"]]
    lower, median, upper = statistics.quantiles(accuracies, method="inclusive")
    [dataset] = results["datasets"]
    assert [dataset[key] for key in ("median", "iqr", "mean")] == pytest.approx(
        [median, upper - lower, statistics.mean(accuracies)]
    )
    assert out.splitlines()[2].split()[:4] == ["super_glue/copa", "validation", "12", f"{median:.1f}"]


def test_gin_sets_what_flags_do_and_flags_win(run, tiny_folder, tmp_path):
    macros = {
        "CHECKPOINT_PATH": str(tiny_folder),
        "DATA_DIR": str(SAMPLE),
        "EVAL_OUTPUT_DIR": str(tmp_path),
        "LIMIT": 5,
    }
    status, out, _ = run(
        "eval",
        "--gin_file=runs/eval.gin",
        *(f"--gin.{k}={v!r}" for k, v in macros.items()),
        "--limit=2",
        "--skip_missing",
    )
    results = json.loads((tmp_path / "results.json").read_text())
    assert (status, {task["scored"] + task["skipped"] for task in results["tasks"]}) == (0, {2})
    assert "hellaswag validation" in results["missing"]
    assert "Left out for missing data" in out


def test_evaluation_never_imports_tensorflow(tiny_folder):
    code = f"import sys, t0x; t0x.evaluate({str(tiny_folder)!r}, {ONE_TASK!r}, data_dir={str(SAMPLE)!r})"
    code += "; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "jax" in modules
    assert not {"tensorflow", "seqio", "torch"} & set(modules)


def test_a_hidden_label_is_an_error(evaluate_rows):
    with pytest.raises(t0x.T0xError, match=r"row 1 has a hidden label \(label = -1\)"):
        evaluate_rows([COPA, COPA | {"label": -1}])


def test_a_non_finite_score_is_an_error_and_writes_nothing(tiny, tmp_path):
    broken = dataclasses.replace(tiny, params=jax.tree.map(lambda weight: weight * float("nan"), tiny.params))
    with pytest.raises(t0x.T0xError, match="non-finite"):
        t0x.evaluate(broken, ONE_TASK, data_dir=SAMPLE, limit=1, output_dir=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_any_copy_of_the_target_is_correct(evaluate_rows):
    [task] = evaluate_rows([COPA | {"choice2": COPA["choice1"], "label": 1}]).tasks
    assert (task.accuracy, task.tied) == (100, 1)


def test_the_first_of_a_tie_wins_and_cuts_are_counted(evaluate_rows):
    results = evaluate_rows([COPA | {"choice2": COPA["choice1"], "label": 1}], task_feature_lengths={"targets": 2})
    assert (results.predictions[0].prediction, results.tasks[0].tied, results.tasks[0].truncated) == (0, 1, 1)


def test_choices_that_become_the_same_tokens_are_invalid_and_stay_in_the_denominator(evaluate_rows):
    alike = COPA | {"choice1": "a é", "choice2": "a ü"}
    [task] = evaluate_rows([COPA | {"choice2": COPA["choice1"]}, alike]).tasks
    assert (task.accuracy, task.scored, task.invalid_rows[0]["row"]) == (50, 1, 1)


def test_promptsources_cut_counts_as_truncation(evaluate_rows):
    results = evaluate_rows([COPA, COPA | {"premise": "the" + " " * 3000 + "end"}])
    assert [prediction.truncated for prediction in results.predictions] == [False, True]


def test_an_invalid_row_is_listed_and_counts_as_wrong(evaluate_rows):
    [task] = evaluate_rows([COPA | {"choice2": COPA["choice1"]}, COPA | {"label": 7}]).tasks
    assert (task.accuracy, task.scored, task.invalid, task.invalid_rows[0]["row"]) == (50, 1, 1, 1)


def test_a_template_that_scores_no_row_has_no_accuracy(evaluate_rows):
    results = evaluate_rows([COPA], "super_glue/copa")
    assert (sum(task.accuracy is None for task in results.tasks), results.datasets[0].prompts) == (2, 10)


def test_a_sample_is_seeded_and_a_prefix_of_one_class_is_flagged(evaluate_rows):
    rows = [COPA] * 20 + [COPA | {"label": 1}] * 20
    first, again, other = (evaluate_rows(rows, sample=10, random_seed=seed) for seed in (0, 0, 1))
    assert (
        [p.row for p in first.predictions] == [p.row for p in again.predictions] != [p.row for p in other.predictions]
    )
    assert first.warnings == []
    assert "all have one class" in str(evaluate_rows(rows, limit=10))


def test_input_eos_is_a_switch(tiny, evaluate_rows):
    [line] = evaluate_rows([COPA], input_eos=True).predictions
    inputs, target = ((*tiny.vocabulary.encode(text), 1) for text in (line.input, line.choices[0]))
    assert line.scores[0] == pytest.approx(slow_t5.log_likelihood(tiny, inputs, target), abs=1e-3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tasks=super_glue/rtf"], "Did you mean 'super_glue/rte'"),
        (["--tasks=xsum", "--method=rank"], "no original-task template with choices"),
        (["--tasks=t0_train", "--method=rank"], "no answer choices"),
        (["--tasks=xsum"], "super_glue_rte_GPT_3_style needs rank, and xsum_"),
        (["--split=test", "--split=train"], "--split takes one value, and was given both test and train"),
        (["--metrics=accuracy", "--metrics=rogue"], "Unknown metric 'rogue'. Did you mean 'rouge'"),
        (["--metrics=ppa"], "The method rank does not measure ppa"),
        (["--method=mcp", "--max_orders=2"], "--max_orders needs --ppa"),
        (["--method=mcp", "--cloze", "--tasks=super_glue/rte"], "--cloze uses the MCP paper"),
        (["--rouge_stemming"], "--rouge_stemming is for the metric rouge"),
        (["--overwrite"], "--overwrite needs --output_dir"),
        (["--unlabelled", "--metrics=f1"], "needs targets"),
        (["--tasks=anli"], "anli dev_r3: no "),
        (["--limit=0"], "LIMIT cannot hold 0"),
        (["--limit=1", "--sample=1"], "not both"),
        (["--dtype=float16"], "overflow"),
        (["--gin.LIMITT=1"], "Did you mean 'LIMIT'"),
        (["--gin.SPLIT=test"], "Text needs quotes"),
        (["--gin_file=runs/evall.gin"], "Did you mean 'runs/eval.gin'"),
        ([], "/no/model does not exist"),
    ],
)
def test_mistakes_get_a_message_before_any_model_loads(run, flags, message):
    status, out, errors = run("eval", "--model=/no/model", "--tasks=super_glue/rte", f"--data_dir={SAMPLE}", *flags)
    assert (status, out) == (1, "")
    assert message in errors


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"dtype": "float32"}, "no use for dtype"), ({"method": "channel", "input_eos": False}, "always ends a T5's")],
)
def test_a_check_refuses_settings_that_it_would_ignore(settings, message):
    with pytest.raises(t0x.T0xError, match=message):
        t0x.check_prompts("sciq", data_dir=SAMPLE, **settings)


def test_repeated_flags_add_up(run, tiny_folder):
    flags = ["--tasks=sciq", "--tasks", ONE_TASK, "--metrics=f1", "--metrics=bleu", "--limit=1", "--limit=1"]
    header, _, *lines = run("eval", "--model", tiny_folder, "--data_dir", SAMPLE, *flags)[1].splitlines()
    assert {"f1", "bleu"} <= set(header.split())
    assert [line.split()[0] for line in lines[:2]] == ["sciq", "super_glue/copa"]


def test_a_text_label_is_matched_where_the_templates_count_from_one(scorer, tmp_path):
    row = {"sentence": "The cat sat on the _.", "option1": "mat", "option2": "sun"}
    write_rows(tmp_path, "winogrande/winogrande_xl", "validation", [row | {"answer": text} for text in ("sun", "mat")])
    predictions = t0x.evaluate(scorer, "winogrande/winogrande_xl", data_dir=tmp_path).predictions
    assert [prediction.target_text for prediction in predictions] == ["sun", "mat"] * 5


def test_a_dataset_outside_the_catalog_falls_back_on_its_test_split(scorer, tmp_path):
    write_rows(tmp_path, "emotion", "test", [{"text": "what a day", "label": 1}])
    results = t0x.evaluate(scorer, "emotion", data_dir=tmp_path)
    assert ([result.split for result in results.datasets], results.missing) == (["test"], [])
