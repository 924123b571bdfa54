"""The editor's server and its file of templates. `test_editor_page.py` has the page."""

import json
import os
import shlex
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from scipy.stats import binomtest

import t0x
from t0x.editor import model as editor_model
from t0x.editor.comparison import compare, sign_test
from t0x.editor.draft import Draft
from t0x.editor.editing import Editing
from t0x.editor.server import make_app
from t0x.editor.template_file import ConflictError, Opened, TemplateFile
from t0x.editor.tries import Tries, Try
from t0x.editor.workspace import Workspace
from t0x.errors import T0xError
from t0x.evaluation.aggregation import TaskResult
from t0x.evaluation.methods import as_method
from t0x.evaluation.predictions import Prediction
from t0x.evaluation.settings import EvalSettings
from t0x.prompts.archive import cached_archive, read_archive
from t0x.prompts.yaml_file import parse_templates
from tests.editor.support import DRAFT, JINJA, as_promptsource_reads, edited
from tests.support import SAMPLE

BY_HAND = """
owner: me  # A comment.
templates:
  - {name: a, id: same, jinja: "{{ x }} ||| {{ answer_choices[y] }}", answer_choices: [No, Yes, 007], weight: 1.10}
  - {name: b, id: same, jinja: "{{ x }}?\\n ||| {{ y }}", reference: Ours, metadata: {languages: [en], seen: true}}
  - "{{ x }}! ||| {{ y }}"
"""


def client_of(workspace, **place):
    client = make_app(workspace, "token").test_client()

    def post(path, draft=DRAFT, **body):
        body = {"dataset": "reviews", "split": "test", "draft": draft.model_dump(), **place, **body}
        return client.post(path, json=body, headers={"X-Token": "token"}).json

    return post


@pytest.fixture
def post(workspace):
    return client_of(workspace)


def as_opened(change):
    return Opened(change.after.draft.name, change.after.draft.version)


@pytest.mark.parametrize("method", ["rank", "generate", "channel", "flipped", "mcp"])
def test_the_checks_are_those_of_the_command(post, data, model_folder, method):
    checks = t0x.check_prompts(model=str(model_folder), data=data, templates=[DRAFT.model_dump()], method=method)
    figures = post("/check", method=method)["figures"]
    assert figures | {"dataset": "reviews test", "template": "plain"} == checks.templates[0].figures()


@pytest.mark.parametrize(
    ("changes", "method", "box", "cause"),
    [
        ({"jinja": "{{ reviw_text }} ||| x"}, "", "jinja", "Did you mean 'review_text'?"),
        ({"answer_choices": "{{ label | shout }}"}, "", "answer_choices", "no filter named 'shout'"),
        ({"jinja": "{{ review_text }} ||| {{ answer_choices[label] }}"}, "flipped", None, "no instruction text"),
        ({"choices_in_prompt": True}, "mcp", None, "lists its choices itself"),
        ({"jinja": "{{ review_text }} ||| x", "answer_choices": ""}, "mcp", "answer_choices", "needs answer choices"),
    ],
)
def test_a_draft_that_cannot_be_shown_says_why(post, changes, method, box, cause):
    checked = post("/check", edited(**changes), method=method)
    assert (checked.get("box"), cause in checked["error"]) == (box, True)
    row = post("/rows", edited(**changes), method=method)["rows"][1]
    assert (row["fields"][0], row["prompt"]) == ({"name": "review_text", "text": "a fine film"}, None)


@pytest.mark.parametrize(
    ("ending", "choices", "box", "cause"),
    [
        ("", "", "jinja", "End it with, say, `||| {{ answer_choices[label] }}`"),
        ("", "bad ||| good", "jinja", "needs one |||"),
        (" ||| {{ answer_choices[label] }}", "", "answer_choices", "There are no choices"),
        (" ||| {{ lab }}", "", "jinja", "Did you mean 'label'?"),
    ],
)
def test_the_input_is_shown_before_the_target_is_finished(post, ending, choices, box, cause):
    draft = edited(jinja="Is {{ review_text }} good?" + ending, answer_choices=choices)
    for path in ("/check", "/try"):
        assert (post(path, draft)["box"], cause in post(path, draft)["cause"]) == (box, True)
    prompt = post("/rows", draft)["rows"][1]["prompt"]
    assert (prompt["input"], prompt["target"]) == ("Is a fine film good?", "")


