import shutil
import subprocess

import pytest

from tests.support import ROOT

PLAIN, WITH_TESTS = ".", ".[test]"


@pytest.fixture
def installs_of(tmp_path):
    """Runs a script in a copy whose programs only note their arguments, and returns what pip was asked for."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copy(ROOT / "setup.py", tmp_path)
    (programs := tmp_path / ".venv/bin").mkdir(parents=True)
    (programs / "activate").write_text('PATH="$PWD/.venv/bin:$PATH"')
    for name in ("python", "t0x", "ruff", "mypy", "lint-imports", "pytest"):
        (programs / name).write_text(f'#!/bin/sh\necho {name} "$*" >> calls\n[ ! -e failing ]')
        (programs / name).chmod(0o755)

    def installs_of(script):
        (tmp_path / "calls").write_text("")
        subprocess.run(["sh", tmp_path / "scripts" / script], capture_output=True, check=False)
        calls = (tmp_path / "calls").read_text().splitlines()
        return [call.split()[-1] for call in calls if call.startswith("python -m pip install")]

    return installs_of


def test_the_demo_installs_no_test_tools_and_the_tests_add_them(installs_of):
    scripts = ["demo.sh", "demo.sh", "test.sh", "test.sh", "demo.sh"]
    assert list(map(installs_of, scripts)) == [[PLAIN], [], [WITH_TESTS], [], []]


def test_a_change_of_dependencies_installs_them_again(installs_of, tmp_path):
    assert list(map(installs_of, ["test.sh", "demo.sh"])) == [[WITH_TESTS], []]
    (tmp_path / "setup.py").write_text("# Other dependencies.")
    assert list(map(installs_of, ["demo.sh", "test.sh"])) == [[PLAIN], [WITH_TESTS]]


def test_a_failed_install_is_tried_again(installs_of, tmp_path):
    (tmp_path / "failing").touch()
    assert list(map(installs_of, ["test.sh", "test.sh"])) == [[WITH_TESTS], [WITH_TESTS]]
