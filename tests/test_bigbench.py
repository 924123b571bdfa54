import json

import pytest

import t0x
from t0x.tasks.mixtures import find_tasks
from t0x.tasks.source import Source
from t0x.tasks.splits import open_tasks

METAL = {"input": "Which is a metal?", "target_scores": {"tin": 1, "oak": 0, "wax": 0}}
WARM = {"input": "Which is warm?", "target_scores": {"sun": 1, "tea": 0.5}}


@pytest.fixture(scope="module")
def scorer(tiny_t5):
    return t0x.Scorer(tiny_t5)


@pytest.fixture
def data_dir(tmp_path):
    files = {
        "": {"name": "parent"},
        "first": {"examples": [METAL, METAL]},
        "second": {
            "examples": [WARM],
            "task_prefix": "Pick.",
            "append_choices_to_input": False,
            "example_output_prefix": " So: ",
        },
    }
    for folder, content in files.items():
        (tmp_path / "bigbench/mine" / folder).mkdir(parents=True)
        (tmp_path / "bigbench/mine" / folder / "task.json").write_text(json.dumps(content))
    return tmp_path


@pytest.mark.parametrize(
    ("method", "inputs"),
    [
        (
            "rank",
            ["Q: Which is a metal?\n  choice: oak\n  choice: tin\n  choice: wax\nA:", "Pick.\nQ: Which is warm? So:"],
        ),
        (
            "mcp",
            [
                "Q: Which is a metal?\nA. tin\nB. oak\nC. wax\nAnswer:",
                "Pick.\nQ: Which is warm? So:\nA. sun\nB. tea\nAnswer:",
            ],
        ),
        (
            "flipped",
            [
                "input: <extra_id_0>Which is a metal?"
                "<extra_id_1>oak<extra_id_1>tin<extra_id_1>wax<extra_id_2>\n output: ",
                "input: <extra_id_0><extra_id_1>Which is warm?<extra_id_2>\n output: ",
            ],
        ),
    ],
)
def test_each_subtask_has_its_own_prompt_and_graded_answers_earn_their_grade(scorer, data_dir, method, inputs):
    results = t0x.evaluate(scorer, "bigbench/mine", data_dir=data_dir, method=method)
    assert [p.input for p in results.predictions] == inputs
    grades = [row["target_scores"][p.predicted_text] for row, p in zip((METAL, WARM), results.predictions, strict=True)]
    assert results.tasks[0].accuracy == 50 * sum(grades)


def test_any_task_file_can_be_named_and_one_with_no_choices_is_generated(scorer, tmp_path):
    (tmp_path / "task.json").write_text(json.dumps({"examples": [{"input": "1+1", "target": ["2", "two"]}]}))
    results = t0x.evaluate(scorer, data=tmp_path / "task.json", method="generate", task_feature_lengths={"targets": 2})
    assert [(p.input, p.target) for p in results.predictions] == [("Q: 1+1\nA:", "2")]


def test_bigbench_is_never_trained_on(tiny_folder, data_dir):
    with pytest.raises(t0x.T0xError, match="never be trained on"):
        t0x.finetune(
            initial_checkpoint_path=tiny_folder, model_dir=data_dir / "run", data_dir=data_dir,
            mixture_or_task_name="bigbench/mine", batch_size=1, train_steps=1,
        )  # fmt: skip


def test_the_real_tasks_have_their_sizes(shared):
    opened = open_tasks(find_tasks("bigbench_eval_score_eval"), None, Source(shared / "data"))
    assert [part.rows.count for part in opened.found] == [60, 103, 175, 46, 1000, 1500, 32, 2289, 2862]
    assert len(opened.missing) == 5
