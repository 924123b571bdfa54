import pytest

from t0x import T0xError
from t0x.evaluation.selection import select_tasks
from t0x.evaluation.settings import EvalSettings
from t0x.tasks.catalog import CATALOG
from t0x.tasks.dataset_tasks import ranked_tasks_of, tasks_of
from t0x.tasks.labels import HiddenLabelError
from t0x.tasks.mixtures import catalog_tasks, find_tasks, mixture_tasks, training_rate


@pytest.mark.parametrize(
    ("name", "datasets", "tasks", "total_rate"),
    [("t0_train", 38, 313, 17_277_798), ("t0+_train", 48, 392, 20_672_671), ("t0++_train", 54, 464, 23_118_591)],
)
def test_training_mixtures_are_t_zeros(name, datasets, tasks, total_rate):
    members = mixture_tasks(name)
    assert (len({task.dataset for task in members}), len(members)) == (datasets, tasks)
    assert sum(map(training_rate, members)) == total_rate


@pytest.mark.parametrize(
    ("name", "tasks"), [("t0_train_one_og_prompt", 35), ("t0_train_all_og_prompts", 222), ("t0_eval_score_eval", 116)]
)
def test_other_mixtures_have_their_published_sizes(name, tasks):
    assert len(mixture_tasks(name)) == tasks


def test_t0_trains_on_no_held_out_family():
    trained, held_out = ({task.dataset.family for task in mixture_tasks(m)} for m in ("t0_train", "t0_eval_score_eval"))
    assert held_out == {"nli", "coreference", "completion", "word_sense"}
    assert not trained & held_out


def test_task_names_are_t_zeros():
    names = [task.name for task in catalog_tasks()]
    assert len(set(names)) == len(names)
    assert {
        "super_glue_rte_GPT_3_style", "super_glue_wsc.fixed_p_is_are_r", "super_glue_copa__why_C1_or_C2",
        "super_glue_copa_C1_or_C2_premise_so_because_", "anli_GPT_3_style_r1",
    } <= set(names)  # fmt: skip


def test_names_stand_for_each_task_once():
    tasks = find_tasks("anli_GPT_3_style_r2_score_eval, anli", ranked_tasks_of)
    assert len(tasks) == 45
    assert [task.stored_split(None) for task in tasks[:2]] == ["dev_r2", "dev_r1"]
    assert sum(task.covers("dev_r3") for task in tasks) == 15


def test_a_misspelt_name_gets_near_matches():
    with pytest.raises(T0xError, match="Did you mean 'super_glue/rte'"):
        find_tasks("superglue/rte")


@pytest.mark.parametrize(
    ("dataset", "row"),
    [
        ("super_glue/rte", {"premise": "p", "hypothesis": "h", "label": -1}),
        ("winogrande/winogrande_xl", {"sentence": "_", "option1": "a", "option2": "b", "answer": ""}),
        (
            "hellaswag",
            {"ctx": "c", "ctx_a": "a", "ctx_b": "b", "activity_label": "l", "endings": list("abcd"), "label": ""},
        ),
    ],
)
def test_every_template_refuses_a_hidden_label(dataset, row):
    for task in tasks_of(CATALOG[dataset]):
        with pytest.raises(HiddenLabelError):
            task.render(row, 0)


def test_a_missing_field_is_an_error_and_not_a_blank():
    with pytest.raises(T0xError, match="lacks premise"):
        tasks_of(CATALOG["anli"])[0].render({"context": "c", "hypothesis": "h", "label": 0}, 0)


@pytest.mark.parametrize(
    ("dataset", "field", "row"),
    [
        ("winogrande/winogrande_xl", "answer", {"sentence": "_", "option1": "a", "option2": "b", "answer": "1"}),
        ("super_glue/rte", "label", {"premise": "p", "hypothesis": "h", "label": 1}),
        ("glue/mrpc", "label", {"sentence1": "a", "sentence2": "b", "label": 1}),
        (
            "social_i_qa",
            "label",
            {"context": "c", "question": "q", "answerA": "a", "answerB": "b", "answerC": "c", "label": "1"},
        ),
    ],
)
def test_a_label_means_the_same_in_any_type(dataset, field, row):
    for task in tasks_of(CATALOG[dataset]):
        assert {task.render(row | {field: label}, 0) for label in (1, 1.0, "1", " 1")} == {task.template.render(row, 0)}


def test_a_label_in_words_is_matched_to_a_choice_or_refused():
    [task] = find_tasks("super_glue_rte_GPT_3_style")
    assert task.render({"premise": "p", "hypothesis": "h", "label": "False"}, 0).target == "False"
    with pytest.raises(T0xError, match="'entailment', which is neither an index nor one of"):
        task.render({"premise": "p", "hypothesis": "h", "label": "entailment"}, 0)


def test_a_dataset_with_no_published_size_weighs_its_rows():
    assert [training_rate(find_tasks(name)[0], 700) for name in ("glue/sst2", "rotten_tomatoes")] == [700, 8530]


def test_checkpoints_are_never_chosen_on_a_test_split():
    tasks, _ = select_tasks(
        EvalSettings(
            model="",
        ),
        ["t0_train_score_eval"],
        {},
    )
    assert {task.stored_split(None) for task in tasks} == {"validation"}
