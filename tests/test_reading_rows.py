"""A user's rows are read as they are meant, from any number of files, with all their answers."""

import itertools
import json
import random
import resource

import datasets
import numpy as np
import pandas
import pytest

import t0x
from t0x.prompts.literals import as_container
from t0x.settings import FeatureLengths, Settings
from t0x.sources.shards import read_files
from t0x.tasks.mixtures import find_tasks
from t0x.tasks.questions import Invalid, ask
from t0x.tasks.shortening import cut
from t0x.tasks.source import Source
from t0x.tasks.splits import open_source, require_tasks
from t0x.tokens.encoding import shortened
from t0x.tokens.t5_encoding import T5Encoding
from tests.support import write_rows

LABELLED = "{{ text }} ||| {{ answer_choices[label] }}"


def opened(data, jinja=LABELLED, choices="bad ||| good", split=None, **settings):
    template = {"jinja": jinja, "answer_choices": choices}
    source = open_source(Settings.checked({"data": data, "templates": template, **settings}), [], split)
    return require_tasks(find_tasks(list(source.own), own=source.own), split, source).found[0]


def prompts_of(part):
    with_choices = bool(part.task.template.answer_choices)
    asked = [ask(part, index, 0, with_choices=with_choices) for index in range(part.rows.count)]
    for invalid in (one for one in asked if isinstance(one, Invalid)):
        raise part.fault(*invalid)
    return [one and one.prompt for one in asked]


def targets(*arguments, **settings):
    return [prompt.target for prompt in prompts_of(opened(*arguments, **settings))]


def as_csv(tmp_path, rows):
    pandas.DataFrame(rows).to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


BOOLEANS = [{"text": "Win cash", "label": True}, {"text": "Lunch?", "label": False}]


@pytest.mark.parametrize("index", ["label", "label | int"])
@pytest.mark.parametrize(
    "choices", [["Yes", "No"], ["true", "false"], ["spam", "not spam"], ["Yes, it is", "No, it is not", "Maybe"]]
)
def test_a_boolean_whose_meaning_and_index_disagree_is_asked_about(tmp_path, choices, index):
    jinja = LABELLED.replace("label", index)
    for data in (BOOLEANS, as_csv(tmp_path, BOOLEANS)):
        with pytest.raises(t0x.T0xError, match=r"two ways: label is True in row 0 .* --labels text"):
            opened(data, jinja, choices)
        assert targets(data, jinja, choices, labels="text") == choices[:2]
        assert targets(data, jinja, choices, labels="index") == choices[1::-1]


def test_a_boolean_that_indexes_a_list_in_the_template_is_asked_about_too():
    jinja = "{{ text }} ||| {{ ['Yes', 'No'][label] }}"
    with pytest.raises(t0x.T0xError, match="two ways"):
        opened(BOOLEANS, jinja, None)
    assert targets(BOOLEANS, jinja, None, labels="text") == ["Yes", "No"]


@pytest.mark.parametrize("labels", [None, "text", "index"])
@pytest.mark.parametrize("choices", [["No", "Yes"], ["ham", "spam"]])
def test_a_boolean_with_one_reading_needs_no_asking(choices, labels):
    assert targets(BOOLEANS, choices=choices, labels=labels) == choices[::-1]


@pytest.mark.parametrize(
    ("target", "cells"),
    [
        ("{{ label }}", ["TRUE", "false"]),
        ("{{ label }}", [" yes", "NO "]),
        ("{{ 'Yes' if label else 'No' }}", ["yes", "No"]),
        ("{{ 'Yes' if label is true else 'No' }}", ["True", "False"]),
        ("{{ 'No' if label == 'no' else 'Yes' }}", ["yes", "no"]),
        ("{{ answer_choices[1 - label] }}", ["True", "False"]),
    ],
)
def test_a_truth_in_a_cell_keeps_its_meaning(tmp_path, target, cells):
    data = as_csv(tmp_path, [{"text": "a", "label": cell} for cell in cells])
    assert targets(data, "{{ text }} ||| " + target, "Yes ||| No") == ["Yes", "No"]


def random_value(generator, depth=0):
    kind = generator.choice(
        ["list", "dict"] if not depth else ["text", "number", "other", "list", "dict"][: 7 - 2 * depth]
    )
    if kind == "text":
        return "".join(generator.choices("a b,'\"[]\\\n{é|", k=generator.randrange(6)))
    if kind in ("number", "other"):
        return generator.choice([0, -3, 2.5, -1e-07] if kind == "number" else [True, False, None])
    items = [random_value(generator, depth + 1) for _ in range(generator.randrange(4))]
    return items if kind == "list" else {f"key {number}": item for number, item in enumerate(items)}


