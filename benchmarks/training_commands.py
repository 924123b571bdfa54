"""Fifty small steps as a whole process. Each contestant saves a checkpoint at the end."""

import pickle
import sys

from benchmarks import process
from benchmarks.cases import SMALL
from benchmarks.training_cases import SMALL_STEPS

PYTHON = """
import ast, sys, optax, t0x
t0x.keep_freed_memory()
macros = ast.literal_eval(sys.argv[2])
macros |= {"adapter": t0x.LoRA(), "optimizer": optax.adamw} if "adapter" in macros else {}
t0x.finetune(sys.argv[1], **macros)
"""
PEER = """
import pickle, sys, torch
from benchmarks.contestants.pytorch_training import Tuned
peer = Tuned(sys.argv[1], "float32")
peer.train(*pickle.load(open(sys.argv[2], "rb")))
weights = {name: weight for name, weight in peer.model.named_parameters() if weight.requires_grad}
torch.save({"weights": weights, "optimizer": peer.optimizer.state_dict()}, sys.argv[3])
"""


def training(flags, folder):
    yield from _interfaces(flags, folder, {}, [])


def adapter_training(flags, folder):
    bindings = ["--gin.ADAPTER=@t0x.LoRA()", "--gin.OPTIMIZER=@optax.adamw"]
    yield from _interfaces(flags, folder, {"adapter": "LoRA", "optimizer": "adamw"}, bindings)


def _interfaces(flags, folder, parts, bindings):
    """Python finds what the command compiled. The peer is given its tokens ready-made, and sorts them all by length."""
    process.call("training_workloads.link_training_data", flags.data_dir, folder / "data")
    work = process.call("training_workloads.for_training", SMALL, flags.data_dir, SMALL_STEPS | parts)
    (folder / "examples").write_bytes(pickle.dumps(work.arguments))
    macros = SMALL_STEPS | {"initial_checkpoint_path": SMALL, "data_dir": str(folder / "data")}
    macros |= {"skip_missing": True, "eval_period": None}
    python, gin = ["env", f"JAX_COMPILATION_CACHE_DIR={folder / 'compiled'}", sys.executable], macros.pop("gin")
    command = [*python, "-m", "t0x", "train", f"--gin_file={gin}", f"--gin.MODEL_DIR='{folder / 'first'}'", *bindings]
    command += [f"--gin.{name.upper()}={value!r}" for name, value in macros.items()]
    yield "50 steps: t0x train, from an empty compile cache", command, 1
    yield "50 steps: Python", [*python, "-c", PYTHON, gin, macros | parts | {"model_dir": str(folder / "second")}], 1
    yield "50 steps: PyTorch", [sys.executable, "-c", PEER, SMALL, folder / "examples", folder / "saved"], 1
