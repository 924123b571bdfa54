import csv
import gzip
import json
import tracemalloc

import datasets
import pandas
import pytest

import t0x
from t0x.sources.files import read_file
from tests.support import OWN_RUN, SAMPLE, TINY_RUN, read_lines

ROWS = [
    {"text": "A fine, warm film", "label": 1},
    {"text": 'Dull; "long"\nand loud', "label": 0},
    {"text": "007", "label": 1},
    {"text": "NA", "label": 0},
    {"text": "None", "label": 0},
]
JINJA = "{{ text }} Good? ||| {{ answer_choices[label] }}"
TEMPLATE = {"name": "plain", "jinja": JINJA, "answer_choices": "No ||| Yes"}
YAML = f"templates:\n  - name: plain\n    jinja: '{JINJA}'\n    answer_choices: No ||| Yes\n"
EXPECTED = [(f"{row['text']} Good?", row["label"]) for row in ROWS]


@pytest.fixture(scope="module")
def scorer(tiny_t5):
    return t0x.Scorer(tiny_t5)


def asked(scorer, data, templates=TEMPLATE, **settings):
    return [(p.input, p.target) for p in t0x.evaluate(scorer, data=data, templates=templates, **settings).predictions]


def table(delimiter=",", header=("text", "label"), between="", end="\n"):
    class Lines(list):
        write = list.append

    lines = Lines()
    csv.writer(lines, delimiter=delimiter, lineterminator="\n").writerows([header, *(row.values() for row in ROWS)])
    return between.join(lines).replace("\n", end)


JSON_LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
FILES = {
    "clean.csv": table(),
    "semicolons.csv": table(";"),
    "reviews, final.csv": table(),
    "tabs.tsv": table("\t"),
    "windows.CSV": "\ufeff" + table(end="\r\n"),
    "empty rows.csv": table(between=",\n\n"),
    "title.csv": "Reviews, text and label; 2026\n\n" + table(),
    "hint.csv": "sep=;\n" + table(";"),
    "capitals.csv": table(header=(" Text", "LABEL")),
    "lines.jsonl": JSON_LINES,
    "windows.jsonl": "\ufeff\r\n" + JSON_LINES.replace("\n", "\r\n\r\n").replace('"text"', '"Text"'),
    "lines.json": JSON_LINES,
    "array.json": "\ufeff" + json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"data": ROWS}),
    "wrapped lines.json": '{"data": [\n' + ",\n".join(map(json.dumps, ROWS)) + "\n]}",
    "lines.jsonl.gz": JSON_LINES,
    "text labels.csv": table().replace(",1\n", ",yes\n").replace(",0\n", ",No\n"),
    "floats.csv": table().replace(",1\n", ",1.0\n"),
    "numpy.csv": table().replace(",1\n", ",1.000000e+00\n"),
    "booleans.csv": table().replace(",1\n", ",TRUE\n").replace(",0\n", ",FALSE\n"),
}


@pytest.mark.parametrize("name", FILES)
def test_files_as_people_save_them(scorer, tmp_path, name):
    content = FILES[name].encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert asked(scorer, tmp_path / name) == EXPECTED


def test_rows_in_memory_and_in_parquet(scorer, tmp_path):
    frame = pandas.DataFrame(ROWS).assign(weight=0.5).astype({"text": "category"})
    frame.to_parquet(tmp_path / "rows.parquet")
    for data in (ROWS, frame, datasets.Dataset.from_list(ROWS), {"test": ROWS}, tmp_path / "rows.parquet"):
        assert asked(scorer, data) == EXPECTED


def test_a_hub_dataset_is_read_through_datasets(scorer, hub):
    hub.push_tables("someone/reviews", {"long": {"validation": ROWS * 2}, "short": {"validation": ROWS}})
    assert asked(scorer, "someone/reviews:short") == EXPECTED
    with pytest.raises(t0x.T0xError, match=r"--data_dir .* is for the catalog's datasets"):
        asked(scorer, "someone/reviews:short", data_dir=SAMPLE)


def test_unquoted_tsv_keeps_its_quotes(scorer, tmp_path):
    (tmp_path / "a.tsv").write_text('text\tlabel\n"So" good\t1\n"open\t0\n')
    assert asked(scorer, tmp_path / "a.tsv") == [('"So" good Good?', 1), ('"open Good?', 0)]


