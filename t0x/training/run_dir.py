"""A run's directory: saving into it, and knowing whether a run in it may be continued."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from t0x.checkpoints.model_dir import (
    CHECKPOINTS,
    DESCRIPTION_FILE,
    NO_STATE,
    best_step,
    damaged_checkpoint,
    holds_run,
    read_description,
    read_log,
    saved_steps,
)
from t0x.checkpoints.optimizer_state import stored_state
from t0x.checkpoints.placement import Placement
from t0x.describing import described
from t0x.errors import T0xError, first_line
from t0x.models.module import Params
from t0x.runtime import hosts
from t0x.runtime.mesh import Layout
from t0x.runtime.paths import absolute
from t0x.tokens.conventions import Conventions
from t0x.tokens.tokenizer import Tokenizer
from t0x.tokens.vocabulary import Vocabulary
from t0x.training.optimizer import Adafactor
from t0x.training.settings import TrainSettings

CONFIG_FILE = "config.gin"

# Changing any other setting would make a resumed run neither the old run nor the new one.
_FREE_TO_CHANGE = {
    "model_dir", "data_dir", "download_missing", "skip_missing", "train_steps", "train_steps_relative",
    "microbatch_size", "checkpoint_period", "keep_checkpoints", "eval_period", "eval_tasks", "eval_method",
    "eval_metrics", "eval_sample", "final_eval_tasks", "final_eval_sample", "mesh", "logical_axis_rules", "attention",
    "rematerialize", "scan_layers", "profile_dir", "loggers",
    "eval_split", "eval_settings", "final_eval_settings", "validation_loss", "validation_rows", "validation_seed",
    "best_metric", "best_mode", "seqio_cache_dirs", "seqio_seed", "tfds_data_dir", "validation_settings",
    "relative_to_resumed", "checkpoint_steps", "eval_before_training",
    "data", "templates", "own_datasets", "corpus", "base_model", "mixing_rate",  # Their contents are compared.
    "held_out_family",  # The tasks that remain are compared.
    "input_eos", "chat_template",  # They are compared with the run's conventions.
}  # fmt: skip
# What a run writes besides its description.
_RUN_FILES = (CHECKPOINTS, CONFIG_FILE, "metrics.jsonl", "validation.jsonl", "eval", Vocabulary.FILE, Tokenizer.FILE)


def describe_run(settings: TrainSettings, data: dict[str, Any], first_step: int) -> dict[str, Any]:
    fixed = settings.model_dump(mode="json", exclude=_FREE_TO_CHANGE)
    return {
        "first_step": first_step,
        "settings": {settings.macro(name): value for name, value in fixed.items()},
        "data": data,
    }


def step_to_resume(directory: epath.Path, settings: TrainSettings, data: dict[str, Any]) -> int | None:
    """The latest saved step of this same run, or None to start anew. Anything else in `directory` is refused."""
    if not holds_run(directory):
        for name in (name for name in (DESCRIPTION_FILE, *_RUN_FILES) if (directory / name).exists()):
            raise T0xError(f"{directory} holds {name}, but no t0x run. Choose another MODEL_DIR.")
        return None
    for kind in ("metrics", "validation"):  # They are rewritten, so they must be a run's logs.
        read_log(directory, kind)
    if not (steps := saved_steps(directory)):
        return None
    saved = read_description(directory)["run"]
    now = json.loads(json.dumps(describe_run(settings, data, saved["first_step"])))
    if changes := [
        *_changed_settings(saved["settings"], now["settings"], settings),
        *_changed_data(saved["data"], now["data"]),
    ]:
        raise _another_run(directory, changes)
    return steps[-1]


def require_same_conventions(directory: epath.Path, settings: TrainSettings, conventions: Conventions) -> None:
    trained = {"input_eos": conventions.input_eos, "chat_template": conventions.is_chat}
    for name, value in trained.items():
        if getattr(settings, name) not in (None, value):
            raise _another_run(directory, [f"{settings.macro(name)} was {value} and is now {not value}"])


def _another_run(directory: epath.Path, changes: Sequence[str]) -> T0xError:
    return T0xError(f"{directory} holds another run: {'; '.join(changes)}. Undo that, or choose another MODEL_DIR.")


def _changed_settings(saved: dict[str, Any], now: dict[str, Any], settings: TrainSettings) -> Iterator[str]:
    # A setting that the run's version of t0x did not have was at its default.
    defaults = {
        settings.macro(name): now.get(settings.macro(name)) for name in vars(settings) if settings.is_default(name)
    }
    saved = defaults | saved
    if isinstance(saved["OPTIMIZER"], dict) and saved["OPTIMIZER"].get("type", "Adafactor") == "Adafactor":
        saved["OPTIMIZER"] = described(Adafactor()) | saved["OPTIMIZER"]  # Format 1 has no other, and does not name it.
    for macro, value in now.items():
        if saved.get(macro) != value:
            yield f"{macro} was {saved.get(macro)!r} and is now {value!r}"


def _changed_data(saved: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    for kind in ("rows", "contents", "templates", "rates"):
        old, new = saved.get(kind, {}), now.get(kind, {})
        yield from (
            f"the {kind} of {name} differ" for name in sorted(old.keys() & new.keys()) if old[name] != new[name]
        )
    if ("rates" in saved) != ("rates" in now):
        yield "MIXING_RATE was added or removed"
    if (before := saved.get("shards", 1)) != now.get("shards", 1):
        yield f"your SeqIO task was read in {before} shards, and these hosts read it in {now['shards']}"
    if tasks := sorted(set(saved["tasks"]) ^ set(now["tasks"])):
        yield f"the mixture gained or lost {len(tasks)} tasks, such as {tasks[0]}"


@dataclasses.dataclass
class _LatestAndBest(ocp.checkpoint_managers.PreservationPolicy):
    keep: int | None
    validation: Sequence[dict[str, Any]]

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        steps = sorted(checkpoint.step for checkpoint in checkpoints)
        kept = {*steps[-(self.keep or 0) :], best_step(self.validation)}
        return [checkpoint.step in kept for checkpoint in checkpoints]


class Checkpoints:
    """Orbax writes each checkpoint in the background, and names it only once it is whole."""

    def __init__(self, directory: epath.Path, keep: int | None, validation: Sequence[dict[str, Any]]) -> None:
        """`validation` is the run's log, which grows."""
        self._directory, policy = directory, _LatestAndBest(keep, validation)
        options = ocp.CheckpointManagerOptions(preservation_policy=policy, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(absolute(directory / CHECKPOINTS), options=options)

    def save(self, step: int, params: Params, optimizer_state: Any, data_state: Any) -> None:
        items = ocp.args.Composite(
            params=ocp.args.StandardSave(params),
            optimizer=ocp.args.StandardSave(stored_state(optimizer_state) or {NO_STATE: np.zeros(1)}),
            data=ocp.args.JsonSave({"packers": data_state}),
        )
        with _saving():
            self._manager.save(step, args=items, force=True)

    def data_state(self, step: int, layout: Layout) -> Any:
        try:
            return self._manager.restore(step, args=ocp.args.Composite(data=ocp.args.JsonRestore()))["data"]["packers"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise damaged_checkpoint(self._directory, step, error, Placement(layout)) from error

    def wait(self) -> None:
        with hosts.phase("finishing the last save"), _saving():
            self._manager.wait_until_finished()

    def close(self) -> None:
        with hosts.phase("finishing the last save"), _saving():
            self._manager.close()


@contextlib.contextmanager
def _saving() -> Iterator[None]:
    """A failure in the background comes out at the next save, or at the end."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise T0xError(f"A checkpoint could not be saved, and earlier ones stand: {first_line(error)}") from error