def test_what_python_or_json_wrote_is_read_back():
    generator = random.Random(0)
    for value in (random_value(generator) for _ in range(500)):
        assert as_container(repr(value)) == as_container(json.dumps(value)) == value


def test_what_numpy_wrote_is_read_back_or_not_at_all():
    words = [f"it's word {number}" for number in range(30)]
    assert as_container(str(np.array(words))) == words
    assert as_container(str(np.array([[1, -2], [3, 4]]))) == [[1, -2], [3, 4]]
    assert as_container(str({"text": np.array(words, object), "n": np.int64(2)})) == {"text": words, "n": 2}
    for text in (str(np.arange(5000)), "[Paris, Rome]", "[1] and [2]", "[open('x')]", "[" * 5000 + "]" * 5000, "(1)"):
        assert as_container(text) is None


@pytest.mark.parametrize("write", [repr, json.dumps, lambda items: str(np.array(items))])
@pytest.mark.parametrize(
    "choices",
    [
        "{{ cities[0] }} ||| {{ cities[1] }}",
        "{{ cities | join(' ||| ') }}",
        "{{ '|||'.join(cities[:2]) }}",
        "{% set all = cities %}{% for city in all %}{{ city }}{{ '' if loop.last else '|||' }}{% endfor %}",
    ],
)
def test_a_cell_that_is_indexed_or_looped_over_is_its_list(tmp_path, write, choices):
    data = as_csv(tmp_path, [{"text": "['as', 'typed' ]", "cities": write(["Paris", "Rome"]), "label": 1}])
    [prompt] = prompts_of(opened(data, choices=choices))
    assert (prompt.input, prompt.choices, prompt.target) == ("['as', 'typed' ]", ("Paris", "Rome"), "Rome")


def test_a_cell_can_be_a_dict_and_text_can_still_be_indexed(tmp_path):
    data = as_csv(tmp_path, [{"doc": {"title": "T", "label": "good"}, "text": "[1] well, then"}])
    jinja = "{{ doc.title }} {{ text[0] }}{{ text[1:] }} ||| {{ answer_choices[doc['label']] }}"
    [prompt] = prompts_of(opened(data, jinja))
    assert (prompt.input, prompt.target) == ("T [1] well, then", "good")


@pytest.mark.parametrize(
    ("jinja", "expected"),
    [("{% if text | length %}{{ text | upper }}{% endif %}", "[A, B]"), ("{{ text | length }} letters", "6 letters")],
)
def test_text_that_is_measured_stays_text(jinja, expected):
    assert inputs([{"text": "[a, b]"}], jinja=jinja + " ||| bad") == [expected]


@pytest.mark.parametrize("cell", ["Paris;Rome", "[Paris Rome]"])
def test_a_cell_that_is_no_list_is_not_taken_letter_by_letter(cell):
    with pytest.raises(t0x.T0xError, match=r"row 0 .* takes cities for a list"):
        targets([{"text": "a", "cities": cell, "label": 0}], choices="{{ cities[0] }} ||| {{ cities[1] }}")


@pytest.mark.parametrize(
    "target", ["answer_choices[meta.label]", "answer_choices[meta['label'] | int]", "answer_choices[labels[0]]"]
)
def test_a_nested_label_is_read_like_any_other(target):
    def rows(*labels):
        return [{"text": "a", "meta": {"label": label}, "labels": [label]} for label in labels]

    jinja = "{{ text }} ||| {{ " + target + " }}"
    assert targets(rows(1, "Bad", "1"), jinja) == ["good", "bad", "good"]
    with pytest.raises(t0x.T0xError, match=r"row 1 .* hidden label"):
        targets(rows(1, -1), jinja)
    with pytest.raises(t0x.T0xError, match="two ways"):
        targets(rows(True), jinja, "Yes ||| No")


