"""Whole jobs as a new user starts them: with empty caches, rows from the Hub, and a bucket. Both are stand-ins."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import t0x
from t0x.checkpoints.t5x import write_t5x
from t0x.prompts.archive import cached_archive
from t0x.runtime.compilation_cache import enable_compilation_cache
from t0x.tokens.vocabulary import t5_vocabulary_file
from tests import made_up_hub
from tests.stand_ins import Hub, Storage
from tests.support import SAMPLE, TINY, TINY_RUN, read_lines
from tests.test_hosts import finish

T0X = [sys.executable, "-m", "t0x"]
XL = "gs://t5-data/pretrained_models/t5x/t5_1_1_lm100k_xl/checkpoint_1100000"


@pytest.fixture
def hub():
    with Hub() as hub:
        made_up_hub.publish(hub)
        yield hub
        assert hub.refused == []


@pytest.fixture
def storage():
    with Storage(writable=["ours"], public=["t5-data"]) as storage:
        yield storage
        assert storage.refused == []


def environment(home, *stand_ins):
    """Compiled programs are not downloads, so they are shared with the other tests."""
    import jax

    enable_compilation_cache()
    variables = os.environ | {"T0X_TEMPLATES": str(cached_archive())}
    variables |= {"JAX_COMPILATION_CACHE_DIR": jax.config.jax_compilation_cache_dir or ""}
    variables.pop("GOOGLE_APPLICATION_CREDENTIALS", None)
    for stand_in in stand_ins:
        variables |= stand_in.environment(home)
    return variables


def macros(**values):
    return [f"--gin.{name}={value!r}" for name, value in values.items()]


def shrunk_t0_3b(folder):
    names = ("emb_dim", "num_heads", "head_dim", "mlp_dim", "num_encoder_layers", "num_decoder_layers")
    sizes = macros(**{f"t0x.T5Config.{name}": getattr(TINY, name) for name in names}, TRAIN_STEPS_RELATIVE=1)
    return [*T0X, "train", "--gin_file=experiments/t0_3b.gin", *sizes, *macros(MODEL_DIR=str(folder))]


def publish_t5(hub, storage, model, folder):
    folder.mkdir()
    write_t5x(model, folder)
    for file in folder.glob("*.*"):  # T5X's own checkpoints come with no vocabulary and no notes.
        if file.is_file():
            file.unlink()
    storage.put_folder(XL, folder)
    hub.push("google-t5/t5-small", {"spiece.model": Path(t5_vocabulary_file()).read_bytes()})


def test_t0_goes_from_empty_caches_to_its_table_and_again_with_no_hub(hub, storage, tiny_t5, tmp_path):
    """With one row a step, to be quick. T0X_TEST_BATCH_SIZE=1024 gives the file's own batch."""
    publish_t5(hub, storage, tiny_t5, tmp_path / "t5")

    def train(name):
        command = shrunk_t0_3b(tmp_path / name) + macros(BATCH_SIZE=int(os.environ.get("T0X_TEST_BATCH_SIZE", 1)))
        done = subprocess.run(command, env=environment(tmp_path, hub, storage), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout[done.stdout.index("anli") :].replace(name, "")

    table = train("online")
    assert len(json.loads((tmp_path / "online/model.json").read_text())["run"]["data"]["tasks"]) == 313
    results = t0x.load_results(tmp_path / "online/results")
    assert (len(results.datasets), results.missing) == (10, ["story_cloze/2016 validation"])
    hub.__exit__()
    assert train("offline") == table


def on_two_hosts(arguments, homes, *stand_ins):
    """Each host has caches of its own."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    joining = [f"--coordinator_address={address}", "--process_count=2"]
    processes = [
        subprocess.Popen(
            [*T0X, *arguments, *joining, f"--process_index={index}"],
            env=environment(homes / f"host{index}", *stand_ins) | {"JAX_COORDINATOR_BIND_ADDRESS": address},
            stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True,
        )
        for index in range(2)
    ]  # fmt: skip
    errors = [errors for _, errors in finish(processes, None)]
    assert [process.returncode for process in processes] == [0, 0], "\n".join(errors)
    return errors[0]


def test_two_hosts_train_resume_and_evaluate_in_a_bucket_and_one_downloads(hub, storage, tiny_folder, tmp_path):
    storage.put_folder("gs://t5-data/tiny", tiny_folder)
    hub.push_tables("allenai/sciq", {"default": {"train": read_lines(SAMPLE / "sciq/train.jsonl")}})
    settings = TINY_RUN | {"mixture_or_task_name": "sciq", "checkpoint_period": 1, "keep_checkpoints": 1}
    given = {name.upper(): value for name, value in settings.items() if name != "data_dir"}
    given |= {"INITIAL_CHECKPOINT_PATH": "gs://t5-data/tiny", "MODEL_DIR": "gs://ours/run"}
    on_two_hosts(["train", *macros(**given, TRAIN_STEPS=1)], tmp_path, hub, storage)
    assert sum(line.startswith("GET") and line.endswith(".parquet") for line in hub.requests) == 1
    assert not (tmp_path / "host1/hf").exists()
    final = {"FINAL_EVAL_TASKS": "super_glue_rte_GPT_3_style", "TRAIN_STEPS": 3}
    errors = on_two_hosts(["train", *macros(**given, **final)], tmp_path, hub, storage)
    assert "Continuing from step 1" in errors

    saved = {name.removeprefix("run/"): content for (_, name), (content, _) in storage.objects.items()}
    assert {name.split("/")[1] for name in saved if name.startswith("checkpoints/")} - {""} == {"3"}
    assert [name for name in saved if name.endswith((".partial", ".t0x-job"))] == []
    assert any(name.startswith("events.out") and b"train/loss" in saved[name] for name in saved)
    t0x.finetune(initial_checkpoint_path=tiny_folder, model_dir=tmp_path / "local", train_steps=3, **settings)
    losses = [json.loads(line)["loss"] for line in saved["metrics.jsonl"].splitlines()]
    np.testing.assert_allclose(losses, [x["loss"] for x in read_lines(tmp_path / "local/metrics.jsonl")], rtol=1e-5)
    rows = {"data": made_up_hub.ROWS["super_glue/rte"], "templates": "super_glue/rte"}
    expected = [x.scores for x in t0x.evaluate(tmp_path / "local", **rows).predictions if x.template == "GPT-3 style"]
    scores = [json.loads(line)["scores"] for line in saved["results/predictions.jsonl"].splitlines()]
    np.testing.assert_allclose(scores, expected, atol=1e-3)


_READING = """
import json, sys
from t0x import T0xError
from t0x.runtime.quiet import quietly
from t0x.sources.shards import read_files

def numbers(location):
    try:
        rows = read_files([location])
        return [rows.read(index)["number"] for index in range(rows.count)]
    except (T0xError, OSError) as error:
        return str(error)

with quietly():
    for location in sys.stdin:
        print(json.dumps(numbers(location.strip())), flush=True)
"""


@pytest.mark.parametrize("is_colab", [False, True], ids=["no credentials", "credentials that give no token"])
def test_a_public_bucket_is_read_by_glob_and_never_from_a_stale_listing(storage, tmp_path, is_colab):
    variables = environment(tmp_path, storage)
    if is_colab:  # The stand-in says that it is a Google machine's metadata server, but has no account.
        variables["NO_GCE_CHECK"] = "false"
        storage.interfere = lambda request: request.route == "/" and request.send(200, Metadata_Flavor="Google")
    for name, number in (("a/part-10", 10), ("a/part-2", 2), ("b/deep/part-3", 3), ("a/_notes", 0)):
        storage.put("t5-data", f"rows/{name}.jsonl", json.dumps({"number": number}).encode())
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", _READING], env=variables, **pipes) as reader:

        def read(location):
            print(location, file=reader.stdin, flush=True)
            return json.loads(reader.stdout.readline())

        assert read("gs://t5-data/rows/a/*.jsonl") == read("gs://t5-data/rows/a") == [2, 10]
        assert read("gs://t5-data/rows/*/part-?.jsonl") == [2]
        assert read("gs://t5-data/rows/**/part-*.jsonl") == [2, 10, 3]
        assert read("gs://t5-data/rows/c*") == "No data file matches gs://t5-data/rows/c*."
        storage.put("t5-data", "rows/a/part-11.jsonl", b'{"number": 11}')
        assert read("gs://t5-data/rows/a") == [2, 10, 11]
        assert "gcloud auth application-default login" in read("gs://private/rows.jsonl")
    assert any("/service-accounts/" in line for line in storage.requests) == is_colab