@pytest.mark.parametrize(
    "text",
    [
        YAML,
        "\ufeff" + YAML.replace("\n", "\r\n"),
        f"plain:\n  Jinja: '{JINJA}'\n  answer_choices: [No, Yes]\n",
        f"dataset: x\ntemplates:\n  1-2: !Template\n    name: plain\n    jinja: '{JINJA}'\n"
        "    answer_choices: No ||| Yes\n    metadata: !TemplateMetadata\n      original_task: null\n",
    ],
)
def test_template_files_with_or_without_tags(run, tiny_folder, tmp_path, text):
    (tmp_path / "t.yaml").write_bytes(text.encode())
    (tmp_path / "reviews.csv").write_text(table())
    flags = ["--data", tmp_path / "reviews.csv", "--templates", tmp_path / "t.yaml", "--output_dir", tmp_path]
    assert run("eval", "--model", tiny_folder, *flags)[0] == 0
    lines = read_lines(tmp_path / "predictions.jsonl")
    assert [(p["input"], p["target"]) for p in lines] == EXPECTED
    assert [lines[0][key] for key in ("dataset", "template", "choices")] == ["reviews", "plain", ["No", "Yes"]]


@pytest.mark.parametrize(
    "target",
    [
        "{% if label == 1 %}Yes{% else %}No{% endif %}",
        "{% if label == '1' %}Yes{% else %}No{% endif %}",
        "{{ 'Yes' if label else 'No' }}",
        "{{ 'Yes' if label > 0.5 else 'No' }}",
        "{{ ['No', 'Yes'][label] }}",
        "{{ answer_choices[label | int] }}",
        "{{ answer_choices[label + 1 - 1] }}",
    ],
)
def test_a_cell_computes_as_the_number_it_is(scorer, tmp_path, target):
    (tmp_path / "a.csv").write_text(table())
    for data in (tmp_path / "a.csv", ROWS):
        assert asked(scorer, data, TEMPLATE | {"jinja": "{{ text }} Good? ||| " + target}) == EXPECTED


def test_labels_that_are_also_the_choices_text(scorer):
    def targets(values, **settings):
        rows = [{"text": "a", "label": label} for label in values]
        return [target for _, target in asked(scorer, rows, TEMPLATE | {"answer_choices": "1 ||| 2 ||| 3"}, **settings)]

    with pytest.raises(t0x.T0xError, match=r"two ways.*--labels index or --labels text"):
        targets([1, 2])
    assert (targets([1, 2], labels="index"), targets([1, 2], labels="text")) == ([1, 2], [0, 1])
    assert (targets([0, 2]), targets(["3", "1"])) == ([0, 2], [2, 0])


