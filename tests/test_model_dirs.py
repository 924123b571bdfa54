"""Nothing in a run's directory is lost."""

import subprocess
import sys
import threading

import pytest
from etils import epath

import t0x
from t0x.runtime import claims
from t0x.runtime.files import whole_or_nothing
from tests.support import TINY_RUN

HOLD = """
import sys
from etils import epath
from t0x.runtime.claims import claimed
with claimed(epath.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def train(tiny_folder):
    macros = TINY_RUN | {"initial_checkpoint_path": tiny_folder, "mixture_or_task_name": "sciq", "eval_period": None}
    return lambda directory, **changes: t0x.finetune(model_dir=directory, **macros | {"train_steps": 1} | changes)


@pytest.mark.parametrize("name", ["validation.jsonl", "metrics.jsonl", "model.json", "tokenizer.json", "config.gin"])
def test_a_users_file_is_not_written_over(train, tmp_path, name):
    (tmp_path / name).write_text('{"text": "mine"}\n')
    with pytest.raises(t0x.T0xError, match=f"holds {name}, but no t0x run"):
        train(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: '{"text": "mine"}\n'}


def test_a_second_job_is_refused_and_a_killed_one_leaves_no_claim(train, tmp_path):
    with subprocess.Popen([sys.executable, "-c", HOLD, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        with pytest.raises(t0x.T0xError, match=rf"in use by another job \(process {job.pid} "):
            train(tmp_path)
        job.kill()
    assert train(tmp_path).step == 1
    assert not (tmp_path / claims.CLAIM_FILE).exists()


def test_where_there_are_no_locks_a_heartbeat_is_the_claim(tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "is_remote", lambda _: True)
    monkeypatch.setattr(claims, "_HEARTBEAT_SECONDS", 0.2)
    directory, threads = epath.Path(tmp_path), threading.active_count()
    (tmp_path / claims.CLAIM_FILE).write_text("a job that was killed\n")
    with (
        claims.claimed(directory),
        pytest.raises(t0x.T0xError, match="in use by another job"),
        claims.claimed(directory),
    ):
        pass
    assert (list(tmp_path.iterdir()), threading.active_count()) == ([], threads)


def test_an_unwritable_directory_is_found_before_the_weights_load(train, tmp_path, monkeypatch):
    monkeypatch.setattr("t0x.checkpoints.hub_files.ModelFiles.tensors", None)
    (tmp_path / "file").touch()
    with pytest.raises(t0x.T0xError, match="Cannot write to"):
        train(tmp_path / "file/run")


def test_a_damaged_position_in_the_data_or_another_convention_is_named(train, tmp_path):
    train(tmp_path, train_steps=2, checkpoint_period=1)
    with pytest.raises(t0x.T0xError, match="INPUT_EOS was False and is now True"):
        train(tmp_path, train_steps=3, input_eos=True)
    (tmp_path / "checkpoints/2/data/metadata").write_text("{")
    with pytest.raises(t0x.T0xError, match=r"checkpoints/2 is damaged.*last good step is 1"):
        train(tmp_path, train_steps=3)


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "file").write_text("old")

    def fail():
        with whole_or_nothing(tmp_path / "file") as partial:
            partial.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
