"""t0x as a user gets it: a wheel built from the source archive, run away from the checkout and with no network."""

import json
import os
import shutil
import site
import socket
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import huggingface_hub
import pytest

import t0x
from t0x.prompts.archive import ARCHIVE_NAME, cached_archive
from tests.support import ROOT, SAMPLE, read_lines

HUB_MODEL = "someone/tiny"
COPA = ["--tasks", "super_glue/copa", "--data_dir", SAMPLE, "--limit", "2"]
NOT_SOURCE = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info")


def checked(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """From a copy, since setuptools writes beside the source, and trusts the lists that it finds there."""
    folder = tmp_path_factory.mktemp("built")

    def ignored(parent, names):
        return NOT_SOURCE(parent, names) | ({"build", "dist", "runs"} if Path(parent) == ROOT else set())

    shutil.copytree(ROOT, folder / "source", ignore=ignored)
    checked(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, folder / "source", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def installed(built):
    """The scripts of a new environment that holds the wheel, and borrows its dependencies from this one."""
    venv.create(home := built / "environment", symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", vars={"base": home, "platbase": home})
    # A folder that is named in this way has its own .pth files left unread, so an editable t0x stays out of reach.
    Path(paths["purelib"], "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    install = ["-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--ignore-installed"]
    checked(Path(paths["scripts"], "python"), *install, *built.glob("*.whl"), cwd=built, env=away_from_checkout())
    return Path(paths["scripts"])


def away_from_checkout(**variables):
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables


@pytest.fixture
def offline(tmp_path):
    """An environment with an empty Hub cache, in which the Hub and the package index refuse connections."""
    cached_archive()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # Held, and never listened on.
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        yield away_from_checkout(HF_ENDPOINT=address, PIP_INDEX_URL=address, HF_HUB_CACHE=str(tmp_path / "hub"))


def fill_hub_cache(environment, folder, names):
    """As a download leaves it."""
    repository = Path(environment["HF_HUB_CACHE"], f"models--{HUB_MODEL.replace('/', '--')}")
    (snapshot := repository / "snapshots" / ("0" * 40)).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(snapshot.name)
    for name in names:
        shutil.copy(folder / name, snapshot)


def test_the_wheel_holds_every_file_of_the_packages_and_no_other(built):
    places = {"t0x": "t0x", "seqio_tasks": "seqio_tasks", "gin": "t0x/gin_files"}
    expected = {
        f"{place}/{path.relative_to(ROOT / folder).as_posix()}"
        for folder, place in places.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    with zipfile.ZipFile(*built.glob("*.whl")) as wheel:
        assert {name for name in wheel.namelist() if not name.startswith("t0x-")} == expected


def test_the_source_archive_holds_what_the_readme_runs(built):
    with tarfile.open(*built.glob("*.tar.gz")) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {"scripts/demo.sh", "examples/sample/sciq/train.jsonl", "notebooks/train.ipynb", "tests/support.py"} < names


def test_it_trains_evaluates_and_reports_offline(installed, offline, tiny_folder, tmp_path):
    def command(*arguments):
        return checked(installed / "t0x", *arguments, cwd=tmp_path, env=offline)

    where = checked(installed / "python", "-c", "import t0x; print(t0x.__file__)", cwd=tmp_path, env=offline)
    assert Path(where).is_relative_to(installed.parent)
    fill_hub_cache(offline, tiny_folder, os.listdir(tiny_folder))
    macros = {"MODEL_DIR": "run", "DATA_DIR": str(SAMPLE), "INITIAL_CHECKPOINT_PATH": HUB_MODEL}
    macros |= {"TRAIN_STEPS": 1, "BATCH_SIZE": 2, "EVAL_PERIOD": 0}
    command("train", "--gin_file=experiments/demo.gin", *(f"--gin.{name}={value!r}" for name, value in macros.items()))
    assert len(read_lines(tmp_path / "run/metrics.jsonl")) == 1
    command("eval", "--model", "run", *COPA, "--output_dir", "scores")
    assert json.loads((tmp_path / "scores/results.json").read_text())["settings"]["step"] == 1
    command("report", "scores", "--output_dir", "report")
    assert "super_glue/copa" in (tmp_path / "report/report.html").read_text()


def test_lm_eval_learns_of_the_back_end_and_no_other_program_does(installed, tmp_path):
    pytest.importorskip("lm_eval")
    probe = "import sys; r = sys.modules.get('lm_eval.api.registry'); print(r and 't0x' in r.model_registry)"
    for program, expected in (("lm_eval", "True"), ("other", "None")):
        (script := tmp_path / program).write_text(f"{probe}; assert 't0x' not in sys.modules")
        assert checked(installed / "python", script, env=away_from_checkout()).strip() == expected


@pytest.mark.parametrize(
    ("cached", "absent"), [([], "config.json"), (["config.json", "spiece.model"], "file of weights")]
)
def test_a_model_that_cannot_be_fetched_says_what_to_do(installed, offline, tiny_folder, cached, absent):
    fill_hub_cache(offline, tiny_folder, cached)
    environment = offline | {"HF_HUB_OFFLINE": "1"}  # Or the Hub's client would retry for half a minute.
    command = [installed / "t0x", "eval", "--model", HUB_MODEL, *COPA]
    [line] = subprocess.run(command, env=environment, capture_output=True, text=True).stderr.splitlines()
    assert f"its {absent} is not in the cache" in line
    assert f"`hf download {HUB_MODEL} --local-dir tiny`" in line  # The name can say that it is a T0.


def test_templates_that_cannot_be_fetched_say_where_to_put_them(installed, offline, tmp_path):
    environment = offline | {"T0X_CACHE_DIR": str(tmp_path), "T0X_TEMPLATES": ""}
    command = [installed / "t0x", "prompts", "list"]
    [line] = subprocess.run(command, env=environment, capture_output=True, text=True).stderr.splitlines()
    assert "Connection refused" in line
    assert f"save it as {tmp_path / ARCHIVE_NAME}" in line
    shutil.copy(cached_archive(), tmp_path)
    assert "super_glue/copa" in checked(*command, env=environment)


def test_a_download_that_breaks_off_says_what_to_do(monkeypatch):
    def break_off(*_, **__):
        raise RuntimeError("peer closed the connection")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", break_off)
    with pytest.raises(t0x.T0xError, match=rf"\(peer closed the connection\).*`hf download {HUB_MODEL} "):
        t0x.load_model(HUB_MODEL)
