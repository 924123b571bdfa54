import json
import re
import runpy
import shlex

import pytest

import t0x
from t0x.cli.main import parse
from t0x.config.resolving import resolve
from t0x.evaluation.settings import EvalSettings
from t0x.inference.settings import InferSettings
from t0x.training.settings import TrainSettings
from tests.support import ROOT, SAMPLE, write_huggingface

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [(page.name, code) for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)]


@pytest.mark.parametrize("code", [code for _, code in EXAMPLES], ids=[name for name, _ in EXAMPLES])
def test_python_examples_run(code, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("T0X_DATA_DIR", "")
    exec(code, {})
    assert capsys.readouterr().out


def commands_of(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.S)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("t0x ")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_so_does_their_gin(page):
    for words in commands_of(page):
        flags = parse(words)
        if "gin_file" in flags and words != ["check"]:  # Alone, that command brings its own gin.
            evaluates = flags.model if "topology" in flags else "model" in flags
            kind, given = (EvalSettings, {"model": ""}) if evaluates else (TrainSettings, {"model_dir": ""})
            resolve(InferSettings if "mode" in flags else kind, flags.gin_file, flags.gin_bindings, overrides=given)


def test_the_manuals_commands_run_in_order(run, tiny_t5, tmp_path, monkeypatch):
    """On a tiny model and the sample rows. Those that need a pod, a browser or your own files are only parsed."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "DATA").symlink_to(SAMPLE)
    model = write_huggingface(tiny_t5, tmp_path / "tiny")
    macros = f"INITIAL_CHECKPOINT_PATH='{model}' TRAIN_STEPS=1 EVAL_PERIOD=None BATCH_SIZE=1"
    small = [f"--gin.{macro}" for macro in (*macros.split(), "TASK_FEATURE_LENGTHS={'inputs':128,'targets':32}")]
    names = ("training", "evaluating", "data", "own-data", "reports", "adapters", "extending", "generation")
    pages = ["README.md", *(f"docs/{name}.md" for name in names)]
    for words in (words for page in pages for words in commands_of(page)):
        if not re.search(r"RTE\.csv|TREC_DATA|my_tasks|--topology", " ".join(words)):
            words = [model if word.startswith("google/") else word for word in words]
            status, _, errors = run(*words, *small * (words[0] == "train"))
            assert status == 0, (words, errors)
    assert json.loads((tmp_path / "exported/config.json").read_text())["d_model"] == tiny_t5.config.emb_dim
    assert (tmp_path / "paper/results/report.html").exists()


def test_the_tutorial_shows_its_files_as_they_are():
    page = (ROOT / "docs/tutorial.md").read_text()
    for language, name in {"csv": "train.csv", "yaml": "prompts.yaml", "gin": "train.gin"}.items():
        (shown,) = re.findall(rf"```{language}\n(.*?)```", page, re.S)
        assert (ROOT / "examples/tickets" / name).read_text().startswith(shown)


def test_the_tutorial_runs_from_its_csv_files_to_an_export(run, tiny_t5, tmp_path, monkeypatch):
    """On a tiny model. The commands that need no model print what the page shows."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    model, page = write_huggingface(tiny_t5, tmp_path / "tiny"), (ROOT / "docs/tutorial.md").read_text()
    smaller = {
        "train": [f"--gin.INITIAL_CHECKPOINT_PATH='{model}'", "--gin.TRAIN_STEPS=2"],
        "infer": ["--max_tokens=2"],
    }
    for words in commands_of("docs/tutorial.md"):
        words = [model if word.startswith("google/") else word for word in words]
        status, output, errors = run(*words, *smaller.get(words[0], ()))
        assert status == 0, (words, errors)
        assert words[0] != "prompts" or f"```text\n{output}```" in page
    before, after = (t0x.load_results(f"runs/{name}") for name in ("before", "after"))
    assert [(len(r.predictions), r.settings["step"]) for r in (before, after)] == [(120, 0), (120, 2)]
    assert "on up to 100 rows of tickets" in (tmp_path / "runs/tickets/validation.jsonl").read_text()  # It has 20.
    assert before.predictions[0].scores != after.predictions[0].scores
    assert json.loads((tmp_path / "runs/exported/t0x.json").read_text())["trained_on"] == ["tickets"]


def test_the_readmes_table_is_what_its_command_prints(run, monkeypatch):
    monkeypatch.chdir(ROOT)
    _, output, _ = run(*commands_of("README.md")[0], "--dtype=float32")
    assert f"```text\n{output}```" in (ROOT / "README.md").read_text()


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text().partition("## Documentation")[2]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in table] == []


def test_the_api_reference_is_that_of_the_docstrings():
    script = runpy.run_path(str(ROOT / "scripts/api_reference.py"))
    assert script["PAGE"].read_text() == script["page"](), "Run python scripts/api_reference.py"
    assert "\nNone\n" not in script["page"](), "A public name has no docstring"


def test_every_macro_is_documented():
    macros = {kind.macro(name) for kind in (EvalSettings, InferSettings, TrainSettings) for name in kind.model_fields}
    assert macros - set(re.findall(r"`(\w+)`", (ROOT / "docs/settings.md").read_text())) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text(errors="replace")  # It may be a figure.
        headings = {
            re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", text, re.M)
        }
        assert not anchor or anchor in headings
