"""What a run trains on: its checks, its rates, its sample, and the choices that an objective may ask for."""

import itertools
from collections import Counter

import pytest

import t0x
from t0x.planning.data import shares
from t0x.training.pipeline.feed import open_feed, training_source
from t0x.training.settings import TrainSettings
from tests.support import OWN_RUN, SAMPLE, TINY_RUN, write_rows

TEMPLATE = {"jinja": "Review: {{ text }} Good? ||| {{ answer_choices[label] }}", "answer_choices": "bad ||| good"}
WRITING = {"jinja": "{{ text }} ||| {{ answer }}"}
ROWS = [{"text": f"row {number}", "label": number % 2} for number in range(100)]
OWN = {"data": ROWS, "templates": TEMPLATE}
TWO = {
    "own_datasets": {"large": OWN, "small": {"data": ROWS[:4], "templates": TEMPLATE | {"jinja": "{{ text }} ||| bad"}}}
}


def settings_of(**macros):
    run = OWN_RUN if macros.keys() & {"data", "own_datasets", "corpus"} else TINY_RUN
    return TrainSettings.checked({**run, "model_dir": "unused", "train_steps": 1, **macros})


def feed_of(**macros):
    settings = settings_of(**macros)
    return open_feed(settings, training_source(settings))


def planned(**macros):
    settings = settings_of(**macros)
    return {share.dataset.name: share for share in shares(settings, training_source(settings))[0]}


def drawn(model, count, with_choices=False, **macros):
    feed = feed_of(batch_size=1, **macros)
    return list(itertools.islice(feed.streams(feed.taught(model), with_choices)[0], count))


@pytest.mark.parametrize(
    ("row", "template", "cause"),
    [
        ({"text": "\u200b"}, {"jinja": "{{ text }} ||| {{ answer_choices[label] }}"}, "has no tokens"),
        ({"text": "这个水壶漏水。"}, {}, "cannot read most"),
        ({"other": "好评"}, {"answer_choices": "差评 ||| {{ other }}"}, "same tokens"),
        ({"label": 2}, {}, "out of range"),
        ({"text": "这个水壶漏水。 " * 200 + "kettle " * 900}, {}, "cannot read most"),
        (
            {"other": "long"},
            {"jinja": "{{ text }}{{ ' a b' * 200 if other[0] == 'l' else '' }} ||| bad"},
            "however short",
        ),
    ],
)
@pytest.mark.parametrize("split", ["train", "validation"])
def test_training_refuses_what_evaluation_refuses(tiny_t5, row, template, cause, split):
    good = ROWS[0] | {"other": "good"}
    rows, template = [*[good] * 1501, good | row, good], TEMPLATE | template
    with pytest.raises(t0x.T0xError, match=f"row 1501 .*{cause}"):
        feed_of(data={"train": [good], split: rows}, templates=template).check(tiny_t5)


def test_training_refuses_an_unknown_metric(tiny_t5):
    with pytest.raises(t0x.T0xError, match="ruoge"):
        feed_of(data=ROWS, templates=TEMPLATE | {"metrics": "F1, ruoge"}).check(tiny_t5)


def test_training_notes_what_is_cut_and_lost(tiny_t5):
    short, long = "a kettle", "a kettle " * 200
    pairs = [(short, short), (long, short), (long, long), (long, short), (short + " ☃☃", short)]
    rows = [{"text": text, "answer": answer} for text, answer in pairs]
    inputs, targets, lost = feed_of(data=rows, templates=WRITING).check(tiny_t5)
    assert "inputs cut (at most 128 tokens): data train (3 of 5)" in inputs
    assert "targets cut (at most 32 tokens): data train (1 of 5)" in targets
    assert "data train (2 in 5)" in lost
    assert feed_of(**OWN).check(tiny_t5) == []


