"""Rows from a stand-in for the Hub, through the real clients."""

import concurrent.futures
import json
import random
import threading
import time
import types

import pyarrow as pa
import pytest

import t0x
from t0x import T0xError
from t0x.editor.server import make_app
from t0x.editor.workspace import Workspace
from t0x.evaluation.settings import EvalSettings
from t0x.sources.hub import P3, read_hub, stored_path
from t0x.sources.rows import DownloadError, MissingDataError
from t0x.sources.stored import Stored, store
from t0x.tasks.catalog import CATALOG
from t0x.tasks.mixtures import find_tasks
from t0x.tasks.questions import ask
from t0x.tasks.references import answer_list
from t0x.tasks.source import Source
from t0x.tasks.splits import open_tasks, require_tasks
from tests import made_up_hub
from tests.support import SAMPLE, TINY_RUN, read_lines

RTE, DREAM = CATALOG["super_glue/rte"], CATALOG["dream"]


@pytest.fixture
def published(hub):
    made_up_hub.publish(hub)
    return hub


@pytest.fixture
def waits(monkeypatch):
    """The seconds for which t0x and the Hub's client would have slept."""
    import huggingface_hub.file_download
    import huggingface_hub.utils._http

    from t0x.sources import hub_download

    clock = types.SimpleNamespace(**vars(time) | {"sleep": (waits := []).append})
    for module in (hub_download, huggingface_hub.file_download, huggingface_hub.utils._http):
        monkeypatch.setattr(module, "time", clock)
    return waits


def everything(rows):
    return [rows.read(index) for index in range(rows.count)]


def read(name, split="validation"):
    return everything(Source().rows(CATALOG[name], split))


@pytest.mark.parametrize("name", ["super_glue/rte", "dream", "social_i_qa", "wiki_hop/original"])
def test_rows_are_downloaded_once_and_then_need_no_server(published, name):
    assert Source().must_download(CATALOG[name], "validation")
    assert read(name) == made_up_hub.rows_of(CATALOG[name])
    published.requests.clear()
    assert not Source().must_download(CATALOG[name], "validation")
    assert read(name) == made_up_hub.rows_of(CATALOG[name])
    assert published.requests == []
    stored_path(CATALOG[name].hub_id, CATALOG[name].subset, "validation").write_bytes(b"damaged")
    assert read(name) == made_up_hub.rows_of(CATALOG[name])


def test_the_authors_text_files_become_rows(published):
    assert read("multi_news") == [
        {"document": "One \n a\rb ||||| val", "summary": "- Tea."},
        {"document": "Two", "summary": "- Hot."},
    ]
    assert read("gigaword") == [{"document": "dev UNK src", "summary": "dev UNK tgt"}]
    assert read("gigaword", "test") == [{"document": "test <unk> src", "summary": "test <unk> tgt"}]
    first, second = read("wiki_bio")
    table = {"column_header": ["name", "birth_date"], "row_number": [1, 1], "content": ["ann lee", "4:30"]}
    assert first == {
        "input_text": {"table": table, "context": "ann lee\n"},
        "target_text": "ann cooks .\nshe sings .\n",
    }
    assert second["input_text"]["table"]["content"] == ["w1 w2 w3 w4 w5 w6 w7 w8 w9 w10 w11"]
    assert second["target_text"] == "bo makes tea .\n"


def test_a_pinned_revision_is_read_for_as_long_as_the_hub_has_it(published, caplog):
    name, newer = "allenai/social_i_qa", [{"label": "9"}]
    published.push_script(name, copy={"default": {"train": newer, "validation": newer}})
    assert read("social_i_qa") == made_up_hub.ROWS["social_i_qa"]
    del published.repositories[name][made_up_hub.ORIGINS[name].commit]
    assert read("social_i_qa", "train") == newer
    assert "no longer has the revision" in caplog.text


