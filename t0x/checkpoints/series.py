"""The checkpoints of a run, t0x's or T5X's, which may be adding and deleting them meanwhile."""

import contextlib
import hashlib
import re

from etils import epath

from t0x.checkpoints.model_dir import CHECKPOINTS, holds_run, read_description, saved_steps
from t0x.runtime.paths import is_remote


def checkpoints_in(directory: epath.Path) -> dict[int, epath.Path]:
    """Those that are whole, by step and in order."""
    if holds_run(directory):
        return {step: directory / CHECKPOINTS / str(step) for step in saved_steps(directory)}
    children = directory.iterdir() if directory.is_dir() else ()
    found = {int(match[1]): path for path in children if (match := re.fullmatch(r"checkpoint_(\d+)", path.name))}
    return {step: found[step] for step in sorted(found) if _is_whole(found[step])}


def _is_whole(checkpoint: epath.Path) -> bool:
    """T5X renames a checkpoint once it is whole. In an object store, one of these files is written last."""
    return not is_remote(checkpoint) or any((checkpoint / x).exists() for x in ("checkpoint", "commit_success.txt"))


def stamp(checkpoint: epath.Path) -> str | None:
    """Changes when it is written anew or loses a file, and is None once it is gone. No weight is read."""
    with contextlib.suppress(OSError):
        folders = sorted((str(folder.relative_to(checkpoint)), sorted(files)) for folder, _, files in checkpoint.walk())
        times = [(checkpoint / name).stat().mtime for name in folders[0][1]] if folders else None
        return hashlib.sha256(ascii([folders, times]).encode()).hexdigest()[:16] if checkpoint.exists() else None
    return None


def final_step(directory: epath.Path) -> int | None:
    """At which the run will end, if its `config.gin` says. A resumed run may move it."""
    file = directory / "config.gin"
    gin = file.read_bytes().decode(errors="replace") if file.is_file() else ""
    macros = dict(re.findall(r"^(TRAIN_STEPS\w*) = (\d+)$", gin, re.MULTILINE))
    limits = [int(macros["TRAIN_STEPS"])] if "TRAIN_STEPS" in macros else []
    if "TRAIN_STEPS_RELATIVE" in macros and holds_run(directory) and "RELATIVE_TO_RESUMED = True" not in gin:
        limits.append(read_description(directory)["run"]["first_step"] + int(macros["TRAIN_STEPS_RELATIVE"]))
    return min(limits, default=None)