def test_rows_that_are_skipped_or_bad_are_shown_as_such(post):
    jinja = "{% if 'fine' not in review_text %}" + JINJA + "{% endif %}"
    draft = edited(jinja=jinja.replace("[label]", "[label * 2]"))
    prompts = [row["prompt"] for row in post("/rows", draft)["rows"]]
    assert (prompts[1], prompts[2]["target"]) == ({"skipped": True}, "bad")
    assert "out of range" in prompts[3]["fault"]
    checked = post("/check", draft)
    assert (checked["figures"]["invalid"], len(checked["faults"])) == (2, 2)


def test_a_template_with_no_choices_is_previewed_as_generated(post):
    draft = Draft(name="open", jinja="Rate {{ review_text }} ||| {{ label }}")
    prompt = post("/rows", draft, page=99)["rows"][-1]["prompt"]
    assert (prompt["input"], prompt["target"]) == ("Rate a mess", "0")
    assert "--method generate" in post("/check", draft)["command"]["text"]


def test_lambadas_templates_are_generated_as_the_command_generates_them(tmp_path):
    (tmp_path / "lambada").mkdir()
    (tmp_path / "lambada/test.jsonl").write_text(json.dumps({"text": "she opened the door and saw a heron"}))
    workspace = Workspace(EvalSettings.checked({"model": editor_model.DEFAULT_MODEL, "data_dir": tmp_path}), tmp_path)
    post, drafts = client_of(workspace, dataset="lambada", split="test"), workspace.built_in("lambada")
    checks = t0x.check_prompts("lambada", data_dir=tmp_path).templates
    assert sorted(draft.name for draft in drafts) == sorted(check.figures()["template"] for check in checks)
    assert any(draft.answer_choices for draft in drafts)
    for draft in drafts:
        checked = post("/check", draft)
        assert (checked["method"], checked["faults"], checked["figures"]["invalid"]) == ("generate", [], 0)


@pytest.mark.parametrize(
    ("settings", "draft"),
    [
        ({"limit": 3, "input_eos": False}, edited(name='it\'s "a": {b}', jinja="100% @x \\ 'é'\n" + JINJA)),
        ({"labels": "index"}, edited(jinja="{{ review_text }} ||| {{ label }}", answer_choices="0 ||| 1")),
        ({"unlabelled": True}, edited(jinja="{{ review_text }} {{ ['Good?', 'Bad?'] | choice }}")),
        ({"sample": 2}, edited(original_task=False, choices_in_prompt=True, metrics=("macro_f1",))),
    ],
)
def test_the_command_gives_the_tries_result_before_and_after_a_save(post, file, run, draft):
    file.save(edited(name="another"))
    [tried] = post("/try", draft)["tries"]
    answers = [row["answers"][0] for row in post("/rows", draft, tries=[1])["rows"]]
    for is_saved in (False, True):
        command = post("/check", draft)["command"]
        words = shlex.split(command["text"])
        assert (command["reads_file"], *run(*words[1:])[::2]) == (is_saved, 0, "")
        results = t0x.load_results(words[-1])
        [task] = results.tasks
        assert (task.template, task.metric, task.headline) == (draft.name, tried["metric"], tried["headline"])
        assert task.scored == tried["scored"]
        expected = [
            (one.input, list(map(list, zip(one.choices, one.scores, strict=True)))) for one in results.predictions
        ]
        assert [(answer["input"], answer["scores"]) for answer in answers] == expected[:5]
        assert "error" not in post("/save", draft) or is_saved


@pytest.mark.parametrize("settings", [{"input_eos": False}])
def test_a_setting_that_the_command_refuses_is_refused(post):
    assert all("always ends a T5's inputs" in post(path, method="flipped")["error"] for path in ("/check", "/try"))


def test_the_model_is_loaded_once_and_only_when_tried(post, tiny_t5, monkeypatch):
    loads = []
    monkeypatch.setattr(editor_model, "read_model", lambda name, *_: loads.append(name) or tiny_t5)
    post("/check")
    assert "out of range" in post("/try", edited(jinja=JINJA.replace("[label]", "[label + 1]")))["error"]
    assert not loads
    assert [post("/try", method=method)["number"] for method in ("", "mcp", "rank")] == [1, 2, 1]
    assert len(loads) == 1


