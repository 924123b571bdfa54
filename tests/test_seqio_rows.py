"""SeqIO reads, refuses and credits rows as t0x's own commands do."""

import itertools

import pytest
import seqio

import seqio_tasks
import t0x
from t0x.settings import FeatureLengths
from t0x.training.pipeline.seqio_stream import SeqioStream
from tests.conversation_tokens import said
from tests.support import write_rows

LENGTHS = {"inputs": 64, "targets": 16}


@pytest.fixture(autouse=True)
def data_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("T0X_DATA_DIR", str(tmp_path))


def examples(name, split, lengths=LENGTHS):
    return list(seqio.get_mixture_or_task(name).get_dataset(lengths, split, shuffle=False).as_numpy_iterator())


@pytest.mark.parametrize("lengths", [LENGTHS, None])
def test_a_row_that_the_model_cannot_read_is_refused(lengths):
    template = {"jinja": "{{ text }} Good? ||| {{ answer_choices[label] }}", "answer_choices": "bad ||| good"}
    rows = [{"text": "Fine", "label": 1}, {"text": "这个水壶漏水。", "label": 0}]
    [name] = seqio_tasks.register(f"unreadable_{bool(lengths)}", rows, template)
    for suffix in ("", "_score_eval"):
        with pytest.raises(t0x.T0xError, match=r"row 1 .* cannot read most"):
            examples(name + suffix, "train", lengths)


def test_an_example_has_all_its_answers(tmp_path):
    write_rows(tmp_path, "web_questions", "test", [{"question": "Who?", "answers": x} for x in (["Ann", "Bo"], ["Cy"])])
    found = examples("web_questions_question_answer", "test")
    assert [list(example["references"]) for example in found] == [[b"Ann", b"Bo"], []]


def test_a_conversation_trains_on_each_answer_and_is_evaluated_on_the_last():
    rows = [{"messages": said("user: a", "assistant: b", "user: c", "assistant: d")}]
    [name] = seqio_tasks.register("talks", {"train": rows, "validation": rows}, None)
    texts = [
        [(own["inputs_pretokenized"], own["targets_pretokenized"]) for own in examples(name, split)]
        for split in ("train", "validation")
    ]
    last = b"User: a\nAssistant: b\nUser: c\nAssistant:", b"d"
    assert texts == [[(b"a", b"b"), last], [last]]


def test_an_invalid_row_is_one_wrong_example(tmp_path):
    pairs = [("tap it", "pour it"), ("use {", "use }"), ("", "pour it")]
    write_rows(tmp_path, "piqa", "validation", [{"goal": "Tea", "sol1": a, "sol2": b, "label": 1} for a, b in pairs])
    found = examples("piqa_what_is_the_correct_ending_score_eval", "validation")
    assert [(*example["idx"], example["credit"]) for example in found] == [(0, 0, 0), (0, 1, 1), (1, 0, 0), (2, 0, 0)]


def test_an_evaluation_passes_over_story_cloze_only_if_it_is_absent(tmp_path):
    def names():
        tasks = seqio.evaluation.get_valid_eval_tasks(
            seqio.get_mixture_or_task("t0_eval_score_eval").tasks, "validation"
        )
        return {task.source.task.dataset.name for task in tasks}

    without = names()
    write_rows(tmp_path, "story_cloze/2016", "validation", [])
    assert names() - without == {"story_cloze/2016"}


def test_input_eos_overrides_a_seqio_tasks_own():
    [name] = seqio_tasks.register("ends", [{"text": "a kettle"}], {"jinja": "{{ text }} ||| yes"})

    def first_input(input_eos):
        stream = SeqioStream(seqio.get_mixture_or_task(name), "train", FeatureLengths(), 32_128, 0, input_eos=input_eos)
        return next(itertools.islice(stream, 1)).inputs

    assert first_input(True) == (*first_input(None), 1)