def test_a_corpus_is_checked_and_ends_its_inputs_as_told(tiny_t5, tmp_path):
    file = write_rows(tmp_path, "corpus", "a", [{"text": "这个水壶漏水。"}])
    with pytest.raises(t0x.T0xError, match="lacks 7 of 7 characters"):
        feed_of(corpus=file).check(tiny_t5)
    write_rows(tmp_path, "corpus", "b", ROWS)
    assert "lacks 7 of" in feed_of(corpus=file.parent).check(tiny_t5)[0]
    for given, has_eos in ((None, True), (False, False)):
        macros = {"corpus": file.parent, "input_eos": given}
        assert feed_of(**macros).taught(tiny_t5).conventions.input_eos == has_eos
        assert {example.inputs[-1] == 1 for example in drawn(tiny_t5, 20, **macros)} == {has_eos}


@pytest.mark.parametrize(
    ("macros", "share"),
    [
        ({}, 4 / 104),
        ({"mixing_temperature": 2}, 2 / 12),
        ({"mixing_temperature": 1e-3}, 0),
        ({"mixing_rate": lambda task, rows: 3 if task.dataset.name == "small" else rows / 100}, 3 / 4),
        ({"mixing_rate": lambda task, rows: 1 / rows, "mixing_temperature": 2}, 10 / 12),
        ({"train_sample": 12}, 4 / 16),
    ],
)
def test_the_plan_and_the_stream_have_the_rates_that_were_set(tiny_t5, macros, share):
    plan = planned(**TWO, **macros)
    assert plan["large"].share == pytest.approx(1 - share)
    examples = drawn(tiny_t5, 1000, **TWO, **macros)
    small = sum("Review" not in tiny_t5.vocabulary.decode(example.inputs) for example in examples)
    assert small / 1000 == pytest.approx(share, abs=0.04)


def test_temperature_takes_the_root_of_the_catalogs_rates():
    plan = planned(mixture_or_task_name="sciq,rotten_tomatoes", mixing_temperature=3)
    assert plan["sciq"].share / plan["rotten_tomatoes"].share == pytest.approx(5 / 10 * (11_679 / 8_530) ** (1 / 3))


def test_a_rate_of_zero_leaves_a_task_out_and_other_rates_are_another_run():
    only_large = TWO | {"mixing_rate": lambda task, rows: float(rows > 4)}
    assert feed_of(**only_large).datasets == list(planned(**only_large)) == ["large"]
    first, second = (feed_of(**TWO, mixing_rate=lambda task, rows, n=n: rows**n).description for n in (1, 2))
    assert first["rates"] != second["rates"]


def test_a_sample_is_seeded_and_the_same_for_every_template():
    def rows(size, seed):
        feed = feed_of(mixture_or_task_name="rotten_tomatoes", train_sample=size, random_seed=seed)
        [texts] = {tuple(p.rows.read(index)["text"] for index in range(p.rows.count)) for p in feed.parts}
        return set(texts)

    assert len(rows(6, 0)) == 6
    assert rows(6, 0) == rows(6, 0) != rows(6, 1)
    assert rows(6, 0) < rows(12, 0)
    assert planned(mixture_or_task_name="rotten_tomatoes", train_sample=6)["rotten_tomatoes"].rows == 6


def test_training_meets_only_the_sample(tiny_t5):
    assert list(Counter(drawn(tiny_t5, 24, **OWN, train_sample=8)).values()) == [3] * 8