def tried(choices, targets, answers, metric="accuracy", values=None):
    """An answer of None is a row that the template skips."""
    predictions = {}
    for row, (target, answer) in enumerate(zip(targets, answers, strict=True)):
        metrics = {"accuracy": 100.0 * (target == answer)} | ({metric: values[row]} if values else {})
        own = Prediction("d", "s", "t", row, "", choices, (), (), target, False, answer)
        predictions |= {} if answer is None else {row: own.changed(metrics=None if target is None else metrics)}
    return Try(1, DRAFT, None, TaskResult("d", "s", "t", "t", metric=metric), [], predictions)


def test_tries_differ_where_their_answers_mean_different_things():
    plain = tried(("bad", "good"), [0, 0, 1, 1, 1], [0, 1, 1, 0, 1])
    turned = tried(("yes", "no"), [1, 1, 0, 0, 0], [1, 0, 1, 0, None])
    assert compare(plain, turned) == (4, [2, 3], "accuracy", 1, 1, 1.0)
    three = [tried(words, [0, 0, 0], answers) for words, answers in [("abc", [1, 1, 0]), ("xyz", [2, 1, 1])]]
    assert compare(*three) == (3, [0, 2], "accuracy", 1, 0, 1.0)
    unlabelled = [tried(words, [None] * 2, answers) for words, answers in [("ab", [0, 1]), ("xy", [0, 0])]]
    assert compare(*unlabelled)[:3] == (2, [1], None)
    written = [tried((), "ttt", texts, "f1", f1) for texts, f1 in [("abc", [50, 20, 0]), ("axy", [50, 30, 0])]]
    assert compare(*written) == (3, [1, 2], "f1", 0, 1, 1.0)
    generated = tried((), ["no", "no", "yes", "yes", "yes"], ["no", "yes", "no", "no", "yes"])
    assert compare(plain, generated) == (5, [2], "accuracy", 1, 0, 1.0)


def test_the_best_try_is_among_those_with_the_same_rows_and_metric():
    tries, place = Tries(), Editing(dataset="d", split="s", draft=DRAFT)
    for metric, headline, answers in [
        ("accuracy", 75, [0, 1, 1, 1]),
        ("accuracy", 100, [0, 0, None, None]),
        ("f1", 90, [0, 0, 1, 1]),
        ("accuracy", 25, [1, 1, 1, 0]),
        ("accuracy", 50, [0, 0, 0, 0]),
    ]:
        predictions = tried(("bad", "good"), [0, 0, 1, 1], answers).predictions.values()
        task = TaskResult("d", "s", "t", "t", metric=metric, metrics={metric: headline})
        tries.add(place, as_method("rank"), SimpleNamespace(tasks=[task], warnings=[], predictions=predictions))
    summaries = tries.summaries(place)
    assert [one["rival"] for one in summaries] == [5, None, None, 1, 1]
    assert [one["number"] for one in summaries if one["is_best"]] == [1]
    assert summaries[0]["labels"] == [["bad", 2, 1], ["good", 2, 3]]


@pytest.mark.parametrize(("better", "worse"), [(0, 6), (9, 5), (4, 4), (700, 600)])
def test_the_sign_test_is_scipys(better, worse):
    assert sign_test(better, worse) == pytest.approx(binomtest(better, better + worse).pvalue)


def test_rounds_are_splits(tmp_path):
    (tmp_path / "anli").mkdir()
    for split in ("dev_r1", "dev_r2"):
        (tmp_path / f"anli/{split}.jsonl").write_text(json.dumps({"review_text": split, "label": 1}))
    workspace = Workspace(EvalSettings.checked({"model": editor_model.DEFAULT_MODEL, "data_dir": tmp_path}), tmp_path)
    assert (workspace.names, workspace.splits("anli")) == (["anli"], ["dev_r1", "dev_r2"])
    post = client_of(workspace, dataset="anli", split="dev_r2")
    assert post("/rows")["rows"][0]["prompt"]["input"] == "Review: dev_r2 Good or bad?"
    assert "--split dev_r2" in post("/check")["command"]["text"]


