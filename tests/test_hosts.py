"""Real processes, joined on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import t0x
from t0x.checkpoints.model_dir import saved_steps
from tests import on_hosts
from tests.interruptions import command, has_reached, losses
from tests.support import ROOT, SAMPLE, read_lines, write_rows

RUN = {
    "BATCH_SIZE": 6,
    "MIXTURE_OR_TASK_NAME": "sciq,rotten_tomatoes_flipped",
    "LOSS_NORMALIZING_FACTOR": "AVERAGE_PER_SEQUENCE",
}


def start(arguments, count=2, devices=1):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return [
        subprocess.Popen(
            [*arguments, f"--coordinator_address={address}", f"--process_count={count}", f"--process_index={index}"],
            env=os.environ | {"JAX_COORDINATOR_BIND_ADDRESS": address, "JAX_NUM_CPU_DEVICES": str(devices)}, cwd=ROOT,
            stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True,
        )
        for index in range(count)
    ]  # fmt: skip


def finish(processes, status=0):
    try:
        outputs = [process.communicate(timeout=240) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert status is None or [process.returncode for process in processes] == [status] * len(processes), outputs
    return outputs


def wait_for(processes, directory, step):
    while not has_reached(directory, step) and all(process.poll() is None for process in processes):
        time.sleep(0.01)


def test_six_steps_on_two_hosts_equal_three_on_two_and_three_on_one(tiny_folder, tmp_path):
    evaluating = {"EVAL_PERIOD": 3, "EVAL_TASKS": "sciq", "EVAL_SAMPLE": 3}
    outputs = finish(start(command(tiny_folder, tmp_path / "whole", TRAIN_STEPS=6, **RUN, **evaluating)))
    assert ["Step 6 is saved" in out for out, _ in outputs] == [True, False]
    finish(start(command(tiny_folder, tmp_path / "parts", TRAIN_STEPS=3, **RUN)))
    subprocess.run(command(tiny_folder, tmp_path / "parts", TRAIN_STEPS=6, **RUN), check=True, capture_output=True)
    np.testing.assert_allclose(losses(tmp_path / "parts"), losses(tmp_path / "whole"), rtol=1e-5)
    whole, parts = (read_lines(tmp_path / name / "metrics.jsonl") for name in ("whole", "parts"))
    assert [(x["examples"], x["tokens"]) for x in whole] == [(x["examples"], x["tokens"]) for x in parts]


def test_two_hosts_that_share_the_weights_score_each_row_once(tiny_folder, tmp_path):
    flags = ["--model", tiny_folder, "--tasks", "super_glue/rte", "--data_dir", SAMPLE, "--output_dir", tmp_path]
    finish(start([sys.executable, "-m", "t0x.eval", *flags, "--gin.MESH={'tensor': 2}"]))
    both, one = (
        t0x.load_results(tmp_path).predictions,
        t0x.evaluate(tiny_folder, "super_glue/rte", data_dir=SAMPLE).predictions,
    )
    assert [(p.template, p.row) for p in both] == [(p.template, p.row) for p in one]
    np.testing.assert_allclose([p.scores for p in both], [p.scores for p in one], atol=1e-4)


def with_invalid_rows(folder):
    rows = [{"premise": f"It is {n}.", "hypothesis": "It is.", "label": 7 if n in (1, 4) else n % 2} for n in range(13)]
    write_rows(folder, "super_glue/rte", "validation", rows)
    return str(folder)


def test_each_host_answers_its_own_rows_and_all_get_one_devices_results(tiny_folder, tmp_path):
    """The evaluation first fails on one host, and then continues."""
    given = json.dumps({"model": str(tiny_folder), "folder": with_invalid_rows(tmp_path / "two")})
    processes = start([sys.executable, "-m", "tests.on_hosts", given], devices=2)
    one = json.loads(json.dumps(on_hosts.outcome(tiny_folder, with_invalid_rows(tmp_path / "one"))))
    assert "unlucky" in one["exact"]["fault"]
    assert [(skipped, len(invalid)) for *_, skipped, invalid in one["exact"]["tasks"]] == [(0, 2), (3, 0)]
    both = [json.loads(out.splitlines()[-1]) for out, _ in finish(processes)]
    for number, host in enumerate(both):
        assert (host["team"], host["exact"]) == ([[number], 2], one["exact"])
        assert host["rendered"] == [0, *range(number, 13, 2)]  # The first is checked before the weights load.
        assert host["bytes_moved"] <= 2 * one["bytes_moved"]
        np.testing.assert_allclose(host["scores"], one["scores"], atol=1e-4)
    assert both[0]["scored_anew"] < both[1]["scored_anew"] < one["scored_anew"]
    assert sorted(path.name for path in (tmp_path / "two/results").iterdir()) == ["predictions.jsonl", "results.json"]


def test_two_hosts_infer_what_one_does(tiny_folder, tmp_path):
    (tmp_path / "prompts.txt").write_text("\n".join(prompts := [f"Is it {n}?" for n in range(5)]))
    flags = ["--model", tiny_folder, "--data", tmp_path / "prompts.txt", "--temperature=1", "--max_tokens=4"]
    processes = start([sys.executable, "-m", "t0x.infer", *flags, "--output_dir", tmp_path / "out"])
    alone = t0x.generate(tiny_folder, prompts, temperature=1, max_tokens=4)
    assert ["Wrote 5 predictions" in out for out, _ in finish(processes)] == [True, False]
    assert [line["prediction"] for line in read_lines(tmp_path / "out/predictions.jsonl")] == alone


def test_sigterm_on_one_host_saves_on_all(tiny_folder, tmp_path):
    processes = start(command(tiny_folder, tmp_path, TRAIN_STEPS=10**6, CHECKPOINT_PERIOD=10**6, **RUN))
    wait_for(processes, tmp_path, 2)
    processes[1].terminate()
    finish(processes, -signal.SIGTERM)
    assert saved_steps(tmp_path) == [len(losses(tmp_path))]


@pytest.mark.parametrize("lost", [0, 1])
def test_a_lost_host_ends_the_job_and_the_phase_is_named(tiny_folder, tmp_path, lost):
    python, _, _, *flags = command(tiny_folder, tmp_path, TRAIN_STEPS=10**6, CHECKPOINT_PERIOD=10**6, **RUN)
    impatient = "import t0x.runtime.hosts as h, t0x.cli.main as m; h._HEARTBEAT_SECONDS = 8; exit(m.main())"
    processes = start([python, "-c", impatient, "train", *flags])
    wait_for(processes, tmp_path, 2)
    processes[lost].kill()
    _, errors = finish(processes, None)[1 - lost]
    assert processes[1 - lost].returncode != 0
    assert f"t0x: error: Host {1 - lost} " in errors
    assert "while training step" in errors
