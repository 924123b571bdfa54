"""How a checkpoint was trained, as its run recorded it, so that runs which differ only in seed can be found."""

import hashlib
import json
import re
from typing import Any

from etils import epath

from t0x.checkpoints.model_dir import CHECKPOINTS, best_step, holds_run, read_description, read_log, saved_steps

_SEEDS = ("RANDOM_SEED", "DATA_SEED")


def lineage(path: epath.Path, step: int) -> dict[str, str]:
    """Of the weights that `path` named, which were at `step`. It is empty for those of no run.

    `recipe` is a hash of all that shaped the training but its `seed`, and `checkpoint` says how they were picked.
    """
    for directory in (path, path.parent, *[path.parent.parent] * (path.parent.name == CHECKPOINTS)):
        is_part = directory == path or re.fullmatch(r"best|(checkpoint_)?\d+", path.name)
        if is_part and (found := recipe_of(directory)):
            return found | {"checkpoint": _best(directory) if path.name == "best" else f"step {step}"}
    return {}


def recipe_of(directory: epath.Path) -> dict[str, str]:
    """The `recipe` and `seed` of the run in it, t0x's or T5X's."""
    if holds_run(directory):
        description = read_description(directory)
        seeds = [description["run"]["settings"].pop(name, None) for name in _SEEDS]
        # These say where and when it was trained.
        description["run"]["data"].pop("shards", None)
        description.get("conventions", {}).pop("chat_date", None)
        return {"recipe": _hash(description), "seed": "/".join(str(seed) for seed in seeds if seed is not None)}
    if not (directory / "config.gin").is_file():
        return {}
    # T5X writes out its whole configuration, each binding on a line of its own.
    gin = (directory / "config.gin").read_bytes().decode(errors="replace").replace("\\\n", "")
    seed = r"^(?:RANDOM_SEED|train_script\.train\.random_seed|train/utils\.DatasetConfig\.seed) = +(\d+)$"
    if not (seeds := re.findall(seed, gin, re.MULTILINE)):  # Then it took one from the clock.
        return {}
    return {"recipe": _hash(re.sub(f"{seed}|^MODEL_DIR = .*$", "", gin, flags=re.MULTILINE)), "seed": "/".join(seeds)}


def _best(directory: epath.Path) -> str:
    """Each seed has its own best step, so it is the rule that must be alike."""
    scored = [line for line in read_log(directory, "validation") if "selection_score" in line]
    last = max(saved_steps(directory), default=0)
    return f"best up to step {last}, by {scored[-1]['selection_basis']}" if best_step(scored) else f"step {last}"


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
