"""A run's directory: claiming it, saving into it, and knowing whether a run in it may be continued."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any

import orbax.checkpoint as ocp
from etils import epath

from t0x.checkpoints.model_dir import CHECKPOINTS, DESCRIPTION_FILE, best_step, read_description, saved_steps
from t0x.errors import T0xError, first_line
from t0x.runtime import hosts
from t0x.runtime.paths import absolute
from t0x.tokens.tokenizer import Tokenizer
from t0x.tokens.vocabulary import Vocabulary
from t0x.training.settings import TrainSettings
from t0x.training.step import TrainState

CONFIG_FILE = "config.gin"

# Changing any other setting would make a resumed run neither the old run nor the new one.
_FREE_TO_CHANGE = {
    "model_dir", "data_dir", "skip_missing", "train_steps", "train_steps_relative", "microbatch_size",
    "checkpoint_period", "keep_checkpoints", "eval_period", "eval_tasks", "eval_method", "eval_metrics",
    "download_missing", "profile_dir",
    "eval_sample",
    "final_eval_tasks", "final_eval_sample", "mesh", "logical_axis_rules", "attention", "rematerialize", "scan_layers",
    "data", "templates", "own_datasets", "corpus",  # Their contents are compared.
}  # fmt: skip


def describe_run(settings: TrainSettings, data: dict[str, Any], first_step: int) -> dict[str, Any]:
    fixed = settings.model_dump(mode="json", exclude=_FREE_TO_CHANGE)
    return {
        "first_step": first_step,
        "settings": {settings.macro(name): value for name, value in fixed.items()},
        "data": data,
    }


def step_to_resume(directory: epath.Path, settings: TrainSettings, data: dict[str, Any]) -> int | None:
    """The latest saved step of this same run, or None to start anew. Anything else in `directory` is refused."""
    if not (directory / DESCRIPTION_FILE).exists():
        for name in (CHECKPOINTS, CONFIG_FILE, "metrics.jsonl", Vocabulary.FILE, Tokenizer.FILE):
            if (directory / name).exists():
                raise T0xError(f"{directory} holds {name}, but no t0x run. Choose another MODEL_DIR.")
        return None
    if not (steps := saved_steps(directory)):
        return None
    saved = read_description(directory)["run"]
    now = json.loads(json.dumps(describe_run(settings, data, saved["first_step"])))
    # A setting that the run's version of t0x did not have was at its default.
    defaults = {settings.macro(name) for name in type(settings).model_fields if settings.is_default(name)}
    if settings.input_eos is None:  # The run keeps its own.
        del now["settings"]["INPUT_EOS"]
    changes = [
        f"{macro} was {saved['settings'].get(macro)!r} and is now {value!r}"
        for macro, value in now["settings"].items()
        if saved["settings"].get(macro, value if macro in defaults else None) != value
    ]
    for kind in ("rows", "templates"):
        old, new = saved["data"].get(kind, {}), now["data"].get(kind, {})
        changes += [
            f"the {kind} of {name} differ" for name in sorted(old.keys() & new.keys()) if old[name] != new[name]
        ]
    if (before := saved["data"].get("shards", 1)) != now["data"].get("shards", 1):
        changes.append(
            f"your SeqIO task was read in {before} shards, and these hosts read it in {now['data']['shards']}"
        )
    if tasks := sorted(set(saved["data"]["tasks"]) ^ set(now["data"]["tasks"])):
        changes.append(f"the mixture gained or lost {len(tasks)} tasks, such as {tasks[0]}")
    if changes:
        raise T0xError(f"{directory} holds another run: {'; '.join(changes)}. Undo that, or choose another MODEL_DIR.")
    return steps[-1]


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
        policy = _LatestAndBest(keep, validation)
        options = ocp.CheckpointManagerOptions(preservation_policy=policy, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(absolute(directory / CHECKPOINTS), options=options)

    def save(self, step: int, state: TrainState, data_state: Any) -> None:
        items = ocp.args.Composite(
            params=ocp.args.StandardSave(state.params),
            optimizer=ocp.args.StandardSave(state.optimizer),
            data=ocp.args.JsonSave({"packers": data_state}),
        )
        with _saving():
            self._manager.save(step, args=items, force=True)

    def data_state(self, step: int) -> Any:
        return self._manager.restore(step, args=ocp.args.Composite(data=ocp.args.JsonRestore()))["data"]["packers"]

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