@pytest.mark.parametrize(
    ("content", "changes", "cause"),
    [
        ("txt,label\na,1\n", {}, "reads 'text', which row 0 (line 2) of"),
        ("text,label\na,1\nb,-1\n", {}, "row 1 (line 3) of"),
        ("text,label\na,1\nb,\n", {}, "a hidden label"),
        ("text,label\na,-1\n", {"jinja": "{{ text }} ||| {{ 'Yes' if label == 1 else 'No' }}"}, "a hidden label"),
        ("text,label\na,2\n", {}, "out of range for 2 choices"),
        ("text,label\na,0\n", {"jinja": "{{ text }} ||| {{ answer_choices[label - 1] }}"}, "index -1, out of range"),
        ("text,label\na,maybe\n", {}, "neither an index nor one of the choices"),
        ("text,label\na,maybe\n", {"jinja": "{{ text }} ||| {{ label }}"}, "'maybe' is not among the choices"),
        ("text,label\na,1\n", {"answer_choices": "a ☃ ||| a ☂"}, "become the same tokens"),
        ("text,label\na,1\n", {"answer_choices": " ||| Yes"}, "a choice is empty"),
        ("text,label\na,1\n", {"jinja": "{% if label == 5 %}a ||| No{% endif %}"}, "No row can be scored"),
        ("text,label\na,1\n", {"jinja": "{{ text }} Good?"}, "needs one |||"),
        ("text,label\na,1\n", {"jinja": "{{ text.title_ }} ||| No"}, "prints a value that the row lacks"),
    ],
)
def test_what_would_give_a_wrong_score_is_refused_before_the_weights_load(
    run, tiny_folder, tmp_path, content, changes, cause
):
    (tmp_path / "rows.csv").write_text(content)
    (tmp_path / "t.yaml").write_text(json.dumps(TEMPLATE | changes))
    for name in ("config.json", "spiece.model"):
        (tmp_path / name).write_bytes((tiny_folder / name).read_bytes())
    own = ["--data", tmp_path / "rows.csv", "--templates", tmp_path / "t.yaml", "--model", tmp_path]
    status, out, errors = run("eval", *own)
    assert (status, out, errors.count("\n")) == (1, "", 1)
    assert cause in errors
    assert "'plain'" in errors
    assert "rows" in errors
    assert run("prompts", "check", *own)[0] == 1


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"text,label\n", "has no rows"),
        ("a.csv", b"text,label\na, b,1\n", "Line 2 of .* has 3 cells"),
        ("a.csv", b'text,label\n"a,1\nb,0\n', "Line 2 of .* quote"),
        ("a.csv", b"Text,TEXT,label\na,b,1\n", "could both be 'text'"),
        ("a.csv", "text,label\né,1\n".encode("cp1252"), "not UTF-8"),
        ("a.tsv", b'text\tlabel\n"a\t1\nb"\t0\n', "one cell or several rows"),
        ("a.jsonl", b'{"text": "a", "label": 1}\n{"text": null, "label": 1}\n', r"line 2\).*null or NaN"),
        ("a.jsonl", b'{"text": "a", "label": 1}\n\n{"label": 1}\n', r"line 3\).*row lacks"),
        ("a.json", b"[" * 100_000, "nested more than"),
        ("a.xlsx", b"PK", "cannot tell the format"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_refused_with_its_cause(scorer, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(t0x.T0xError, match=cause):
        asked(scorer, tmp_path / name)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (YAML.replace("answer_choices:", "answer_choice:"), "Did you mean 'answer_choices'"),
        (YAML + "    jinja: 'b ||| c'\n", "'jinja' is given twice"),
        (YAML.replace("'", ""), "needs quotes"),
        (YAML + YAML.partition("\n")[2], "2 templates named 'plain'"),
        ("[" * 50_000, "nested too deeply"),
        ("templates: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
    ids=range(6),
)
def test_a_bad_template_file_is_refused_with_its_cause(scorer, tmp_path, text, cause):
    (tmp_path / "t.yaml").write_text(text)
    with pytest.raises(t0x.T0xError, match=cause):
        asked(scorer, ROWS, tmp_path / "t.yaml")


def test_a_misspelt_flag_gets_near_matches(run):
    assert "Did you mean '--templates'" in run("eval", "--template", "x")[2]


def test_unlabelled_rows_give_predictions_and_no_metric(scorer, tmp_path):
    labelled = t0x.evaluate(scorer, data=ROWS, templates=TEMPLATE)
    t0x.evaluate(
        scorer, data=[{"text": row["text"]} for row in ROWS], templates=TEMPLATE, unlabelled=True, output_dir=tmp_path
    )
    results = t0x.load_results(tmp_path)
    assert [(p.prediction, p.target) for p in results.predictions] == [
        (p.prediction, None) for p in labelled.predictions
    ]
    assert (results.datasets, results.tasks[0].accuracy) == ([], None)
    assert "no label" in str(results)


@pytest.mark.parametrize("method", ["rank", "mcp", "channel", "generate"])
def test_a_long_row_loses_the_end_of_its_longest_field_and_keeps_its_instruction(scorer, tiny_t5, method):
    rows = [{"passage": "a long film " * 5000, "question": "Is it long?", "label": 1}]
    template = TEMPLATE | {"jinja": "Read: {{ passage }} {{ question }} Say so. ||| {{ answer_choices[label] }}"}
    lengths = {"inputs": 64, "targets": 64}
    results = t0x.evaluate(scorer, data=rows, templates=template, method=method, task_feature_lengths=lengths)
    text = results.predictions[0].input
    assert text.startswith("Read: a long film")
    assert "Is it long? Say so." in text
    assert 58 <= len(tiny_t5.vocabulary.encode(text)) <= 64
    assert results.tasks[0].truncated == 1


def test_lost_characters_are_counted(scorer):
    results = t0x.evaluate(scorer, data=[{"text": "a ☃ b ☃", "label": 0}], templates=TEMPLATE)
    assert results.tasks[0].lost_characters == 2


def test_own_templates_on_a_catalog_dataset_and_p3s_on_own_rows(scorer):
    rows = read_lines(SAMPLE / "rotten_tomatoes/validation.jsonl")
    assert asked(scorer, None, tasks="rotten_tomatoes", data_dir=SAMPLE) == asked(scorer, rows)
    catalog = t0x.evaluate(scorer, "rotten_tomatoes", data_dir=SAMPLE).predictions
    assert asked(scorer, rows, "rotten_tomatoes") == [(p.input, p.target) for p in catalog]


def test_check_shows_lengths_balance_and_skips(tiny, tiny_folder):
    template = TEMPLATE | {"jinja": "{% if text != 'NA' %}" + JINJA + "{% endif %}"}
    [check] = t0x.check_prompts(data=ROWS, templates=template, model=tiny_folder).templates
    figures = check.figures()
    assert (figures["skipped"], figures["targets"], check.faults) == ("20%", "Yes 50%, No 50%", [])
    assert max(check.input_tokens) == max(len(tiny.vocabulary.encode(text)) for text, _ in EXPECTED)


def test_a_mixture_of_own_and_p3_tasks_has_its_shares(tiny_folder, tmp_path):
    (tmp_path / "a.csv").write_text(table())
    macros = TINY_RUN | {"initial_checkpoint_path": tiny_folder, "train_steps": 2, "eval_tasks": "mine"}
    macros |= {
        "own_datasets": {"mine": {"data": {"train": tmp_path / "a.csv", "validation": ROWS}, "templates": TEMPLATE}}
    }
    macros["mixture_or_task_name"] = {"mine": 3, "sciq,rotten_tomatoes": 1}
    shares = {share.dataset.name: share.share for share in t0x.plan(**macros).shares}
    assert (shares["mine"], shares["sciq"]) == pytest.approx((0.75, 0.25 * 5 * 11_679 / (5 * 11_679 + 10 * 8_530)))
    summary = t0x.finetune(model_dir=tmp_path / "run", **macros)
    assert summary.trained_on == ("mine", "rotten_tomatoes", "sciq")
    assert "mine validation" in summary.validation[-1]
    macros["own_datasets"]["mine"]["templates"] = TEMPLATE | {"answer_choices": "Bad ||| Good"}
    with pytest.raises(t0x.T0xError, match="the templates of mine differ"):
        t0x.finetune(model_dir=tmp_path / "run", **macros)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data": [*ROWS, {"text": "a", "label": 7}]}, "row 5 .* out of range"),
        ({"mixture_or_task_name": "sciq"}, "not in MIXTURE"),
    ],
)
def test_training_refuses_bad_or_unused_data(tiny_folder, tmp_path, changes, cause):
    macros = OWN_RUN | {"initial_checkpoint_path": tiny_folder, "train_steps": 1, "data": ROWS, "templates": TEMPLATE}
    with pytest.raises(t0x.T0xError, match=cause):
        t0x.finetune(model_dir=tmp_path / "run", **macros | changes)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_memory_does_not_grow_with_the_file(tmp_path, suffix):
    def peak(copies):
        header, _, body = table().partition("\n")
        path = tmp_path / f"rows{suffix}"
        path.write_text(f"{header}\n{body * copies}" if suffix == ".csv" else JSON_LINES * copies)
        tracemalloc.start()
        rows = read_file(path, ["text"])
        assert (rows.count, rows.read(5 * copies - 1)["text"]) == (5 * copies, "None")
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(10_000) < 1.5 * peak(1_000)