@pytest.mark.parametrize(
    ("copy", "cause"),
    [
        (None, "no Parquet copy"),
        ({"default": {"partial-train": [{"a": 1}]}}, "no whole split 'train'"),
        ({"one": {"train": [{"a": 1}]}, "two": {"train": [{"a": 2}]}}, "has the subsets one, two"),
    ],
)
def test_a_script_with_no_fitting_copy_is_missing_and_p3_is_offered(hub, copy, cause):
    hub.push_script(DREAM.hub_id, copy=copy)
    with pytest.raises(MissingDataError, match=rf"(?s)dream train: .*{cause}.*--data_source p3"):
        require_tasks(find_tasks("dream"), "train", Source(), for_training=True)


def test_what_the_hub_lacks_is_no_failed_download(published):
    for arguments in (("aps/super_glue", "rte", "dev"), ("aps/super_glue", "other", "test"), ("no/one", None, "test")):
        with pytest.raises(MissingDataError, match="did not load from the Hub") as raised:
            read_hub(*arguments)
        assert not isinstance(raised.value, DownloadError)


@pytest.mark.parametrize("route", ["/api/datasets/aps/super_glue", "/tree/", ".parquet"])
def test_a_rate_limit_is_waited_out(published, waits, route):
    def limit(request):
        is_limited = route in request.route and sum(waits) < 100
        return is_limited and request.send(429, RateLimit='"api";r=0;t=50')

    published.interfere = limit
    assert read(RTE.name) == made_up_hub.rows_of(RTE)
    assert 100 <= sum(waits) < 150


def break_off(request):
    if request.command == "GET" and request.route.endswith(".parquet"):
        request.close_connection = True
        return request.send(200, b"PAR1", Content_Length=1000)


FAILURES = {
    "broken transfer": break_off,
    "server error": lambda request: request.send(500),
    "endless limit": lambda request: request.send(429),
    "no answer": lambda request: setattr(request, "close_connection", True) or True,
}


@pytest.mark.parametrize("failure", FAILURES.values(), ids=FAILURES)
def test_a_failed_download_is_one_error_and_the_next_try_succeeds(published, waits, failure):
    tasks, published.interfere = find_tasks("super_glue/rte,dream"), failure
    with pytest.raises(MissingDataError, match=r"(?s)rte validation: .*dream validation: .*same command"):
        require_tasks(tasks, None, source := Source())
    published.interfere = None
    assert len(require_tasks(tasks, None, source).found) == len(tasks)


