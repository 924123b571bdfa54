import contextlib
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

import t0x
from t0x.editor import model as editor_model
from t0x.editor.draft import Draft
from t0x.editor.server import listen, make_app
from t0x.editor.template_file import ConflictError, Opened, TemplateFile
from t0x.editor.workspace import Workspace
from t0x.errors import T0xError
from t0x.evaluation.settings import EvalSettings
from t0x.prompts.archive import cached_archive, read_archive
from t0x.prompts.yaml_file import parse_templates
from tests.support import ROOT, SAMPLE, write_huggingface

MARKUP = "<img src=x onerror=document.title=1><b>bold</b>"
JINJA = "Review: {{ review_text }} Good or bad? ||| {{ answer_choices[label] }}"
DRAFT = Draft(name="plain", jinja=JINJA, answer_choices="bad ||| good")
BY_HAND = """
owner: me  # A comment.
templates:
  - {name: a, id: same, jinja: "{{ x }} ||| {{ answer_choices[y] }}", answer_choices: [No, Yes, 007], weight: 1.10}
  - {name: b, id: same, jinja: "{{ x }}?\\n ||| {{ y }}", reference: Ours, metadata: {languages: [en], seen: true}}
  - "{{ x }}! ||| {{ y }}"
"""


def edited(**changes):
    return DRAFT.model_copy(update=changes)


def as_promptsource_reads(text):
    """Its loader has YAML's usual types, and turns the two tags into objects."""
    loader = type("Loader", (yaml.SafeLoader,), {})
    loader.add_multi_constructor("!", lambda own, tag, node: own.construct_mapping(node, deep=True) | {"!": tag})
    return yaml.load(text, loader)


@pytest.fixture(scope="module")
def model_folder(tiny_t5, tmp_path_factory):
    """In `tiny`'s vocabulary, MCP's letters are not single tokens."""
    return write_huggingface(tiny_t5, tmp_path_factory.mktemp("model"))


@pytest.fixture
def data(tmp_path):
    texts = [MARKUP, "a fine film", "a dull film", "warm and funny", "far too long", "a delight", "a mess"]
    path = tmp_path / "reviews.jsonl"
    path.write_text("".join(f"{json.dumps({'Review Text': text, 'label': n % 2})}\n" for n, text in enumerate(texts)))
    return path


@pytest.fixture
def file(tmp_path):
    return TemplateFile(tmp_path / "mine.yaml", "reviews")


@pytest.fixture
def workspace(data, file, model_folder, tmp_path):
    given = {"model": model_folder, "data": str(data), "templates": str(file.path), "data_dir": SAMPLE}
    return Workspace(EvalSettings.checked(given), tmp_path / "templates")


@pytest.fixture
def post(workspace):
    client = make_app(workspace, "token").test_client()

    def post(path, draft=DRAFT, **body):
        body = {"dataset": "reviews", "split": "test", "draft": draft.model_dump(), **body}
        return client.post(path, json=body, headers={"X-Token": "token"}).json

    return post


@pytest.fixture(scope="module")
def browser():
    if not (path := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser, workspace):
    server, address = listen(workspace)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    expect.set_options(timeout=60_000)
    with contextlib.closing(browser.new_page()) as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        yield page
    server.shutdown()
    assert not errors


def test_a_template_is_written_previewed_tried_saved_and_evaluated(page, run, tmp_path, monkeypatch):
    page.fill("#jinja", "Review: {{ oops")
    expect(page.locator("#faults")).to_contain_text("is not closed")
    page.fill("#jinja", "Review: ")
    page.locator("#fields button", has_text="review_text").click()
    page.keyboard.insert_text(" Good or bad? ||| {{ answer_choices[label] }}")
    page.fill("#answer_choices", "bad ||| good")
    page.fill("#name", "plain")
    expect(page.locator('.lettered[data-row="1"] .target')).to_have_text("B")
    expect(page.locator("#preview")).to_have_attribute("aria-busy", "false")
    expect(page.locator("#faults")).to_have_text("No faults in the rows checked.")
    assert page.locator("article").nth(1).locator(".input").all_text_contents() == [
        "Review: a fine film Good or bad?",
        "input: <extra_id_0>a fine film<extra_id_1>\n output: good",
        "Review: a fine film Good or bad?\nA. bad\nB. good\nAnswer:",
    ]
    assert page.locator("dd").first.text_content() == MARKUP
    assert (page.locator("#rows img, #rows b").count(), page.title()) == (0, "t0x prompts")

    page.click("#next")
    expect(page.locator("article header h3")).to_have_text(["Row 5", "Row 6"])
    page.click("#try")
    expect(page.locator(".answer")).to_have_count(2)
    page.click("#save")
    monkeypatch.chdir(tmp_path)
    assert run(*shlex.split(page.locator("#message code").text_content())[1:])[0] == 0
    results = t0x.load_results("results")
    expect(page.locator("#result strong")).to_have_text(f"Direct: accuracy {results.tasks[0].accuracy:.1f} on 7 rows")
    bad, good = results.predictions[6].scores
    expect(page.locator('[data-row="6"] .answer .note')).to_have_text(f"bad: {bad:.2f} | good: {good:.2f}")

    page.fill("#jinja", f"New. {JINJA}")
    expect(page.locator(".answer")).to_have_count(0)


