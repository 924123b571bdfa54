"""The editor's page, in Chromium."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import t0x
from t0x.editor.server import listen
from t0x.editor.template_file import Opened
from t0x.sources.rows import MissingDataError
from t0x.tasks.source import Source
from tests.editor.support import DRAFT, JINJA, MARKUP, TEXTS, edited
from tests.support import ROOT, SAMPLE

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    if not (path := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def saved():
    """The templates in the file when the page opens."""
    return [DRAFT]


@pytest.fixture
def page(browser, workspace, file, saved):
    for draft in saved:
        file.save(draft)
    server, address = listen(workspace)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    expect.set_options(timeout=60_000)
    with contextlib.closing(browser.new_page()) as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        settle(page)
        yield page
    server.shutdown()
    assert not errors


def settle(page):
    for part in ("#checked", "#rows"):
        page.wait_for_selector(f"{part}[aria-busy=false]")


def try_it(page, number):
    page.click("#try")
    expect(page.locator("#shown_try")).to_have_value(str(number))
    settle(page)


def evaluated(page, run):
    """The results of the command on the page."""
    settle(page)
    words = shlex.split(page.locator("#command").text_content())
    status, _, errors = run(*words[1:])
    assert (words[0], status) == ("t0x", 0), errors
    return t0x.load_results(words[-1])


def rows_shown(page):
    return [int(card.get_attribute("data-row")) for card in page.locator("article").all()]


def in_file(file):
    return {entry.draft.name: entry.draft.jinja for entry in file.entries()}


@pytest.mark.parametrize("saved", [[]])
def test_a_new_template_is_written_with_the_buttons(page, file):
    expect(page.locator(".fault:visible")).to_have_count(0)
    assert page.locator("article dd").first.text_content() == MARKUP
    jinja, choices = page.locator("#jinja"), page.locator("#answer_choices")
    jinja.fill("Review:  Good or bad?")
    jinja.evaluate("box => box.setSelectionRange(8, 8)")
    page.locator("#fields").get_by_text("_2nd_opinion").click()
    expect(jinja).to_have_value("Review: {{ _2nd_opinion }} Good or bad?")
    expect(page.locator(".input").first).to_have_text("Review: seen 0 times Good or bad?")
    page.locator("#targets").get_by_text("answer_choices[label]").click()
    expect(page.locator("#answer_choices_error")).to_contain_text("There are no choices")
    choices.fill("bad ||| ")
    page.locator("#fields").get_by_text("label").click()
    expect(choices).to_have_value("bad ||| {{ label }}")
    page.keyboard.press("Control+z")
    expect(choices).to_have_value("bad ||| ")
    choices.fill("bad ||| good")
    expect(page.locator(".target").first).to_have_text("bad")

    jinja.fill("Review: {{  }} Good or bad? ||| old")
    jinja.evaluate("box => box.setSelectionRange(11, 11)")
    page.locator("#fields").get_by_text("review_text").click()
    page.locator("#targets button").click()
    expect(jinja).to_have_value(JINJA)
    expect(page.locator(".input").first).to_have_text(f"Review: {MARKUP} Good or bad?")
    expect(page.locator("#faults")).to_have_text("No faults in 7 rows.")
    assert (page.locator("#rows img, #rows b").count(), page.title()) == (0, "t0x prompts")

    page.fill("#name", "plain")
    page.keyboard.press("Control+s")
    expect(page.locator("#message")).to_have_text("Saved 'plain'.")
    expect(page.locator("#unsaved")).to_be_hidden()
    assert in_file(file) == {"plain": JINJA}
    jinja.press("x")
    expect(page.locator("#unsaved")).to_be_visible()
    expect(page.locator("#message")).to_be_empty()


def test_a_mistake_is_shown_under_its_box(page):
    for box, other, text, words in [
        ("jinja", "answer_choices", "One.\n{{ review_text Good? ||| a", "Line 2: {{ review_text Good? is not closed"),
        ("answer_choices", "jinja", "bad ||| {{ label", "End it with }}"),
        ("answer_choices", "jinja", "good ||| good", "All the choices are the same"),
    ]:
        page.fill(f"#{box}", text)
        expect(page.locator(f"#{box}_error")).to_contain_text(words)
        expect(page.locator(f"#{other}_error")).to_be_empty()
        page.click("#try")
        expect(page.locator("#try_status .fault")).to_be_visible()
        page.click("#discard")
        expect(page.locator("#faults")).to_have_text("No faults in 7 rows.")
    expect(page.locator("#history")).to_be_hidden()


@pytest.mark.parametrize("settings", [{"sample": 4}])
@pytest.mark.parametrize("saved", [[edited(original_task=False), edited(name="another")]])
def test_each_method_shows_and_scores_what_its_command_does(page, run):
    asked = "Review: {} Good or bad?"
    views = {
        "rank": (asked, "{}"),
        "channel": ("{1}", asked.format("{1}")),
        "flipped": (
            "input: <extra_id_0>{}<extra_id_1>\n output: {}",
            "<extra_id_0> Review: <extra_id_1>  Good or bad? ",
        ),
        "mcp": (asked + "\nA. bad\nB. good\nAnswer:", "{2}"),
        "generate": (asked, "{}"),
    }
    assert {option.get_attribute("value") for option in page.locator("#method option").all()} == {"", *views}
    for number, (method, (given, predicted)) in enumerate(views.items(), 1):
        page.select_option("#method", method)
        try_it(page, number)
        results = evaluated(page, run)
        [task], rows = results.tasks, rows_shown(page)
        assert (results.settings["method"], task.template, task.scored) == (method, "plain", 4)
        expect(page.locator("#tries strong").first).to_have_text(f"{task.metric} {task.headline:.1f}")
        assert rows == [one.row for one in results.predictions] != [0, 1, 2, 3]
        for card, one in zip(page.locator("article").all(), results.predictions, strict=True):
            verdict = " (right)" if one.is_correct else " (wrong)"
            assert card.locator(".said").first.text_content() == (one.predicted_text or "No text") + verdict
            scores = " | ".join(f"{choice}: {score:.2f}" for choice, score in zip(one.choices, one.scores, strict=True))
            assert card.locator(".scores").first.text_content() == scores
        text, label = TEXTS[rows[-1]], rows[-1] % 2
        assert page.locator(".input").last.text_content() == given.format(text, ["bad", "good"][label])
        assert page.locator(".target").last.text_content() == predicted.format(
            ["bad", "good"][label], text, "AB"[label]
        )


class TestLambada:
    @pytest.fixture
    def settings(self, tmp_path):
        (tmp_path / "data/lambada").mkdir(parents=True)
        (tmp_path / "data/lambada/test.jsonl").write_text(json.dumps({"text": "she opened the door and saw a heron"}))
        return {"data_dir": tmp_path / "data"}

    def test_a_template_with_choices_is_generated_as_its_own_task_is(self, page, workspace, run):
        name = next(draft.name for draft in workspace.built_in("lambada") if draft.answer_choices)
        page.select_option("#method", "rank")
        page.select_option("#dataset", "lambada")
        page.locator("#built_in").get_by_text(name, exact=True).click()
        settle(page)
        expect(page.locator("#faults")).to_have_text("No faults in 1 row.")
        expect(page.locator("#method option").first).to_have_text("Default: Generated")
        try_it(page, 1)
        [shown] = evaluated(page, run).predictions
        own = t0x.evaluate(workspace.settings.model, "lambada", data_dir=workspace.settings.data_dir).predictions
        assert [one for one in own if one.template == name] == [shown]
        expect(page.locator(".said")).to_have_text(f"{shown.predicted_text or 'No text'} (wrong)")


def test_tries_are_kept_and_compared_through_typing_paging_and_a_reload(page, run):
    try_it(page, 1)
    first = evaluated(page, run)
    page.fill("#answer_choices", "good ||| bad")  # Whichever word the model prefers now stands for the other label.
    page.click("#next")
    expect(page.locator("article")).to_have_count(2)
    expect(page.locator(".answer h3")).to_have_text(["Try 1"] * 2)
    try_it(page, 2)
    second = evaluated(page, run)
    results = [f"accuracy {one.tasks[0].accuracy:.1f}" for one in (second, first)]
    expect(page.locator("#tries strong")).to_have_text(results)
    expect(page.locator("#tries tr").first).to_contain_text(re.compile(r"Good or bad.*good \|\|\| bad.*Direct, 7 rows"))
    best = max(enumerate((first, second), 1), key=lambda pair: pair[1].tasks[0].accuracy)[0]
    expect(page.locator("#best strong")).to_have_text(f"Best so far: try {best}, with {results[-best]} (Direct).")
    good = sum(one.predicted_text == "good" for one in first.predictions)
    expect(page.locator("#tries tr").last).to_contain_text(f"predicted: bad {7 - good} (true 4), good {good} (true 3)")
    pairs = list(zip(second.predictions, first.predictions, strict=True))
    differing = [new.row for new, old in pairs if new.is_correct != old.is_correct]
    better = sum(new.is_correct > old.is_correct for new, old in pairs)
    assert len(differing) > 5
    expect(page.locator("#comparison")).to_contain_text(
        f"differ on {len(differing)} of the 7 rows that both scored. By accuracy, try 2 is better on {better} and"
    )
    page.select_option("#only", "wrong")
    settle(page)
    assert rows_shown(page) == [one.row for one in second.predictions if not one.is_correct]
    page.get_by_text("Show those rows").click()
    settle(page)
    page.click("#next")
    page.select_option("#method", "mcp")

    page.once("dialog", lambda dialog: dialog.accept())
    page.reload()
    settle(page)
    assert rows_shown(page) == differing[5:]
    expect(page.locator("#tries strong")).to_have_text(results)
    expect(page.locator("article").first.locator(".answer h3")).to_have_text(["Try 2", "Try 1"])
    expect(page.locator("#answer_choices")).to_have_value("good ||| bad")
    expect(page.locator("#method")).to_have_value("mcp")
    page.get_by_text("Put in the form").last.click()
    expect(page.locator("#answer_choices")).to_have_value("bad ||| good")
    page.keyboard.press("Control+z")
    expect(page.locator("#answer_choices")).to_have_value("good ||| bad")


def test_templates_are_added_renamed_copied_and_deleted_and_each_is_undone(page, file):
    def after(button, message, expected):
        page.click(button)
        expect(page.locator("#message")).to_have_text(message)
        assert in_file(file) == expected
        expect(page.locator("#saved button")).to_have_text(list(expected))
        expect(page.locator("#unsaved")).to_be_hidden()

    new = f"New. {JINJA}"
    page.fill("#name", "second")
    page.fill("#jinja", new)
    expect(page.locator("#save")).to_have_text("Save as new")
    after("#save", "Saved 'second'. 'plain' is as it was.", both := {"plain": JINJA, "second": new})
    page.once("dialog", lambda dialog: dialog.accept("other"))
    after("#rename", "Renamed 'second' to 'other'.", renamed := {"plain": JINJA, "other": new})
    after("#copy", "Saved 'other copy'. 'other' is as it was.", copied := renamed | {"other copy": new})
    page.locator("#saved").get_by_text("plain").click()
    expect(page.locator("#jinja")).to_have_value(JINJA)
    after("#delete", "Deleted 'plain'.", {"other": new, "other copy": new})
    after("#undo", "Undid deleting 'plain'.", copied)
    after("#undo", "Undid making 'other copy'.", renamed)
    after("#undo", "Undid renaming 'second' to 'other'.", both)
    after("#undo", "Undid saving 'second'.", {"plain": JINJA})
    after("#redo", "Redid saving 'second'.", both)
    expect(page.locator("#jinja")).to_have_value(new)


def test_a_p3_template_is_copied_and_a_conflict_keeps_both_edits(page, workspace, run):
    page.fill("#jinja", f"Unsaved. {JINJA}")
    page.select_option("#dataset", "rotten_tomatoes")
    page.locator("#built_in button", has_text="Movie Expressed Sentiment 2").click()
    page.select_option("#split", "train")
    page.get_by_text("Save a copy").click()
    expect(page.locator("#saved button")).to_have_text(["Movie Expressed Sentiment 2"])
    page.once("dialog", lambda dialog: dialog.accept())
    page.reload()
    settle(page)
    try_it(page, 1)
    [task] = evaluated(page, run).tasks
    assert (task.dataset, task.split, task.template) == ("rotten_tomatoes", "train", "Movie Expressed Sentiment 2")
    expect(page.locator("#tries strong")).to_have_text(f"accuracy {task.accuracy:.1f}")

    file = workspace.file("rotten_tomatoes")
    [copy] = (entry.draft for entry in file.entries())
    file.save(copy.model_copy(update={"reference": "theirs"}), Opened(copy.name, copy.version))
    page.click("#more summary")
    page.fill("#reference", "mine")
    page.click("#save")
    expect(page.locator("#message")).to_contain_text("was changed in")
    page.click("#copy")
    expect(page.locator("#saved button")).to_have_text(
        ["Movie Expressed Sentiment 2", "Movie Expressed Sentiment 2 copy"]
    )
    assert [entry.draft.reference for entry in file.entries()] == ["theirs", "mine"]
    page.select_option("#dataset", "reviews")
    expect(page.locator("#jinja")).to_have_value(f"Unsaved. {JINJA}")


def test_typing_goes_on_while_a_dataset_loads_and_after_it_fails(page, workspace, monkeypatch):
    reads, may_end, read = [], threading.Event(), Source.rows

    def slow_and_failing_once(source, dataset, split):
        if dataset.name == "sciq":
            reads.append(split)
            if len(reads) == 1 and may_end.wait(120):
                raise MissingDataError("the Hub did not answer")
        return read(source, dataset, split)

    monkeypatch.setattr(Source, "rows", slow_and_failing_once)
    held = []
    page.route("**/templates", held.append, times=1)
    with page.expect_request("**/templates"):
        page.select_option("#dataset", "sciq")
    page.fill("#jinja", "Q: {{ question }}")
    held[0].continue_()
    expect(page.locator("#loading")).to_contain_text("Reading the validation rows of sciq")
    page.keyboard.type(" ||| {{ correct_answer }}")
    page.fill("#name", "mine")
    page.click("#save")
    expect(page.locator("#message")).to_have_text("Saved 'mine'.")
    assert workspace.rows("rotten_tomatoes", "validation").count  # No other dataset waits.
    may_end.set()
    expect(page.locator("#loading")).to_contain_text("the Hub did not answer")
    page.fill("#jinja", "Say: {{ question }} ||| {{ correct_answer }}")
    page.wait_for_timeout(400)  # Longer than the pause after which typing is previewed.
    assert len(reads) == 1
    page.get_by_text("Try again").click()
    question = json.loads((SAMPLE / "sciq/validation.jsonl").read_text().splitlines()[0])["question"]
    expect(page.locator(".input").first).to_have_text(f"Say: {question}")


def test_typing_is_kept_while_the_page_starts(page):
    held = []
    page.evaluate("sessionStorage.clear()")
    page.route("**/datasets", held.append, times=1)
    with page.expect_request("**/datasets"):
        page.reload()
    page.fill("#jinja", "Early: {{ review_text }} ||| x")
    held[0].continue_()
    expect(page.locator(".input").last).to_have_text("Early: far too long")


def test_the_page_fits_a_phone_and_a_laptop(page):
    page.fill("#jinja", "x" * 200 + JINJA)
    try_it(page, 1)
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        parts = page.locator("html, nav, #editor, main, .scrolls")
        assert parts.evaluate_all("all => all.filter(one => one.scrollWidth > one.clientWidth).length") == 0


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
                expect(page.locator("#loading")).to_contain_text("Open the whole address", timeout=60_000)
                page.goto(address)
                expect(page.locator(".input").first).to_contain_text("a delightful comedy", timeout=60_000)
                page.click("#save")
                page.wait_for_selector("#message .good")
            assert Path(tmp_path, "templates/validation/templates.yaml").is_file()
        finally:
            process.terminate()