def test_a_silent_hub_is_waited_for_once(published, monkeypatch):
    from t0x.sources import hub_download

    monkeypatch.setattr(hub_download, "_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(hub_download, "_silent_until", 0)
    published.interfere = lambda request: time.sleep(2) or True
    assert len(open_tasks(find_tasks("nli"), None, Source()).failed) == 5
    assert len(published.requests) < 5


def test_a_failed_download_never_turns_to_the_test_split(hub, tiny, waits):
    rows = [{"inputs": "Tea?", "targets": "Yes", "answer_choices": ["Yes", "No"]}]
    hub.push_script("someone/rows", copy={"default": {"validation": rows * 2, "test": rows}})
    hub.interfere = lambda request: "/validation/" in request.route and request.send(500)
    with pytest.raises(MissingDataError, match="someone/rows validation"):
        t0x.evaluate(tiny, data="someone/rows")


def test_training_does_not_lose_a_validation_split_in_silence(published, tiny_folder, tmp_path, waits):
    published.interfere = lambda request: "/validation/" in request.route and request.send(500)
    with pytest.raises(MissingDataError, match="dream validation"):
        train(tiny_folder, tmp_path / "run", "dream", 1, eval_period=1)


def train(model, folder, mixture, steps, **settings):
    settings = TINY_RUN | {"data_dir": None, "initial_checkpoint_path": model, "model_dir": folder} | settings
    return t0x.finetune(mixture_or_task_name=mixture, train_steps=steps, **settings)


def test_a_users_dataset_follows_the_hub_and_outlives_it(hub, waits):
    for rows in ([{"text": "old"}], [{"text": "new"}]):
        hub.push_tables("someone/rows", {"default": {"test": rows}})
        assert everything(read_hub("someone/rows", None, "test")) == rows
    hub.interfere = FAILURES["no answer"]
    assert everything(read_hub("someone/rows", None, "test")) == rows


def test_a_field_of_several_types_is_read_as_datasets_reads_it(hub):
    import datasets

    if not hasattr(datasets, "Json"):
        pytest.skip("needs a newer datasets")
    rows = [{"value": {"a": 1}}, {"value": "text"}, {"value": [1, "b"]}]
    hub.push("someone/rows", {"test.jsonl": "\n".join(map(json.dumps, rows)).encode()})
    assert everything(read_hub("someone/rows", None, "test")) == rows


def test_a_run_does_not_resume_on_changed_rows_of_the_same_number(published, tiny_folder, tmp_path):
    train(tiny_folder, tmp_path / "run", "dream", 1)
    stored_path(DREAM.hub_id, None, "train").unlink()  # As on another machine.
    train(tiny_folder, tmp_path / "run", "dream", 1)
    stored_path(DREAM.hub_id, None, "train").unlink()
    published.push_script(DREAM.hub_id, copy={"default": {"train": [made_up_hub.ROWS["dream"][0] | {"answer": "Cy"}]}})
    with pytest.raises(T0xError, match="the contents of dream train differ"):
        train(tiny_folder, tmp_path / "run", "dream", 2)


def test_the_checksum_follows_the_values_and_not_their_layout(tmp_path):
    generator = random.Random(0)

    def text():
        return generator.choice([None, "", "a", "ab", "b", "é"])

    def row():
        inner = {"texts": [text() for _ in range(generator.randrange(3))], "flag": generator.random() < 0.5}
        return {"text": text(), "number": generator.choice([None, 1, 2]), "inner": generator.choice([None, inner])}

    schema, seen = pa.Table.from_pylist([row() for _ in range(100)]).schema, {}
    for rows in ([row() for _ in range(generator.randrange(1, 4))] for _ in range(150)):
        for size in (1, 2, 3):
            store(tmp_path / "rows", pa.Table.from_pylist(rows, schema).to_batches(size), "")
            assert everything(stored := Stored(tmp_path / "rows")) == rows
            assert seen.setdefault(stored.checksum, rows) == rows
    assert len(seen) == len(set(map(repr, seen.values())))
    store(tmp_path / "rows", [], "")
    assert Stored(tmp_path / "rows").count == 0


def test_only_what_the_folder_lacks_is_downloaded_and_only_if_asked(published):
    tasks = find_tasks("super_glue/rte,super_glue/cb,story_cloze/2016")
    with pytest.raises(MissingDataError, match=r"(?s)super_glue/cb validation.*--download_missing"):
        require_tasks(tasks, None, Source(SAMPLE))
    assert published.requests == []
    opened = require_tasks(tasks, None, Source(SAMPLE, download_missing=True))
    assert {line.split("/")[-2] for line in published.requests if line.endswith(".parquet")} == {"cb"}
    assert list(opened.missing) == ["story_cloze/2016 validation"]


def test_the_editor_goes_on_through_a_slow_a_limited_and_a_failed_download(published, waits, tmp_path):
    app = make_app(Workspace(EvalSettings.checked({"model": ""}), tmp_path), "token")

    def open_split(name):
        place = {"dataset": name, "split": "validation"}
        return app.test_client().post("/open", json=place, headers={"X-Token": "token"})

    has_begun, may_end = threading.Event(), threading.Event()
    published.interfere = lambda request: "dream" in request.route and (has_begun.set() or not may_end.wait(120))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        slow = pool.submit(open_split, "dream")
        try:
            assert has_begun.wait(60)
            assert pool.submit(open_split, "quoref").result(60).json["count"] == 1
            assert not slow.done()
        finally:
            may_end.set()
    assert slow.result().json["count"] == 1
    published.interfere = break_off
    assert "wiqa did not load from the Hub" in open_split("wiqa").text
    waits.clear()
    published.interfere = lambda request: not waits and request.send(429, Retry_After=7)
    assert (open_split("wiqa").json["count"], waits) == (1, [7])


def publish_p3(hub, names, split="validation"):
    """The sample rows as the authors' pipeline writes them, with the spaces that it leaves and with token ids."""
    subsets = {}
    for part in require_tasks(find_tasks(names), split, Source(SAMPLE)).found:
        prompts = [part.task.template.render(row, index) for index, row in enumerate(everything(part.rows))]
        rows = [
            {
                "inputs": [5],
                "inputs_pretokenized": f"{x.input}\n",
                "targets_pretokenized": f" {x.target}",
            }
            | ({"answer_choices": list(x.choices)} if x.choices else {})
            for x in filter(None, prompts)
        ]
        subsets[part.task.name] = {split: rows, "test": rows}
    hub.push_tables(P3, subsets)


def test_p3_ranks_as_the_templates_do(hub, tiny):
    publish_p3(hub, names := "super_glue/rte,super_glue/copa")
    ours, theirs = t0x.evaluate(tiny, names, data_dir=SAMPLE), t0x.evaluate(tiny, names, data_source="p3")
    assert [(p.template, p.input, p.is_correct) for p in theirs.predictions] == [
        (p.template, p.input, p.is_correct) for p in ours.predictions
    ]
    assert [dataset.median for dataset in theirs.datasets] == [dataset.median for dataset in ours.datasets]
    assert sum("/api/" in line for line in hub.requests) == 1


def test_p3_trains_as_the_templates_do(hub, tiny_folder, tmp_path):
    publish_p3(hub, "rotten_tomatoes", "train")
    train(tiny_folder, tmp_path / "ours", "rotten_tomatoes", 2, data_dir=SAMPLE)
    train(tiny_folder, tmp_path / "theirs", "rotten_tomatoes", 2, data_source="p3")
    ours, theirs = ([x["loss"] for x in read_lines(tmp_path / name / "metrics.jsonl")] for name in ("ours", "theirs"))
    assert theirs == ours
    contents = json.loads((tmp_path / "theirs/model.json").read_text())["run"]["data"]["contents"]
    assert len(contents) == len(find_tasks("rotten_tomatoes"))


def test_p3_names_rounds_and_splits_in_its_own_way(hub):
    row = {"inputs_pretokenized": "Tea?", "targets_pretokenized": "<NO LABEL>"}
    hub.push_tables(P3, {"anli_GPT_3_style_r2": {"validation": [row]}, "wiki_bio_who": {"val": [row]}})
    opened = open_tasks(find_tasks("anli_GPT_3_style_r2,wiki_bio_who,wiki_bio_key_content"), None, Source(name="p3"))
    assert [ask(part, 0, 0, with_choices=False).prompt.target for part in opened.found] == ["", ""]
    assert list(opened.missing) == ["wiki_bio_key_content validation"]


def test_p3_is_refused_where_it_would_mislead(hub, tiny, tiny_folder, tmp_path):
    publish_p3(hub, "super_glue/rte")
    for options, cause in (
        ({"split": "test"}, "labels are withheld"),
        ({"method": "flipped"}, "needs the fields"),
        ({"templates": "{{ premise }} ||| {{ hypothesis }}"}, "needs the fields"),
    ):
        with pytest.raises(T0xError, match=cause):
            t0x.evaluate(tiny, "super_glue/rte", data_source="p3", **options)
    with pytest.raises(T0xError, match="which row a prompt came from"):
        train(tiny_folder, tmp_path / "run", "sciq", 1, data_source="p3", train_sample=2)
    name, row = "web_questions_whats_the_answer", {"inputs_pretokenized": "Tea?", "targets_pretokenized": "Yes"}
    hub.push_tables(P3, {name: {"test": [row]}})
    t0x.sources.hub_download._p3_listing.cache_clear()
    with pytest.raises(T0xError, match="P3 keeps only one"):
        t0x.evaluate(tiny, name, data_source="p3")
    assert not any(answer_list(task.template) for task in find_tasks("t0_train_score_eval,t0_eval_score_eval"))