def test_saving_leaves_the_rest_of_a_promptsource_file_as_it_was(file):
    texts = read_archive(cached_archive())
    for name in ("super_glue/rte", "trec", "wiki_bio"):
        file.path.write_bytes(texts[name])
        before = as_promptsource_reads(texts[name])
        assert file.save(DRAFT).backup is None
        after = as_promptsource_reads(file.path.read_text())
        identifier, added = after["templates"].popitem()
        assert after == before
    metadata = {"!": "TemplateMetadata", "original_task": True, "choices_in_prompt": False, "metrics": ["Accuracy"]}
    texts = {"name": "plain", "jinja": JINJA, "answer_choices": "bad ||| good", "reference": ""}
    assert added == {"!": "Template", "id": identifier, "metadata": metadata, **texts}


def test_a_new_file_names_its_dataset_and_outlives_its_last_template(tmp_path):
    file = TemplateFile(tmp_path / "new/templates.yaml", "super_glue/rte")
    deleted = file.delete(as_opened(file.save(DRAFT)))
    assert as_promptsource_reads(file.path.read_text()) == {"dataset": "super_glue", "subset": "rte", "templates": {}}
    file.revert(deleted)
    assert [entry.template.jinja for entry in file.entries()] == [JINJA]


def test_a_file_written_by_hand_keeps_its_meaning_and_its_other_keys(file):
    file.path.write_text(BY_HAND)
    assert file.save(DRAFT).backup.read_text() == BY_HAND
    kept = [one for one in parse_templates(file.path.read_bytes(), "d", "") if one.name != "plain"]
    assert kept == parse_templates(BY_HAND.encode(), "d", "")
    document = as_promptsource_reads(file.path.read_text())
    assert all(key == entry["id"] for key, entry in document["templates"].items())
    a, b, _, _ = document["templates"].values()
    assert (document["owner"], a["id"], a["weight"], a["answer_choices"]) == ("me", "same", 1.1, "No ||| Yes ||| 007")
    assert (b["reference"], b["metadata"]["languages"], b["metadata"]["seen"]) == ("Ours", ["en"], True)

    old = file.entries()[1].draft
    assert file.rename(Opened("b", old.version), "No").backup is None
    assert as_promptsource_reads(file.path.read_text())["templates"][b["id"]] == b | {"name": "No"}


@pytest.mark.parametrize("text", ["null", " é 日本 # : 'x' \n\n\t", "a \r\nb\x85c\u2028", "x " * 200])
def test_text_is_saved_exactly(file, text):
    file.save(edited(jinja=f"{text}|||{text}", reference=text))
    [entry] = as_promptsource_reads(file.path.read_bytes())["templates"].values()
    assert (entry["jinja"], entry["reference"]) == (f"{text}|||{text}", text)


def test_a_refused_save_changes_nothing(file):
    first = file.save(DRAFT).after.draft
    file.save(edited(name="other"))
    opened = Opened("plain", first.version)
    second = file.save(edited(reference="new"), opened).after.draft  # A change to another template is no conflict.
    before = file.path.read_bytes()
    for draft, replaces, cause in [
        (edited(name=" plain "), None, "already has a template named 'plain'"),
        (edited(name="other"), Opened("plain", second.version), "already has a template named 'other'"),
        (DRAFT, opened, "was changed"),
        (edited(name="gone"), Opened("gone", ""), "renamed or removed"),
        (edited(name=" "), None, "Give the template a name"),
        (edited(name="new", jinja="{% if %} |||"), None, "is incomplete"),
        (edited(name="new", reference="x" * (2 << 20)), None, "larger than 2 MiB"),
    ]:
        with pytest.raises(T0xError, match=cause):
            file.save(draft, replaces)
    for name, cause in [("other", "already has a template named 'other'"), (" ", "Give the template a name")]:
        with pytest.raises(T0xError, match=cause):
            file.rename(Opened("plain", second.version), name)
    with pytest.raises(ConflictError, match="was changed"):
        file.delete(opened)
    assert file.path.read_bytes() == before
    file.path.write_text("templates: [")
    with pytest.raises(T0xError, match="not valid YAML"):
        file.save(DRAFT)
    assert file.path.read_text() == "templates: ["