def test_a_p3_template_is_copied_and_a_conflict_keeps_both_edits(page, workspace):
    expect(page.locator("article")).to_have_count(5)
    page.select_option("#dataset", "super_glue/rte")
    page.locator("#built_in button", has_text="GPT-3 style").click()
    expect(page.locator(".direct .input").first).to_contain_text("True or False?")
    page.get_by_text("Save a copy").click()
    expect(page.locator("#saved button")).to_have_text(["GPT-3 style"])

    file = workspace.file("super_glue/rte")
    [copy] = (entry.draft for entry in file.entries())
    file.save(copy.model_copy(update={"reference": "theirs"}), Opened(copy.name, copy.version))
    page.fill("#reference", "mine")
    page.click("#save")
    expect(page.locator("#message")).to_contain_text("was changed in")
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.select_option("#dataset", "sciq")
    expect(page.locator("#dataset")).to_have_value("super_glue/rte")
    page.fill("#name", "second")
    page.click("#save_new")
    expect(page.locator("#saved button")).to_have_text(["GPT-3 style", "second"])
    assert [entry.draft.reference for entry in file.entries()] == ["theirs", "mine"]
    document = as_promptsource_reads(file.path.read_text())
    assert (document["dataset"], document["subset"]) == ("super_glue", "rte")


def test_the_checks_are_those_of_the_command(post, data, model_folder):
    views = post("/preview")["views"]
    for view, method in {"direct": "rank", "flipped": "flipped", "lettered": "mcp"}.items():
        checks = t0x.check_prompts(model=str(model_folder), data=data, templates=[DRAFT.model_dump()], method=method)
        assert (
            views[view]["figures"] | {"dataset": "reviews test", "template": "plain"} == checks.templates[0].figures()
        )


@pytest.mark.parametrize(
    ("changes", "view", "cause"),
    [
        ({"jinja": "{{ reviw_text }} ||| x"}, "direct", "Did you mean 'review_text'?"),
        ({"jinja": "{{ review_text }}"}, "direct", "needs |||"),
        ({"jinja": "{{ review_text | shout }} ||| x"}, "direct", "no filter named 'shout'"),
        ({"jinja": "{{ review_text }} ||| {{ answer_choices[label] }}"}, "flipped", "no instruction text"),
        ({"choices_in_prompt": True}, "lettered", "lists its choices itself"),
        ({"answer_choices": ""}, "lettered", "needs answer choices"),
    ],
)
def test_a_view_that_cannot_be_shown_says_why(post, changes, view, cause):
    shown = post("/preview", edited(**changes))
    assert cause in shown["views"][view]["error"]
    assert shown["rows"][1]["fields"][0] == {"name": "review_text", "text": "a fine film"}


def test_rows_that_are_skipped_or_bad_are_shown_as_such(post):
    jinja = "{% if 'fine' not in review_text %}" + JINJA + "{% endif %}"
    direct = post("/preview", edited(jinja=jinja.replace("[label]", "[label * 2]")))["views"]["direct"]
    assert direct["prompts"][1] == {"skipped": True}
    assert direct["prompts"][2]["target"] == "bad"
    assert "out of range" in direct["prompts"][3]["fault"]
    assert (direct["figures"]["invalid"], len(direct["faults"])) == (2, 2)


def test_a_template_with_no_choices_is_previewed_as_generated(post):
    draft = Draft(name="open", jinja="Rate {{ review_text }} ||| {{ label }}")
    [prompt] = post("/preview", draft, first_row=99)["views"]["direct"]["prompts"]
    assert (prompt["input"], prompt["target"]) == ("Rate a mess", "0")
    assert "--method generate" in post("/save", draft)["command"]


def test_the_model_is_loaded_once_and_only_when_tried(post, tiny_t5, monkeypatch):
    loads = []
    monkeypatch.setattr(editor_model, "read_model", lambda name, *_: loads.append(name) or tiny_t5)
    post("/preview")
    assert "only one choice" in post("/try", edited(answer_choices="bad"))["error"]
    assert not loads
    assert [post("/try", view=view)["scored"] for view in ("flipped", "lettered")] == [7, 7]
    assert len(loads) == 1