def test_a_nested_label_that_is_compared_is_a_number_and_may_be_hidden():
    jinja = "{{ doc.text }} ||| {{ 'good' if doc.label == 1 else 'bad' }}"
    assert targets([{"doc": {"text": "a", "label": label}} for label in ("1", 0)], jinja) == ["good", "bad"]
    with pytest.raises(t0x.T0xError, match="hidden label"):
        targets([{"doc": {"text": "a", "label": -1}}], jinja)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{ text }", "reads no field"), ("Good?", "reads no field"), ("{{ title }}: {text}", r"has \{text\}")],
)
def test_a_template_that_does_not_read_its_field_is_refused(text, cause):
    with pytest.raises(t0x.T0xError, match=cause):
        opened([{"title": "a", "text": "b", "label": 0}], LABELLED.replace("{{ text }}", text))


def test_half_a_character_is_replaced(tmp_path):
    rows = [{"text": "cut \ud83d\u00e9 \ude00, whole \U0001f600", "label": 0}]
    (tmp_path / "a.jsonl").write_text(json.dumps(rows[0]) + "\n" + json.dumps(rows[0]))
    (tmp_path / "a.json").write_text(json.dumps(rows, indent=1))
    for data in (rows, tmp_path / "a.jsonl", tmp_path / "a.json"):
        assert prompts_of(opened(data))[0].input == "cut \ufffd\u00e9 \ufffd, whole \U0001f600"


def test_a_cut_ends_at_a_word_unless_that_loses_more_than_a_word():
    generator = random.Random(0)
    text = " ".join("x" * generator.randint(1, 20) for _ in range(50))
    for count in range(21, len(text)):
        assert cut(text, count) == " ".join(text[: count + 1].split(" ")[:-1])
    for run in ("https://example.com/" + "a/" * 100, "这个水壶漏水。" * 3):
        assert cut(f"See {run} now", 15) == f"See {run}"[:15]


def test_a_long_list_loses_its_last_items_and_not_part_of_each(tiny_t5):
    encoding = T5Encoding(tiny_t5.vocabulary, FeatureLengths(inputs=40))
    row = {"words": ["kettle", "water"] * 300, "tags": [f"t{number}" for number in range(40)], "label": 0}
    part = opened([row], "{{ words | join(' ') }} {{ tags[-1] }}? ||| {{ answer_choices[label] }}")
    *words, last = shortened(prompts_of(part)[0], encoding, "direct").input.split()
    assert (words, last) == (row["words"][: len(words)], "t39?")
    assert len(words) > 30


ANSWERS = [{"q": "Grass?", "answers": ["verdant", "Green"]}, {"q": "Frozen water?", "answers": ["ice"]}]


@pytest.mark.parametrize("target", ["answers", "answers | choice", "answers[0]", "answers | first"])
def test_a_target_from_a_list_has_all_of_it_for_references(tmp_path, target):
    for data in (ANSWERS, as_csv(tmp_path, ANSWERS)):
        grass, ice = prompts_of(opened(data, "{{ q }} ||| {{ " + target + " }}", None))
        assert (grass.references, ice.references, ice.target) == (("verdant", "Green"), (), "ice")
        assert grass.target in grass.references


@pytest.mark.parametrize(
    ("jinja", "references"),
    [
        ("{{ q }} ||| It is {{ answers | choice | lower }}.", ("It is verdant.", "It is green.")),
        ("{{ q }} ||| {{ answers | join(' and ') }}", ()),
        ("{{ q }} Not {{ answers[1] }} ||| {{ answers[0] }}", ()),
        ("First of {{ answers | join(', ') }}? ||| {{ answers[0] }}", ()),
        ("{{ questions[0] }} ||| {{ answers[0] }}", ()),
        ("{{ q }} ||| {{ answers[label] }}", ()),
    ],
)
def test_references_are_only_the_targets_that_the_same_input_could_have(jinja, references):
    row = ANSWERS[0] | {"questions": ["One?", "Two?"], "label": 0}
    assert prompts_of(opened([row], jinja, None))[0].references == references


def test_text_that_looks_like_a_list_stays_a_target(tmp_path):
    jinja = "{{ q }} ||| {{ answer }}"
    assert targets([{"q": "Sort", "answer": "['a', 'b']"}], jinja, None) == ["['a', 'b']"]
    assert targets(as_csv(tmp_path, [{"q": "Sort", "answer": "[1, 2]"}]), jinja, None) == ["[1, 2]"]


SPANS = {"context": "c", "question": "q", "title": "t", "answers": {"text": ["Ann", "Bo", "Ann"]}}