def test_each_change_is_undone_to_the_byte(file):
    first = file.save(DRAFT)
    file.save(edited(name="last"))
    before = file.path.read_bytes()
    for act, names in [
        (lambda: file.save(edited(jinja=f"New. {JINJA}"), as_opened(first)), ["plain", "last"]),
        (lambda: file.save(edited(name="new"), as_opened(first)), ["plain", "last", "new"]),
        (lambda: file.rename(as_opened(first), "new"), ["new", "last"]),
        (lambda: file.copy(DRAFT), ["plain", "last", "plain copy"]),
        (lambda: file.delete(as_opened(first)), ["last"]),
    ]:
        done = act()
        assert [entry.template.name for entry in file.entries()] == names
        changed = [entry.draft for entry in file.entries()]
        redone = file.revert(file.revert(done))
        assert [entry.draft for entry in file.entries()] == changed
        file.revert(redone)
        assert file.path.read_bytes() == before


def test_an_undo_takes_nothing_from_someone_else(file):
    added = file.save(DRAFT)
    mine = file.save(edited(reference="mine"), as_opened(added))
    file.save(edited(reference="theirs"), as_opened(mine))
    file.revert(mine)
    assert {entry.draft.name: entry.draft.reference for entry in file.entries()} == {"plain 2": "", "plain": "theirs"}
    assert file.revert(added).names == []
    assert len(file.entries()) == 2


def test_saves_at_the_same_time_lose_nothing(file):
    opened = Opened("plain", file.save(DRAFT).after.draft.version)
    with ThreadPoolExecutor(8) as pool:
        added = [pool.submit(file.save, edited(name=str(n))) for n in range(6)]
        rivals = [pool.submit(file.save, edited(reference=str(n)), opened) for n in range(4)]
    assert not any(save.exception() for save in added)
    assert sum(isinstance(save.exception(), ConflictError) for save in rivals) == 3
    assert sorted(entry.template.name for entry in file.entries()) == [*"012345", "plain"]


def test_a_save_keeps_links_and_permissions_and_survives_a_full_disk(file, tmp_path, monkeypatch):
    (real := tmp_path / "real.yaml").touch(0o600)
    file.path.symlink_to(real)
    file.save(DRAFT)
    assert (file.path.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)

    def fail(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        file.save(edited(name="other"))
    assert [entry.template.name for entry in file.entries()] == ["plain"]
    assert {path.name for path in tmp_path.iterdir()} == {"real.yaml", "mine.yaml"}


def test_only_the_editors_own_page_is_answered(workspace, file, post):
    client = make_app(workspace, "token").test_client()  # It opens no socket.
    body = {"dataset": "reviews", "split": "test", "draft": DRAFT.model_dump()}
    paths = [rule.rule for rule in client.application.url_map.iter_rules() if "POST" in rule.methods]
    assert {"/open", "/try", "/delete"} < set(paths)
    for path in paths:
        for headers, status in [({}, 403), ({"X-Token": "é"}, 403), ({"X-Token": "token", "Host": "a.invalid"}, 400)]:
            assert client.post(path, json=body, headers=headers).status_code == status
    assert client.get("/", headers={"Host": "a.invalid"}).status_code == 400
    assert "frame-ancestors 'none'" in client.get("/").headers["Content-Security-Policy"]
    assert not file.path.exists()
    assert post("/save", dataset="../reviews")["error"].startswith("Unknown dataset")
    assert post("/open", dataset="sciq", split="../train")["error"].startswith("Unknown split")
    assert post("/rows", page=-1)["error"].startswith("Bad page")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["siq"], "Did you mean 'sciq'"),
        (["--templates", "new.yaml"], "need rows"),
        (["sciq", "--templates", "new.txt"], "is neither"),
        (["sciq", "--data", "rows.jsonl"], "not both"),
        (["--data", "absent.jsonl"], "does not exist"),
        (["--port", "70000"], "Cannot listen on port 70000"),
    ],
)
def test_bad_arguments_give_one_line(run, arguments, cause):
    status, _, errors = run("prompts", "edit", "--data_dir", SAMPLE, *arguments)
    assert (status, errors.count("\n")) == (1, 1)
    assert cause in errors


def test_a_busy_port_and_a_missing_flask_are_named(run, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "Choose another with --port" in run("prompts", "edit", "--port", busy.getsockname()[1])[2]
    monkeypatch.setitem(sys.modules, "flask", None)
    assert "pip install flask" in run("prompts", "edit")[2]