@pytest.mark.parametrize("label", [int, str])
@pytest.mark.parametrize(
    "index",
    [
        "{34: 0, 3: 1}[label]", "{'34': 0, '3': 1}[label]", "{3: 1}.get(label, 0)", "1 if label in {3: 'x'} else 0",
        "[34, 3].index(label)",
    ],
)  # fmt: skip
def test_a_label_is_found_among_a_templates_keys(scorer, label, index):
    rows = [{"text": "one", "label": label(34)}, {"text": "two", "label": label(3)}]
    template = TEMPLATE | {"jinja": "{{ text }} ||| {{ answer_choices[" + index + "] }}"}
    assert asked(scorer, rows, template) == [("one", 0), ("two", 1)]


@pytest.mark.parametrize("ending", ["||| {{ answer_choices[label] }}{% endif %}", "{% endif %}||| No"])
def test_a_flipped_template_skips_the_rows_that_it_skips_unflipped(scorer, ending):
    template = TEMPLATE | {"jinja": "{% set skip = 'NA' %} \n{% if text != skip %}{{ text }} Good?" + ending}
    for method in ("rank", "flipped"):
        results = t0x.evaluate(scorer, data=ROWS, templates=template, method=method)
        assert [prediction.row for prediction in results.predictions] == [0, 1, 2, 4]


@pytest.mark.parametrize("index", ["label | int", "label | int - 1", "label - 1", "1 - label"])
def test_a_choices_text_is_its_label_however_the_index_is_worked_out(scorer, index):
    rows = [{"text": "one", "label": "Yes"}, {"text": "two", "label": "no"}]
    template = TEMPLATE | {"jinja": "{{ text }} ||| {{ answer_choices[" + index + "] }}"}
    assert asked(scorer, rows, template) == [("one", 1), ("two", 0)]


def test_text_is_never_taken_for_zero(scorer):
    template = TEMPLATE | {"jinja": "{{ text }} ||| {% if label | int == 1 %}Yes{% else %}No{% endif %}"}
    assert asked(scorer, [{"text": "one", "label": "TRUE"}], template) == [("one", 1)]
    with pytest.raises(t0x.T0xError, match="takes 'good' for a number"):
        asked(scorer, [{"text": "one", "label": "good"}], template)


def test_render_shows_a_row_whose_label_is_hidden(run, tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\na,-1\nb,1\n")
    (tmp_path / "t.yaml").write_text(YAML)
    _, out, errors = run("prompts", "render", "--data", tmp_path / "rows.csv", "--templates", tmp_path / "t.yaml")
    assert [json.loads(line)["target"] for line in out.splitlines()] == ["", "Yes"]
    assert "hidden" in errors