@pytest.mark.parametrize(
    ("dataset", "row", "references"),
    [
        ("web_questions", {"question": "q", "answers": ["Ann", "Bo"]}, ("Ann", "Bo")),
        ("nq_open", {"question": "q", "answer": ["Ann", "Bo"]}, ("Ann", "Bo")),
        ("trivia_qa/unfiltered", {"question": "q", "answer": {"aliases": ["Ann", "Bo"]}}, ("Ann", "Bo")),
        ("squad", SPANS, ("Ann", "Bo")),
        ("squad_v2", SPANS, ("Ann", "Bo")),
        ("squad_v2", SPANS | {"answers": {"text": []}}, ()),
        ("adversarial_qa/dbert", SPANS | {"metadata": {"split": "validation"}}, ("Ann", "Bo")),
        ("ropes", SPANS | {"background": "b", "situation": "s"}, ("Ann", "Bo")),
        ("duorc/SelfRC", SPANS | {"plot": "p", "no_answer": False, "answers": ["Ann", "Bo"]}, ("Ann", "Bo")),
        ("quoref", SPANS, ("Ann, Bo", "Bo, Ann")),
    ],
)
def test_the_catalogs_answers_are_all_references(tmp_path, dataset, row, references):
    write_rows(tmp_path, dataset, "test", [row])
    for part in require_tasks(find_tasks(dataset), "test", Source(tmp_path)).found:
        prompt = (asked := ask(part, 0, 0, with_choices=False)) and getattr(asked, "prompt", None)
        if part.task.template.original_task:
            assert prompt.references == references
        elif prompt and prompt.target not in ("Ann", "Bo"):  # Such as a question, to be written for its answer.
            assert prompt.references == ()


def test_any_of_records_answers_is_a_right_choice(tmp_path):
    row = {"passage": "p", "query": "@placeholder won", "entities": ["Ann", "Bo", "Cy"], "answers": ["Ann", "Cy"]}
    write_rows(tmp_path, "super_glue/record", "test", [row])
    for part in require_tasks(find_tasks("super_glue/record"), "test", Source(tmp_path)).found:
        prompt = ask(part, 0, 0, with_choices=False).prompt
        assert [("Ann" in answer, "Cy" in answer) for answer in prompt.references] == [(True, False), (False, True)]
        if prompt.target in (prompt.choices or ()):
            assert list(prompt.credits.values()) == [1, 0, 1]


def test_common_gens_rows_with_the_same_concepts_share_their_answers(tmp_path):
    rows = [{"concepts": [concept], "target": target} for concept, target in zip("abbbc", "VWXYZ", strict=True)]
    write_rows(tmp_path, "common_gen", "test", rows)
    part = require_tasks(find_tasks("common_gen_Put_together"), "test", Source(tmp_path)).found[0]
    assert [prompt.references for prompt in prompts_of(part)] == [(), *[("W", "X", "Y")] * 3, ()]


ROWS = [{"text": f"row {number}", "label": number % 2} for number in range(12)]
TEXTS = [row["text"] for row in ROWS]


def inputs(data, **settings):
    return [prompt.input for prompt in prompts_of(opened(data, **settings))]


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
def test_shards_are_read_in_order_as_files_a_glob_or_a_folder(tmp_path, kind):
    folder = tmp_path / "reviews"
    folder.mkdir()
    files = [folder / f"part-{number}.{kind}" for number in range(12)]
    for file, row in zip(files, ROWS, strict=True):
        frame = pandas.DataFrame([row])
        if kind == "jsonl":
            frame.to_json(file, orient="records", lines=True)
        else:
            getattr(frame, f"to_{kind}")(file, index=False)
    for name in ("README.txt", "_SUCCESS", ".hidden.json", "dataset_infos.json"):
        (folder / name).write_text("{}")
    for data, name in ((files, "part"), (str(folder / f"part-*.{kind}"), "part"), (folder, "reviews")):
        part = opened(data)
        assert (inputs(data), part.task.dataset.name) == (TEXTS, name)
        assert part.rows.where(10).startswith("row 0")
        assert part.rows.where(10).endswith(f"part-10.{kind}")


def test_a_second_data_flag_adds_its_rows(run, tmp_path):
    files = [write_rows(tmp_path, "reviews", name, [row]) for name, row in zip("abc", ROWS, strict=False)]
    (tmp_path / "t.yaml").write_text(json.dumps({"jinja": LABELLED, "answer_choices": "bad ||| good"}))
    out = run("prompts", "render", "--data", *files[:2], "--data", files[2], "--templates", tmp_path / "t.yaml")[1]
    assert [json.loads(line)["input"] for line in out.splitlines()] == TEXTS[:3]


