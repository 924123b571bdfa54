import json

import pytest

from t0x.editor.template_file import TemplateFile
from t0x.editor.workspace import Workspace
from t0x.evaluation.settings import EvalSettings
from tests.editor.support import TEXTS
from tests.support import SAMPLE, write_huggingface


@pytest.fixture(scope="session")
def model_folder(tiny_t5, tmp_path_factory):
    """In `tiny`'s vocabulary, MCP's letters are not single tokens."""
    return write_huggingface(tiny_t5, tmp_path_factory.mktemp("model"))


@pytest.fixture
def data(tmp_path):
    rows = [{"Review Text": text, "2nd opinion": f"seen {n} times", "label": n % 2} for n, text in enumerate(TEXTS)]
    (path := tmp_path / "reviews.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


@pytest.fixture
def file(tmp_path):
    return TemplateFile(tmp_path / "mine.yaml", "reviews")


@pytest.fixture
def settings():
    """Those beside the usual ones. A test gives its own with `parametrize`."""
    return {}


@pytest.fixture
def workspace(data, file, model_folder, tmp_path, settings, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The page's commands write their results here.
    given = {"model": model_folder, "data": str(data), "templates": str(file.path), "data_dir": SAMPLE}
    return Workspace(EvalSettings.checked(given | settings), tmp_path / "templates")
