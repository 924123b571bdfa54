"""The report's page, in Chromium."""

import contextlib
import dataclasses
import io
import json
import shutil

import matplotlib.image
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import t0x
from t0x.evaluation.methods import NAMES
from t0x.reports import figures
from tests.made_up_results import crowded, prompt, quiz, results
from tests.support import ROOT, SAMPLE, read_lines, write_huggingface

TEMPLATES = {
    name: {"jinja": text + " ||| {{ answer_choices[label] }}", "answer_choices": "bad ||| good"}
    for name, text in {"plain": "{{ text }} How was it?", "critic": "A critic wrote: {{ text }} Their view?"}.items()
}
# For each row that is shown: its number and, for each choice, its cell under each run.
ROWS_SHOWN = """rows => rows.map(row => [
    Number(row.closest('.row').querySelector('.quiet').textContent.slice(4)),
    [...row.querySelectorAll('.line:not(.quiet)')].map(
        line => [...line.querySelectorAll('.scores > span')].map(cell => cell.textContent)),
])"""
# What reaches past the window or must be scrolled to.
OUT_OF_VIEW = """[...document.querySelectorAll('body *')].filter(element => element.checkVisibility() && (
    element.getBoundingClientRect().right > innerWidth + 1
    || element.matches('.scroll') && element.scrollWidth > element.clientWidth + 1
)).map(element => element.outerHTML.slice(0, 100))"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    with contextlib.closing(browser.new_page()) as page:
        page.set_default_timeout(120_000)
        yield page


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(figures, "render", lambda figure, kind: b"")


@pytest.fixture(scope="module")
def crowded_page(tmp_path_factory):
    return t0x.compare(crowded()).save(tmp_path_factory.mktemp("crowded"))


def open_whole(page, path):
    page.goto(f"file://{path}")
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")


def number(cell):
    return float(cell.strip("✓✗ tied").replace("\N{MINUS SIGN}", "-"))


def assert_the_winners_lead(page, selector):
    rows = page.locator(selector).evaluate_all(ROWS_SHOWN)
    assert rows
    for column in (column for _, choices in rows for column in zip(*choices, strict=True)):
        [winner] = [cell for cell in column if cell[0] in "✓✗"]
        assert number(winner) == max(map(number, column))
    return rows


@pytest.fixture(scope="module")
def baseline(tiny_t5, tmp_path_factory):
    """Its results folder, and the flags that name its model and data."""
    folder = tmp_path_factory.mktemp("baseline")
    (folder / "prompts.json").write_text(json.dumps(TEMPLATES))
    given = {
        "model": write_huggingface(tiny_t5, folder / "model"),
        "data": SAMPLE / "rotten_tomatoes/validation.jsonl",
        "templates": folder / "prompts.json",
    }
    t0x.evaluate(**given, normalization="character", output_dir=folder / "a")
    return folder / "a", [f"--{name}={value}" for name, value in given.items()]


@pytest.mark.parametrize("method", NAMES)
def test_from_an_evaluation_to_the_page(page, run, baseline, tmp_path, no_figures, method):
    folders, flags = [baseline[0], tmp_path / "b"], [*baseline[1], "--method", method, "--metrics", "accuracy"]
    assert run("eval", *flags, *["--max_tokens", 3] * (method == "generate"), "--output_dir", folders[1])[0] == 0
    assert run("report", *folders, "--output_dir", tmp_path / "report")[0] == 0
    open_whole(page, tmp_path / "report/report.html")

    assert str(tmp_path.parent) not in page.content()
    assert str(SAMPLE) not in page.content()
    assert page.locator("#runs tbody tr").last.locator("td").all_inner_texts()[2] == method
    runs = list(map(t0x.load_results, folders))
    assert f"{runs[1].datasets[0].median - runs[0].datasets[0].median:+z.1f}" in page.inner_text(".findings")
    for name, template in TEMPLATES.items():
        shown = page.locator(".prompt", has=page.locator(".name", has_text=name))
        first, second = ([p for p in own.predictions if p.template == name] for own in runs)
        accuracies = [f"{100 * sum(p.credit for p in own) / 12:.1f}" for own in (first, second)]
        assert [text.split()[0] for text in shown.locator("> summary .scores > span").all_inner_texts()] == accuracies
        assert shown.locator(".wording").inner_text() == template["jinja"]
        counts = [sum(p.target_text == "good" for p in first)]
        counts += [sum(p.predicted_text == "good" for p in own) for own in (first, second)]
        assert shown.locator(".labels tr", has_text="good").inner_text().split() == ["good", *map(str, counts)]
        differing = [p.row for p, q in zip(first, second, strict=True) if p.predicted_text != q.predicted_text]
        assert [row for row, _ in shown.locator(".disagreement").evaluate_all(ROWS_SHOWN)] == differing
        wrong = [p.row for own in (first, second) for p in own if not p.is_correct]
        assert [row for row, _ in shown.locator(".error").evaluate_all(ROWS_SHOWN)] == wrong
    assert_the_winners_lead(page, ".row .choices")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate(OUT_OF_VIEW) == []


@pytest.mark.parametrize("is_saved", [True, False], ids=["format 3", "earlier formats"])
def test_the_score_that_decided_is_shown(page, tmp_path, no_figures, is_saved):
    # "no" wins on its sum and loses per token, by less than two digits show.
    raw = results(prompt("1010", scores=lambda p: (-1.0, -2.997), tokens=lambda p: (1, 3)))
    reranked = raw.normalized("token")
    if not is_saved:
        reranked = dataclasses.replace(
            reranked, predictions=[p.changed(final_scores=None) for p in reranked.predictions]
        )
    open_whole(page, t0x.compare(reranked).save(tmp_path))
    assert assert_the_winners_lead(page, ".error")[0] == [0, [["\N{MINUS SIGN}1.000"], ["✗ \N{MINUS SIGN}0.999"]]]
    assert "the log-likelihood per token" in page.inner_text("#prompts")


def test_an_ensembles_scores_are_not_normalized_again(page, tmp_path, no_figures):
    # "no" wins in every prompt and in the ensemble. Divided by the tokens once more, it would seem to lose.
    scored = {"scores": lambda p: (-1.0, -3.3), "tokens": lambda p: (1, 3)}
    members = results(prompt("1010", "a", **scored), prompt("1010", "b", **scored)).normalized("token")
    open_whole(page, t0x.compare(t0x.ensemble(members)).save(tmp_path))
    assert_the_winners_lead(page, ".error")
    assert "That score is the ensemble's log-probability." in page.inner_text("#prompts")


def test_a_score_stays_on_the_line_of_its_mark_on_a_phone(page, tmp_path, no_figures):
    runs = [results(prompt(own, scores=lambda p: (-109.73, -126.22))) for own in ("1100", "1010", "0000")]
    page.set_viewport_size({"width": 390, "height": 800})
    open_whole(page, t0x.compare(runs).save(tmp_path))
    lines = """cells => cells.map(cell => {
        const range = new Range();
        range.selectNodeContents(cell);
        return range.getClientRects().length;
    })"""
    assert set(page.locator(".predicted").evaluate_all(lines)) == {1}


def test_the_count_of_errors_agrees_with_the_accuracy(page, tmp_path, no_figures):
    open_whole(page, t0x.compare(quiz("1x" * 10)).save(tmp_path))
    assert "10 wrong of 20 (10 invalid)" in page.inner_text(".prompt > summary")
    assert page.inner_text(".prompt > summary .scores") == "50.0"


def test_older_results_show_an_input_for_the_wording(page, tmp_path, no_figures):
    open_whole(page, t0x.compare(ROOT / "tests/format_1/results").save(tmp_path))
    assert (
        read_lines(ROOT / "tests/format_1/results/predictions.jsonl")[0]["input"]
        in page.locator(".wording").all_inner_texts()
    )


@pytest.mark.parametrize(("width", "media"), [(390, "screen"), (700, "screen"), (1280, "screen"), (680, "print")])
def test_everything_is_in_view_and_legible(page, crowded_page, width, media):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    open_whole(page, crowded_page)
    assert page.evaluate(OUT_OF_VIEW) == []
    images = page.evaluate("[...document.images].map(i => [i.currentSrc.slice(0, 18), i.width / i.naturalWidth])")
    assert [kind for kind, _ in images] == ["data:image/svg+xml"] * 2
    assert all(0.95 < scale < 1.5 for _, scale in images)  # Their text is as large as in a paper, or larger.


def test_the_page_follows_a_dark_theme_but_not_in_print(page, crowded_page):
    page.goto(f"file://{crowded_page}")
    for scheme, media, is_dark in [("light", "screen", False), ("dark", "screen", True), ("dark", "print", False)]:
        page.emulate_media(color_scheme=scheme, media=media)
        for selector in ("h1", "img"):
            pixels = matplotlib.image.imread(io.BytesIO(page.locator(selector).first.screenshot()))[..., :3]
            assert (np.median(pixels) < 0.2) == is_dark
            assert np.ptp(pixels) > 0.6


def test_figures_and_tables_download_from_the_page_alone(page, crowded_page, tmp_path):
    page.goto(f"file://{shutil.copy(crowded_page, tmp_path)}")
    offered = page.locator("a[download]").evaluate_all("links => links.map(link => link.download)")
    files = {path.name for path in crowded_page.parent.iterdir() if path.suffix in (".csv", ".tex", ".pdf", ".svg")}
    assert set(offered) == files
    for name in ("differences.tex", "disagreements.csv", "dots.pdf"):
        with page.expect_download() as started:
            page.click(f"a[download='{name}']")
        assert started.value.path().read_bytes() == (crowded_page.parent / name).read_bytes()


def test_a_prompt_opens_and_text_stays_text(page, tmp_path, no_figures):
    markup = "<script>document.title = 'ran'</script><b>&amp;"
    given = results(prompt("0" * 300 + "1" * 100, markup, input=lambda p: markup + "x" * 5000))
    saved, requested = t0x.compare(given).save(tmp_path), []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(f"file://{saved}")
    assert page.locator(".error:visible").count() == 0
    page.locator(".prompt summary").click()
    assert page.locator(".error:visible").count() == 25
    assert "Showing 25 of 300 errors." in page.inner_text(".prompt")
    assert markup in page.inner_text(".error")
    assert "characters not shown" in page.inner_text(".error")
    assert page.title() == "t0x: tiny"
    assert requested == [f"file://{saved}"]
