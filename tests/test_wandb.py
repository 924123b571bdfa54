"""Only ever in W&B's offline mode, with its error reports, telemetry and system monitor off."""

import importlib.util
import json
import struct

import pytest

import t0x
from tests.support import TINY_RUN, read_lines

QUIET = {"x_disable_stats": True, "x_disable_meta": True, "x_disable_machine_info": True, "console": "off"}


def records(path):
    """A .wandb file has a header, and then LevelDB's log: blocks of 32 KiB, with records in one or more pieces."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = path.read_bytes(), 7, b""
    while (at := at + (left if (left := -at % 32768) < 7 else 0)) < len(data):
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pieces, at = pieces + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def test_a_resumed_run_goes_on_in_the_same_wandb_run(tiny_folder, tmp_path, monkeypatch):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "SILENT": "true"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / "home"))
    wandb = pytest.importorskip("wandb")
    bindings = [
        "LOGGERS = [@t0x.WandbLogger()]",
        "t0x.WandbLogger.project = 'trial'",
        "t0x.WandbLogger.mode = 'offline'",
        f"t0x.WandbLogger.options = {{'settings': {QUIET}}}",
    ]
    macros = TINY_RUN | {"initial_checkpoint_path": tiny_folder, "mixture_or_task_name": "sciq", "eval_sample": 2}
    try:
        for steps in (1, 2):
            t0x.finetune(gin_bindings=bindings, model_dir=tmp_path / "run", train_steps=steps, **macros)
    finally:
        wandb.teardown()
    saved = [record for path in sorted(tmp_path.glob("run/wandb/offline-*/*.wandb")) for record in records(path)]
    started = [record.run for record in saved if record.HasField("run")]
    identity = (tmp_path / "run/wandb_run_id.txt").read_text().strip()
    assert [(run.run_id, run.project, run.display_name) for run in started] == [(identity, "trial", "run")] * 2
    assert {item.key: item.value_json for item in started[0].config.update}["batch_size"] == "2"
    rows = [{x.key or x.nested_key[0]: json.loads(x.value_json) for x in record.history.item} for record in saved]
    for key, file in {"train/loss": "metrics.jsonl", "validation/loss": "validation.jsonl"}.items():
        logged = [(row["step"], row[key]) for row in rows if key in row]
        assert logged == [(line["step"], line["loss"]) for line in read_lines(tmp_path / "run" / file)]


def test_the_missing_extra_is_named(monkeypatch):
    make, find = t0x.WandbLogger, importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "wandb" else find(name))
    with pytest.raises(t0x.T0xError, match="needs the extra `wandb`"):
        make()