@pytest.mark.parametrize(
    ("macros", "cause"),
    [
        (OWN | {"train_sample": 101}, "no dataset has more than 100"),
        (OWN | {"mixing_temperature": 2}, "MIXING_TEMPERATURE would change nothing"),
        (TWO | {"mixing_temperature": 2, "mixture_or_task_name": {"large": 1, "small": 2}}, "would change nothing"),
        (OWN | {"mixing_rate": lambda task, rows: 1}, "MIXING_RATE would change nothing"),
        (TWO | {"mixing_rate": lambda task: 1}, "called with a task and its number of rows"),
        (TWO | {"mixing_rate": lambda task, rows: -1}, "gave -1 for large"),
        (TWO | {"mixing_rate": lambda task, rows: 0}, "gives 0"),
        (OWN | {"download_missing": True}, "for the catalog's datasets"),
        (OWN | {"data_source": "tfds"}, "for the catalog's datasets"),
        (OWN | {"data_dir": SAMPLE}, "DATA_DIR in gin. is for the catalog's datasets"),
        (OWN | {"data_dir": SAMPLE, "mixture_or_task_name": "data_template_1"}, "for the catalog's datasets"),
        ({"corpus": "a.txt", "data_dir": SAMPLE}, "DATA_DIR is for tasks"),
        ({"mixture_or_task_name": "sciq,imdb", "held_out_family": "nli"}, "no task of that family.*sentiment"),
        (OWN | {"held_out_family": "nli"}, "no task of that family"),
        ({"mixture_or_task_name": "sciq", "labels": "text"}, "LABELS"),
        ({"mixture_or_task_name": "sciq", "data_dir": None, "download_missing": True}, "needs a data folder"),
        ({"corpus": "a.txt", "train_sample": 5}, "TRAIN_SAMPLE is for tasks"),
        ({"corpus": "a.txt", "held_out_family": "nli"}, "HELD_OUT_FAMILY is for tasks"),
        ({"corpus": "a.txt", "mixture_or_task_module": "mine"}, "MIXTURE_OR_TASK_MODULE"),
        (TWO | {"corpus": "a.txt"}, "'large' is not in"),
        ({"mixture_or_task_name": "sciq,story_cloze/2016"}, "only on request"),
    ],
)
def test_a_setting_that_could_do_nothing_is_refused(macros, cause):
    with pytest.raises(t0x.T0xError, match=cause):
        feed_of(**macros)


def test_a_data_folder_may_serve_the_evaluation_alone():
    for data in (OWN, {"corpus": "a.txt"}):
        assert training_source(settings_of(**data, data_dir=SAMPLE, final_eval_tasks="sciq")).data_dir == SAMPLE


def test_a_changed_validation_file_is_another_run(tiny_folder, tmp_path):
    data = {split: write_rows(tmp_path, "mine", split, ROWS[:4]) for split in ("train", "validation")}
    macros = OWN_RUN | {"initial_checkpoint_path": tiny_folder, "data": data, "templates": TEMPLATE}
    t0x.finetune(model_dir=tmp_path / "run", train_steps=1, **macros)
    write_rows(tmp_path, "mine", "validation", ROWS[4:8])
    with pytest.raises(t0x.T0xError, match="the rows of train validation differ"):
        t0x.finetune(model_dir=tmp_path / "run", train_steps=2, **macros)


def test_wrong_choices_are_the_other_choices_after_the_same_inputs(tiny_t5):
    row = {"text": "a", "options": ["red", "dark blue", "green", "red", "pink"], "right": ["green", "pink"]}
    template = {"jinja": "{{ text }} ||| {{ right[0] }}", "answer_choices": "{{ options | join('|||') }}"}
    [plain], [example] = (drawn(tiny_t5, 1, flag, data=[row], templates=template) for flag in (False, True))
    assert example == plain._replace(wrong_choices=example.wrong_choices)
    assert example.wrong_choices == tuple((*tiny_t5.vocabulary.encode(text), 1) for text in ("red", "dark blue"))


@pytest.mark.parametrize(
    ("macros", "cause"),
    [
        ({"data": [{"text": "a", "answer": "b"}], "templates": WRITING}, "data_template_1 has none"),
        ({"mixture_or_task_name": "sciq_flipped"}, "is a flipped task"),
        ({"corpus": SAMPLE / "rotten_tomatoes/train.jsonl"}, "a corpus has none"),
    ],
)
def test_data_with_no_choices_to_score_is_refused(tiny_t5, macros, cause):
    for method in (feed_of(**macros).check, feed_of(**macros).streams):
        with pytest.raises(t0x.T0xError, match=cause):
            method(tiny_t5, with_choices=True)
