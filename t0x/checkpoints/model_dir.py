"""A t0x model directory: its description, its vocabulary, and its Orbax checkpoints."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import pydantic
from etils import epath
from flax import traverse_util

from t0x.checkpoints.placement import Placement
from t0x.errors import T0xError, first_line
from t0x.models.causal_config import CausalConfig
from t0x.models.model import Config, Model, check_weights, read_vocabulary, vocabulary_file
from t0x.models.t5_config import T5Config
from t0x.runtime.paths import absolute, is_remote

FORMAT = 1
DESCRIPTION_FILE = "model.json"
CHECKPOINTS = "checkpoints"
_ARCHITECTURES: dict[str, type[Config]] = {"t5": T5Config, "causal": CausalConfig}


def write_description(directory: epath.Path, model: Model, run: dict[str, Any]) -> None:
    """`run` records how the model is being trained."""
    kind = next(name for name, known in _ARCHITECTURES.items() if isinstance(model.config, known))
    description = {
        "format": FORMAT,
        "architecture": {"type": kind, **dataclasses.asdict(model.config)},
        "trained_on": model.trained_on,
        "run": run,
    }
    (directory / DESCRIPTION_FILE).write_text(json.dumps(description, indent=2) + "\n")  # First: it marks a run.
    if model.vocabulary is not None:
        (directory / model.vocabulary.FILE).write_bytes(model.vocabulary.model)


def read_description(directory: epath.Path) -> dict[str, Any]:
    path = directory / DESCRIPTION_FILE
    try:
        description = dict(json.loads(path.read_text()))
    except ValueError as error:
        raise T0xError(f"{path} is damaged: {error}") from error
    if description.get("format") != FORMAT:
        raise T0xError(f"{path} has format {description.get('format')}, and this t0x reads {FORMAT}. Upgrade t0x.")
    return description


def saved_steps(directory: epath.Path) -> list[int]:
    """Steps with a whole checkpoint, in order."""
    checkpoints = directory / CHECKPOINTS
    return sorted(int(path.name) for path in checkpoints.iterdir() if _is_whole(path)) if checkpoints.exists() else []


def _is_whole(checkpoint: epath.Path) -> bool:
    """Orbax renames a checkpoint once it is whole. An object store cannot rename, so there it adds a file."""
    return checkpoint.name.isdigit() and (not is_remote(checkpoint) or (checkpoint / "commit_success.txt").exists())


def read_log(directory: epath.Path, kind: str) -> list[dict[str, Any]]:
    path = directory / f"{kind}.jsonl"
    # What follows the last newline is a line that a crash cut short.
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def best_step(validation: Sequence[dict[str, Any]]) -> int | None:
    """The earliest with the highest score, among the steps that were scored as the latest was."""
    scored = [line for line in validation if "selection_score" in line]
    alike = [line for line in scored if line["selection_basis"] == scored[-1]["selection_basis"]]
    return int(max(alike, key=lambda line: line["selection_score"])["step"]) if alike else None


def find_t0x_checkpoint(path: epath.Path) -> tuple[epath.Path, int] | None:
    """The model directory and step that `path` names: a directory's latest, or `checkpoints/<step>` or `best` in it."""
    if (path / DESCRIPTION_FILE).is_file():
        if not (steps := saved_steps(path)):
            raise T0xError(f"The run in {path} has not saved a checkpoint yet.")
        return path, steps[-1]
    if path.name == "best" and (path.parent / DESCRIPTION_FILE).is_file():
        steps = saved_steps(path.parent)
        if (best := best_step([line for line in read_log(path.parent, "validation") if line["step"] in steps])) is None:
            raise T0xError(f"The run in {path.parent} has no best step: no saved one was scored on validation rows.")
        return path.parent, best
    path = absolute(path)
    is_step = path.name.isdigit() and path.is_dir() and (path.parent.parent / DESCRIPTION_FILE).is_file()
    return (path.parent.parent, int(path.name)) if is_step else None


def _trained_as(run: dict[str, Any]) -> dict[str, Any]:
    endings = {task.rpartition("_")[2] for task in run["data"]["tasks"]}
    if endings in ({"flipped"}, {"channel"}):
        return {"method": endings.pop()}
    return {"input_eos": True} if run["settings"].get("INPUT_EOS") else {}


def load_t0x(directory: epath.Path, step: int, placement: Placement | None, with_optimizer: bool) -> Model:
    description = read_description(directory)
    kind = _ARCHITECTURES[description["architecture"].pop("type")]
    config = pydantic.TypeAdapter(kind).validate_python(description["architecture"])
    checkpoint, file = directory / CHECKPOINTS / str(step), directory / vocabulary_file(config)
    vocabulary = read_vocabulary(config, file) if file.exists() else None
    trained_on, trained_as = tuple(description["trained_on"]), _trained_as(description["run"])
    model = Model(str(checkpoint), config, {}, vocabulary, step, trained_on, trained_as=trained_as)
    if placement is None:
        return model
    from t0x.checkpoints.orbax_tree import restore

    try:
        params = check_weights(model.name, config, restore(checkpoint / "params", placement))
        state = (
            traverse_util.unflatten_dict(restore(checkpoint / "optimizer", placement), "/") if with_optimizer else None
        )
    except (OSError, ValueError, AttributeError) as error:
        raise T0xError(f"Cannot read the checkpoint {checkpoint}: {first_line(error)}") from error
    return dataclasses.replace(model, params=params, optimizer_state=state)
