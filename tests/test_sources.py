import gzip
import json
import pkgutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from t0x import T0xError
from t0x.tasks.catalog import CATALOG
from t0x.tasks.dataset_tasks import format_tasks_of, ranked_tasks_of, tasks_of
from t0x.tasks.mixtures import find_tasks
from t0x.tasks.source import Source
from t0x.tasks.splits import MissingDataError, open_tasks, require_tasks
from tests.support import SAMPLE, write_rows

RTE = CATALOG["super_glue/rte"]
ROWS = [
    {"premise": "2020-01-01", "hypothesis": 'a, "b"\u2028é', "label": 0},
    {"premise": "2021-02-03", "hypothesis": "007", "label": 1},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def everything(rows):
    return [rows.read(index) for index in range(rows.count)]


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (".jsonl", LINES.encode()),
        (".jsonl", LINES.strip().encode()),
        (".jsonl", ("\n" + LINES.replace("\n", "\r\n\r\n")).encode("utf-8-sig")),
        (".jsonl", LINES.replace("\n", "\n  \n").encode()),
        (".jsonl.gz", gzip.compress(LINES.encode())),
    ],
    ids=["plain", "no last newline", "windows", "blank lines", "gzip"],
)
def test_json_lines_read_as_typed(tmp_path, suffix, content):
    (tmp_path / RTE.name).mkdir(parents=True)
    (tmp_path / RTE.name / f"validation{suffix}").write_bytes(content)
    assert everything(Source(tmp_path).rows(RTE, "validation")) == ROWS


def test_parquet_in_a_folder(tmp_path):
    (tmp_path / RTE.name).mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / RTE.name / "validation.parquet")
    assert everything(Source(tmp_path).rows(RTE, "validation")) == ROWS


def test_a_broken_line_is_named(tmp_path):
    write_rows(tmp_path, RTE.name, "validation", []).write_text(LINES + "{broken\n")
    with pytest.raises(T0xError, match=r"row 2 \(line 3\) of .*validation\.jsonl: it is not JSON"):
        everything(Source(tmp_path).rows(RTE, "validation"))


def test_one_error_lists_all_missing_data():
    tasks = find_tasks("t0_eval_score_eval")
    with pytest.raises(MissingDataError, match="skip_missing") as raised:
        require_tasks(tasks, None, Source(SAMPLE))
    opened = require_tasks(tasks, None, Source(SAMPLE), skip_missing=True)
    assert (len(opened.found), len(opened.missing)) == (22, 9)
    assert all(label in str(raised.value) for label in opened.missing)
    assert "facebook/anli" in str(raised.value)


@pytest.mark.parametrize(
    "name", ["download_manager.NonMatchingChecksumError", "util.DownloadError", "extractor.ExtractError"]
)
def test_a_tfds_download_that_fails_is_missing_data(name, monkeypatch):
    import tensorflow_datasets as tfds

    def fail(*_, **__):
        raise pkgutil.resolve_name(f"tensorflow_datasets.core.download.{name}")("The file is not as it was.")

    monkeypatch.setattr(tfds, "data_source", fail)
    opened = open_tasks(find_tasks("super_glue/rte"), None, Source(name="tfds"))
    assert list(opened.missing) == list(opened.failed) == ["super_glue/rte validation"]
    assert "The file is not as it was." in opened.missing["super_glue/rte validation"]


@pytest.mark.parametrize("name", [name for name, dataset in CATALOG.items() if dataset.tfds_name])
def test_tfds_rows_have_every_field_that_templates_read(name, tmp_path):
    import tensorflow_datasets as tfds

    tasks = tasks_of(CATALOG[name])
    with tfds.testing.mock_data(num_examples=4, num_sub_examples=4, data_dir=str(tmp_path)):
        row = Source(name="tfds").rows(CATALOG[name], tasks[0].stored_split(None)).read(0)
    assert {field for task in tasks + format_tasks_of(CATALOG[name]) for field in task.template.fields} <= {
        key.replace("-", "_") for key in row
    }
    assert json.loads(json.dumps(row)) == row


@pytest.mark.parametrize(
    ("name", "row", "target"),
    [
        ("winogrande/winogrande_xl", {"sentence": "_ won.", "option1": "Ann", "option2": "Bo", "label": 0}, "Ann"),
        ("story_cloze/2016", {"context": "One. Two! Three. Four.", "endings": ["Sad.", "Glad."], "label": 2}, "Glad."),
        ("hellaswag", {"context": "A. he", "endings": ["w", "x", "y", "z"], "activity_label": "a", "label": 2}, "y"),
        (
            "openbookqa/main",
            {"question": {"stem": "?", **{f"choice_{c}": c * 2 for c in "ABCD"}}, "answerKey": 1},
            "BB",
        ),
        ("ai2_arc/ARC-Easy", {"question": "?", "choices": {"text": ["x", "y"], "label": [0, 1]}, "answerKey": 1}, "y"),
    ],
)
def test_tfds_labels_keep_their_meaning(name, row, target):
    from t0x.sources.tfds import ADAPTERS

    row = row | ADAPTERS[CATALOG[name].tfds_name.partition("/")[0]](row)
    assert target in {task.render(row, 0).target for task in ranked_tasks_of(CATALOG[name])}


def test_hellaswag_contexts_are_split_as_published(shared):
    from t0x.sources.tfds import ADAPTERS

    rows = everything(Source(shared / "data").rows(CATALOG["hellaswag"], "validation"))
    derived = [ADAPTERS["hellaswag"]({"context": row["ctx"], "label": 0}) for row in rows]
    assert sum((a["ctx_a"], a["ctx_b"]) != (b["ctx_a"], b["ctx_b"]) for a, b in zip(rows, derived, strict=True)) == 0


def test_an_evaluation_goes_on_without_what_is_given_out_on_request():
    tasks = find_tasks("super_glue/rte,story_cloze/2016")
    opened = require_tasks(tasks, None, Source(SAMPLE))
    assert {part.task.dataset for part in opened.found} == {RTE}
    assert (list(opened.missing), opened.required) == (["story_cloze/2016 validation"], {})
    with pytest.raises(MissingDataError, match="only on request"):
        require_tasks(tasks, None, Source(SAMPLE), for_training=True)
    with pytest.raises(MissingDataError, match="only on request"):
        require_tasks(find_tasks("story_cloze/2016"), None, Source(SAMPLE))