def test_rounds_are_splits(tmp_path):
    (tmp_path / "anli").mkdir()
    for split in ("dev_r1", "dev_r2"):
        (tmp_path / f"anli/{split}.jsonl").write_text(json.dumps({"review_text": split, "label": 1}))
    workspace = Workspace(EvalSettings.checked({"model": editor_model.DEFAULT_MODEL, "data_dir": tmp_path}), tmp_path)
    assert (workspace.names, workspace.splits("anli")) == (["anli"], ["dev_r1", "dev_r2"])
    body = {"dataset": "anli", "split": "dev_r2", "draft": DRAFT.model_dump()}
    shown = make_app(workspace, "t").test_client().post("/preview", json=body, headers={"X-Token": "t"}).json
    assert shown["views"]["direct"]["prompts"][0]["input"] == "Review: dev_r2 Good or bad?"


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
    assert file.save(old.model_copy(update={"name": "No"}), Opened("b", old.version)).backup is None
    assert as_promptsource_reads(file.path.read_text())["templates"][b["id"]] == b | {"name": "No"}


@pytest.mark.parametrize("text", ["null", " é 日本 # : 'x' \n\n\t", "a \r\nb\x85c\u2028", "x " * 200])
def test_text_is_saved_exactly(file, text):
    file.save(edited(jinja=f"{text}|||{text}", reference=text))
    [entry] = as_promptsource_reads(file.path.read_bytes())["templates"].values()
    assert (entry["jinja"], entry["reference"]) == (f"{text}|||{text}", text)


def test_a_refused_save_changes_nothing(file):
    first = file.save(DRAFT).draft
    file.save(edited(name="other"))
    opened = Opened("plain", first.version)
    second = file.save(edited(reference="new"), opened).draft  # A change to another template is no conflict.
    before = file.path.read_bytes()
    for draft, replaces, cause in [
        (edited(name=" plain "), None, "already has a template named 'plain'"),
        (edited(name="other"), Opened("plain", second.version), "already has a template named 'other'"),
        (DRAFT, opened, "was changed"),
        (DRAFT, Opened("gone", ""), "renamed or removed"),
        (edited(name=" "), None, "Give the template a name"),
        (edited(name="new", jinja="{% if %} |||"), None, "is incomplete"),
        (edited(name="new", reference="x" * (2 << 20)), None, "larger than 2 MiB"),
    ]:
        with pytest.raises(T0xError, match=cause):
            file.save(draft, replaces)
    assert file.path.read_bytes() == before
    file.path.write_text("templates: [")
    with pytest.raises(T0xError, match="not valid YAML"):
        file.save(DRAFT)
    assert file.path.read_text() == "templates: ["


def test_saves_at_the_same_time_lose_nothing(file):
    opened = Opened("plain", file.save(DRAFT).draft.version)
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
    for path in ("/datasets", "/templates", "/preview", "/try", "/save"):
        for headers, status in [({}, 403), ({"X-Token": "é"}, 403), ({"X-Token": "token", "Host": "a.invalid"}, 400)]:
            assert client.post(path, json=body, headers=headers).status_code == status
    assert client.get("/", headers={"Host": "a.invalid"}).status_code == 400
    assert "frame-ancestors 'none'" in client.get("/").headers["Content-Security-Policy"]
    assert not file.path.exists()
    assert post("/save", dataset="../reviews")["error"].startswith("Unknown dataset")
    assert post("/preview", dataset="sciq", split="../train")["error"].startswith("Unknown split")
    assert post("/preview", first_row=-1)["error"].startswith("Bad first_row")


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


def test_the_command_serves_borrowed_templates_at_the_address_it_prints(browser, tmp_path):
    rows = SAMPLE / "rotten_tomatoes/validation.jsonl"
    command = [sys.executable, "-m", "t0x", "prompts", "edit", "--data", rows, "--templates", "rotten_tomatoes"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().split()[-1]
            assert address.startswith("http://127.0.0.1:")
            with contextlib.closing(browser.new_page()) as page:
                page.goto(address.partition("#")[0])
                expect(page.locator("#message")).to_contain_text("Open the whole address", timeout=60_000)
                page.goto(address)
                expect(page.locator(".direct .input").first).to_contain_text("a delightful comedy", timeout=60_000)
                page.click("#save")
                page.wait_for_selector("#message code")
            assert Path(tmp_path, "templates/validation/templates.yaml").is_file()
        finally:
            process.terminate()
