import resource
import signal
import subprocess

import pytest

from t0x.checkpoints.model_dir import saved_steps
from tests.interruptions import command, finish, has_reached, interrupt, kill_and_resume, losses


@pytest.fixture(scope="module")
def expected(tiny_folder, tmp_path_factory):
    return finish(tiny_folder, tmp_path_factory.mktemp("whole"))


@pytest.mark.parametrize("seed", [0, 1])
def test_a_killed_run_resumes_exactly(tiny_folder, tmp_path, expected, seed):
    assert kill_and_resume(tiny_folder, tmp_path, seed)[0] == expected


def test_a_killed_adamw_run_resumes_exactly(tiny_folder, tmp_path, expected):
    adamw = "--gin.OPTIMIZER=@optax.adamw"
    whole = finish(tiny_folder, tmp_path / "whole", adamw)
    assert kill_and_resume(tiny_folder, tmp_path / "killed", 5, adamw)[0] == whole != expected


def test_sigterm_saves_the_step_in_hand(tiny_folder, tmp_path, expected):
    endless = command(tiny_folder, tmp_path, TRAIN_STEPS=10**6, CHECKPOINT_PERIOD=10**6)
    assert interrupt(endless, lambda: has_reached(tmp_path, 3), how=signal.SIGTERM) == -signal.SIGTERM
    taken = losses(tmp_path)
    assert saved_steps(tmp_path) == [len(taken)]
    assert taken[:3] == expected[:3]


def test_a_save_that_cannot_be_written_leaves_the_last_checkpoint_whole(tiny_folder, tmp_path, expected):
    subprocess.run(command(tiny_folder, tmp_path, TRAIN_STEPS=8), check=True, capture_output=True)
    limit = f"import resource as r, sys, t0x.cli.main as m; r.setrlimit({resource.RLIMIT_FSIZE}, (20_000, 20_000))"
    python, _, _, *flags = command(tiny_folder, tmp_path)
    failed = subprocess.run(
        [python, "-c", f"{limit}; sys.exit(m.main())", "train", *flags], capture_output=True, text=True
    )
    assert (failed.returncode, saved_steps(tmp_path)) == (1, [8])
    assert "t0x: error: A checkpoint could not be saved" in failed.stderr
    assert finish(tiny_folder, tmp_path) == expected
