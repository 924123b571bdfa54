"""The shipped gin files, and the choice of a checkpoint."""

import json
import shutil

import pytest

import t0x
from t0x.checkpoints.model_dir import best_step, read_log, saved_steps
from t0x.config.resolving import SHIPPED_FILES, resolve
from t0x.evaluation.settings import EvalSettings
from t0x.finetuning import TrainSettings
from t0x.settings import FeatureLengths
from t0x.sources.rows import Rows
from t0x.tasks.mixtures import find_tasks
from t0x.training.pipeline.prefix_lm import PrefixStream
from tests.support import SAMPLE, TINY_RUN, read_lines, write_rows

FILES = {path.stem: path.read_text() for path in sorted((SHIPPED_FILES / "experiments").glob("*.gin"))}
FOR_EVAL = [name for name, text in FILES.items() if "For `t0x eval`" in text]


@pytest.mark.parametrize("name", FILES)
def test_every_experiment_needs_only_a_model_or_a_model_dir(name):
    file = f"experiments/{name}.gin"
    if name in FOR_EVAL:
        assert find_tasks(resolve(EvalSettings, [file], overrides={"model": "x"}).tasks)
        return
    with pytest.raises(t0x.T0xError, match=r"^MODEL_DIR must be set\.$"):
        resolve(TrainSettings, [file])
    settings = resolve(TrainSettings, [file], ["MODEL_DIR = 'x'"])
    assert settings.corpus or find_tasks(settings.mixture_or_task_name)


@pytest.fixture
def tiny_run(tiny_folder, tmp_path):
    def tiny_run(name, **changes):
        macros = TINY_RUN | {
            "initial_checkpoint_path": tiny_folder,
            "architecture": None,
            "model_dir": tmp_path / "run",
        }
        macros |= {"train_steps_relative": 1, "train_steps": None, "skip_missing": True, "eval_sample": 4}
        return t0x.finetune(f"experiments/{name}.gin", **macros | changes)

    return tiny_run


@pytest.mark.parametrize(
    ("name", "tasks", "evaluated"),
    [
        ("t0_one_prompt", 2, ["super_glue/rte", "super_glue/copa"]),
        ("t0_original_prompts", 14, ["super_glue/rte", "super_glue/copa"]),
        ("held_out_family", 5, ["rotten_tomatoes"]),
    ],
)
def test_an_ablation_trains_and_ends_in_its_table(tiny_run, tmp_path, name, tasks, evaluated):
    summary = tiny_run(name, final_eval_sample=2)
    assert len(json.loads((tmp_path / "run/model.json").read_text())["run"]["data"]["tasks"]) == tasks
    assert [(d.dataset, d.trained_on) for d in t0x.load_results(tmp_path / "run/results").datasets] == [
        (dataset, False) for dataset in evaluated
    ]
    assert "median" in str(summary)


def test_lm_adaptation_trains_on_plain_text(tiny_run, tmp_path):
    (tmp_path / "corpus.txt").write_text(
        "\n".join(row["text"] for row in read_lines(SAMPLE / "rotten_tomatoes/train.jsonl"))
    )
    tiny_run(
        "lm_adaptation", corpus=tmp_path / "corpus.txt", data_dir=None, train_steps_relative=10, learning_rate=0.03
    )
    losses = [line["loss"] for line in read_lines(tmp_path / "run/metrics.jsonl")]
    assert losses[-1] < losses[0] - 0.5


def test_prefix_examples_cover_the_document_and_resume_inside_it(tiny):
    text = " ".join(row["text"] for row in read_lines(SAMPLE / "rotten_tomatoes/train.jsonl"))
    tokens = tiny.vocabulary.encode(text)
    first, second = (
        PrefixStream(Rows(1, lambda _: {"text": text}), tiny.vocabulary, FeatureLengths(inputs=33, targets=64), 0)
        for _ in range(2)
    )
    examples = iter(first)
    taken = [next(examples) for _ in range(5)]
    assert sum((e.inputs[:-1] + e.targets[:-1] for e in taken), ()) == tokens[: 5 * 32]
    assert all(e.inputs[-1] == e.targets[-1] == 1 and min(map(len, e[:2])) > 1 for e in taken)
    second.set_state(first.get_state())
    assert next(iter(second)) == next(examples)


@pytest.mark.parametrize(
    ("name", "dataset", "split", "row", "prompts"),
    [
        ("hellaswag_no_instructions", "hellaswag", "validation",
         {"ctx": "He", "endings": ["a", "b"], "label": "1"}, 1),
        ("lambada", "lambada", "test", {"text": "The film was long and dull"}, 2),
        ("bias_fairness", "super_glue/axg", "test", {"premise": "It is", "hypothesis": "It was", "label": 0}, 10),
        ("t5_lm", "super_glue/rte", "validation", {"premise": "It is", "hypothesis": "It was", "label": 0}, 10),
    ],
)  # fmt: skip
def test_an_evaluation_experiment_runs(run, tiny_folder, tmp_path, name, dataset, split, row, prompts):
    write_rows(tmp_path, dataset, split, [row])
    flags = ["--model", tiny_folder, "--data_dir", tmp_path, "--skip_missing", "--output_dir", tmp_path / "out"]
    assert run("eval", f"--gin_file=experiments/{name}.gin", *flags)[0] == 0
    assert [(d.dataset, d.prompts) for d in t0x.load_results(tmp_path / "out").datasets] == [(dataset, prompts)]


def test_the_best_checkpoint_is_kept_and_never_chosen_on_held_out_rows(tiny_run, tmp_path):
    shutil.copytree(SAMPLE, tmp_path / "data")
    write_rows(tmp_path / "data", "super_glue/copa", "train", read_lines(SAMPLE / "super_glue/copa/validation.jsonl"))
    macros = {"mixture_or_task_name": "sciq,super_glue/copa", "eval_tasks": "sciq,super_glue/copa,super_glue/rte"}
    macros |= {"train_steps_relative": 6, "eval_period": 1, "keep_checkpoints": 1, "checkpoint_period": 5}
    summary = tiny_run("t0_small", data_dir=tmp_path / "data", final_eval_tasks="sciq", **macros)
    scores = [line["sciq validation"] for line in summary.validation[1:]]
    assert [line["selection_score"] for line in summary.validation[1:]] == scores
    best = 1 + scores.index(max(scores))
    assert best < 5
    assert saved_steps(tmp_path / "run") == [best, 6]
    assert t0x.load_model(tmp_path / "run/best").step == summary.results.settings["step"] == best


def test_steps_scored_in_another_way_do_not_compete():
    lines = [(1, 90, "old"), (2, 40, "new"), (3, 50, "new"), (4, 50, "new")]
    assert best_step([dict(zip(("step", "selection_score", "selection_basis"), x, strict=True)) for x in lines]) == 3


def test_a_step_that_an_earlier_version_scored_can_still_be_the_best(tmp_path):
    basis = "mean of median accuracies by rank on {}100 rows of sciq (3 prompts)"
    lines = [
        {"step": 1, "selection_score": 80, "selection_basis": basis.format("")},
        {"step": 2, "selection_score": 70, "selection_basis": basis.format("up to ")},
    ]
    (tmp_path / "validation.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert best_step(read_log(tmp_path, "validation")) == 1
