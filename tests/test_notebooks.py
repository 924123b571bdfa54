import importlib.metadata
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.support import ROOT, SAMPLE, read_lines, write_huggingface

NAMES = ("evaluate", "train")
HAS_WIDGETS = importlib.util.find_spec("ipywidgets") is not None


def read(name):
    return nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)


def tagged(notebook, tag):
    [cell] = [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]
    return cell


@pytest.fixture(scope="module")
def model(tiny_t5, tmp_path_factory):
    return str(write_huggingface(tiny_t5, tmp_path_factory.mktemp("tiny_t5")))


def execute(name, folder, **parameters):
    """The HTML that the notebook shows, and how many figures."""
    notebook = read(name)
    cell = tagged(notebook, "parameters")
    assert all(f"\n{key} = " in f"\n{cell.source}" for key in parameters)
    cell.source += "".join(f"\n{key} = {value!r}" for key, value in parameters.items())
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("TF_", "MPLBACKEND"))}
    environment |= {"PYTHONPATH": str(ROOT), "IPYTHONDIR": str(folder / "ipython")}
    nbclient.NotebookClient(notebook, timeout=240).execute(cwd=str(folder), env=environment)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    errors = "".join(output.text for output in outputs if output.get("name") == "stderr")
    allowed = ("Going on with", *(() if HAS_WIDGETS else ("Running the model:", "Training:")))
    lines = [line.strip() for line in errors.replace("\x1b[A", "").splitlines()]
    assert [line for line in lines if line and not line.startswith(allowed)] == []
    shown = [output.data for output in outputs if "data" in output]
    assert any("application/vnd.jupyter.widget-view+json" in data for data in shown) == HAS_WIDGETS
    return [data["text/html"] for data in shown if "text/html" in data], sum("image/png" in data for data in shown)


def test_the_evaluation_notebook_runs(model, tmp_path):
    tables, figures = execute("evaluate", tmp_path, MODEL=model, DATA_DIR=str(SAMPLE), SAMPLE=2)
    choices, suite, prompts, own, methods = tables
    assert "positive" in choices
    assert "super_glue/rte" in suite
    assert "accuracy" in prompts
    assert "charged twice" in own
    assert all(method in methods for method in ("rank", "flipped", "mcp"))
    assert figures == 2
    assert (tmp_path / "runs/notebook_eval/methods/report.html").exists()


def test_the_training_notebook_runs(model, tmp_path):
    small = {"MIXTURE": "rotten_tomatoes", "HELD_OUT": "super_glue/copa", "STEPS": 2, "BATCH_SIZE": 1, "SAMPLE": 2}
    small |= {"FEW_SHOT_DATASET": "rotten_tomatoes", "SHOTS": 4, "FEW_SHOT_STEPS": 1}
    (run, report, tuning, tuned, choices), figures = execute(
        "train", tmp_path, INITIAL_MODEL=model, DATA_DIR=str(SAMPLE), **small
    )
    assert "Step 2 is saved" in run
    assert all(name in report for name in ("before", "after"))
    assert "positive" in choices
    assert figures == 2
    assert len(read_lines(tmp_path / "runs/notebook_t0/metrics.jsonl")) == 2
    assert "is saved" in tuning
    assert all(name in tuned for name in ("untuned", "few-shot"))
    description = json.loads(
        (tmp_path / "runs/notebook_t0_few_shot/step_2/rotten_tomatoes/4_shots_seed_0/model.json").read_text()
    )
    assert ("IA3" in description["adapter"]["type"], description["run"]["settings"]["TRAIN_SAMPLE"]) == (True, 4)


@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_is_valid_stores_no_output_and_starts_by_installing(name):
    nbformat.validate(notebook := read(name))
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in code)
    assert code[0].source == tagged(read(NAMES[0]), "install").source


@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_has_the_manuals_table_of_sizes(name):
    [table] = [part for part in read(name).cells[0].source.split("\n\n") if part.startswith("| Runtime")]
    assert f"\n\n{table}\n\n" in (ROOT / "docs/python.md").read_text()


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Runs the first cell where t0x is absent, and returns what it asked of a stand-in for pip."""

    monkeypatch.chdir(tmp_path)

    def install(source, *errors, has_gpu=False, replaced=(), runtime=None):
        """`errors` are those of each command in turn: importing JAX, and then pip. `runtime` has the cell's globals."""
        commands, upcoming = [], iter(errors)

        def run(command, **_):
            commands.append((command[4], Path(command[-1]).read_text().split()) if "pip" in command else None)
            error = next(upcoming, "")
            return subprocess.CompletedProcess(command, int(bool(error)), "", error)

        def version(name):
            return "2" if name in replaced and any(commands) else "1"

        cell = tagged(read(NAMES[0]), "install").source.replace('T0X_SOURCE = ""', f"T0X_SOURCE = {str(source)!r}")
        packages = list(map(importlib.metadata.distribution, ("numpy", "ruff")))  # Only the first is imported.
        with monkeypatch.context() as patch:
            patch.setattr(subprocess, "run", run)
            patch.setattr(shutil, "which", lambda _: has_gpu)
            patch.setattr(importlib.metadata, "distributions", lambda: packages)
            patch.setattr(importlib.metadata, "version", version)
            if not runtime:
                patch.setattr(importlib.util, "find_spec", lambda _: None)
            exec(cell, {} if runtime is None else runtime)
        return commands[1:]

    return install


def test_installing_keeps_a_jax_that_works_and_what_is_imported(install):
    assert install(ROOT) == [(f"t0x @ {ROOT.as_uri()}", ["jax==1", "jaxlib==1", "numpy==1"])]


@pytest.mark.parametrize("errors", [["No module named 'jax'"], ["", *["ERROR: ResolutionImpossible"] * 2]])
def test_installing_replaces_a_jax_that_cannot_serve(install, errors):
    assert install("git+file:///t0x", *errors, has_gpu=True)[-1] == ("t0x[cuda] @ git+file:///t0x", ["numpy==1"])


def test_installing_says_what_went_wrong(install, tmp_path):
    for source in ("", tmp_path / "absent"):
        with pytest.raises(SystemExit, match="Set T0X_SOURCE"):
            install(source)
    with pytest.raises(SystemExit, match="No space left"):
        install(ROOT, "", "No space left")


def test_on_colab_an_empty_source_asks_for_an_upload_once(install, tmp_path, monkeypatch):
    wheel, uploads = tmp_path / "t0x-0.4.0-py3-none-any.whl", []

    def upload():
        uploads.append(wheel.write_bytes(b""))
        return {wheel.name: b""}

    monkeypatch.setitem(sys.modules, "google.colab", types.SimpleNamespace(files=types.SimpleNamespace(upload=upload)))
    assert [install("")[0][0] for _ in range(2)] == [f"t0x @ {wheel.as_uri()}"] * 2
    assert len(uploads) == 1


def test_a_restart_is_asked_for_only_if_an_imported_library_was_replaced(install):
    install(ROOT, replaced=["ruff"])
    runtime = {}
    for _ in range(2):  # The second time t0x is found, but the runtime still has the old NumPy.
        with pytest.raises(SystemExit, match=r"has replaced numpy\. Restart once"):
            install(ROOT, replaced=["numpy", "ruff"], runtime=runtime)