def test_a_folder_saved_by_datasets(tmp_path):
    whole = datasets.Dataset.from_list(ROWS).cast_column("label", datasets.ClassLabel(names=["bad", "good"]))
    whole.save_to_disk(tmp_path / "one", num_shards=3)
    assert inputs(tmp_path / "one") == TEXTS
    splits = {"train": whole.select(range(8)), "test": whole.select([11, 9]), "unsupervised": whole}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "several")
    assert inputs(tmp_path / "several") == ["row 11", "row 9"]
    assert inputs(tmp_path / "several", split="train") == TEXTS[:8]


def test_a_folders_splits_are_never_pooled(tmp_path):
    for name, rows in (("train-0-of-2", ROWS[:4]), ("train-1-of-2", ROWS[4:8]), ("dev", ROWS[8:])):
        write_rows(tmp_path, "reviews/data", name, rows)
    assert (inputs(tmp_path / "reviews"), inputs(tmp_path / "reviews", split="train")) == (TEXTS[8:], TEXTS[:8])
    write_rows(tmp_path, "reviews", "extra", ROWS)
    with pytest.raises(t0x.T0xError, match=r"extra\.jsonl is for no one split"):
        opened(tmp_path / "reviews")


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ("mmlu/*/validation.jsonl", "mmlu validation"),
        (["mmlu/law/validation.jsonl", "mmlu/art/validation.jsonl"], "mmlu validation"),
        ("mmlu/**/dev.*", "mmlu dev"),
        (["mmlu/law/train.jsonl", "mmlu/law/test.jsonl"], "law test"),
        ("rte/val-*-of-00002.jsonl", "rte val"),
        ("rte", "rte val"),
        ("cb/train/*.jsonl", "cb train"),
        ("cb/train", "cb train"),
        ("dev/spam_dev.jsonl", "spam_dev dev"),
        ("dev/train_delays.jsonl", "train_delays test"),
    ],
)
def test_files_name_their_dataset_and_its_split(tmp_path, monkeypatch, data, expected):
    files = [
        f"mmlu/{subject}/{split}" for subject in ("law", "art") for split in ("train", "dev", "validation", "test")
    ]
    files += ["rte/val-00000-of-00002", "rte/val-00001-of-00002", "cb/train/0", "dev/spam_dev", "dev/train_delays"]
    for file in files:
        write_rows(tmp_path, *file.rsplit("/", 1), ROWS)
    monkeypatch.chdir(tmp_path)
    assert (opened(data).name, opened(data, split="mine").split) == (expected, "mine")


@pytest.mark.parametrize("data", ["mmlu", "mmlu/*/*.jsonl"])
def test_a_glob_keeps_splits_apart_and_dev_is_not_pooled_with_validation(tmp_path, data):
    for name, rows in (("law/dev", ROWS[:2]), ("law/val", ROWS[2:5]), ("math/val", ROWS[5:7]), ("law/test", ROWS[7:])):
        write_rows(tmp_path / "mmlu", *name.split("/"), rows)
    found = [inputs(tmp_path / data, split=split) for split in ("dev", None, "test")]
    assert found == [TEXTS[:2], TEXTS[2:7], TEXTS[7:]]


def test_files_that_cannot_be_one_table_are_refused(tmp_path):
    file = write_rows(tmp_path, "mixed", "a", ROWS)
    as_csv(tmp_path / "mixed", ROWS)
    (tmp_path / "empty").mkdir()
    for data, cause in (
        (tmp_path / "mixed", "several formats"),
        (tmp_path / "empty", "holds no data file"),
        (str(tmp_path / "*.tsv"), "No data file matches"),
        ([file, tmp_path / "absent.csv"], "absent.csv does not exist"),
        ([file, str(file.parent / "*.jsonl")], "2 times"),
    ):
        with pytest.raises(t0x.T0xError, match=cause):
            opened(data)


def test_there_may_be_more_shards_than_open_files(tmp_path):
    for number, row in zip(range(400), itertools.cycle(ROWS)):
        write_rows(tmp_path, "many", str(number), [row] * (number != 5))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (300, limits[1]))
    try:
        rows = read_files([tmp_path / "many"])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (rows.count, rows.read(5), rows.read(398)) == (399, ROWS[6], ROWS[399 % 12])
