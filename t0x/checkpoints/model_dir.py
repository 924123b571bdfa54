"""A t0x model directory: its description, its vocabulary, and its Orbax checkpoints."""

import dataclasses
import json
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import jax
import pydantic
from etils import epath

from t0x.checkpoints.classes import class_name, imported_class
from t0x.checkpoints.conventions import cause_of, from_record, to_record, with_vocabulary
from t0x.checkpoints.placement import Placement
from t0x.errors import T0xError
from t0x.models.adapters import Adapter
from t0x.models.families import Family, find_family
from t0x.models.model import Base, Model
from t0x.models.network import Network
from t0x.models.weights import nested
from t0x.runtime.files import read_json_lines, write_whole
from t0x.runtime.paths import absolute, is_remote
from t0x.tokens.tokenizer import Tokenizer
from t0x.tokens.vocabulary import Vocabulary

FORMAT = 2
DESCRIPTION_FILE = "model.json"
CHECKPOINTS = "checkpoints"
NO_STATE = "no_state"  # Saved for an optimizer that has none, since Orbax refuses an empty tree.


def write_description(directory: epath.Path, model: Model, run: dict[str, Any]) -> None:
    """`run` records how the model is being trained."""
    adapter, is_built_in = model.adapter, model.family.__module__.startswith("t0x.")
    description = {
        "format": FORMAT,
        "architecture": {"type": model.family.model_types[0], **dataclasses.asdict(model.config)},
        "family": None if is_built_in else class_name(model.family),
        "adapter": adapter and {"type": class_name(type(adapter)), **dataclasses.asdict(adapter)},
        "base": model.base and model.base._asdict(),
        "vocabulary": model.vocabulary and model.vocabulary.FILE,
        "conventions": to_record(model.conventions),
        "trained_on": model.trained_on,
        "run": run,
    }
    write_whole(directory / DESCRIPTION_FILE, json.dumps(description, indent=2) + "\n")  # First: it marks a run.
    if model.vocabulary is not None:
        write_whole(directory / model.vocabulary.FILE, model.vocabulary.model)


def holds_run(directory: epath.Path) -> bool:
    """Whether its model.json is t0x's, even if damaged. Other programs, and users, have files of that name too."""
    if not (directory / DESCRIPTION_FILE).is_file():
        return False
    try:
        description = json.loads((directory / DESCRIPTION_FILE).read_bytes())
    except ValueError:
        description = None
    is_ours = isinstance(description, dict) and {"format", "architecture", "trained_on", "run"} <= description.keys()
    return is_ours or any((directory / CHECKPOINTS / str(step) / "data").is_dir() for step in saved_steps(directory))


def read_description(directory: epath.Path) -> dict[str, Any]:
    path = directory / DESCRIPTION_FILE
    try:
        description = dict(json.loads(path.read_bytes()))
        if (found := description["format"]) not in (1, FORMAT):
            raise T0xError(f"{path} has format {found}, and this t0x reads up to {FORMAT}. Upgrade t0x.")
        _Description.model_validate(description)
    except (ValueError, TypeError, KeyError) as error:
        raise _damaged_description(directory, error) from error
    return description


class _Run(pydantic.BaseModel):
    first_step: int
    settings: dict[str, Any]
    data: dict[str, Any]


class _Description(pydantic.BaseModel):
    architecture: dict[str, Any]
    trained_on: list[str]
    run: _Run


def _damaged_description(directory: epath.Path, error: Exception) -> T0xError:
    steps = saved_steps(directory)
    state = f"The checkpoints, up to step {steps[-1]}, cannot be read without it." if steps else "No step was saved."
    return T0xError(f"{directory / DESCRIPTION_FILE} is damaged ({cause_of(error)}). {state}")


def damaged_checkpoint(directory: epath.Path, step: int, error: Exception, placement: Placement) -> T0xError:
    """Names the last good step, which it finds by reading the earlier ones."""

    def is_good(earlier: int) -> bool:
        try:
            _restore(directory / CHECKPOINTS / str(earlier), placement, with_optimizer=True)
            json.loads((directory / CHECKPOINTS / str(earlier) / "data" / "metadata").read_bytes())
        except Exception:  # As in `load_t0x`.
            return False
        return True

    good = next((earlier for earlier in reversed(saved_steps(directory)) if earlier < step and is_good(earlier)), None)
    advice = f"The last good step is {good}: load that, or move the later ones away to resume from it."
    return T0xError(
        f"The checkpoint {directory / CHECKPOINTS / str(step)} is damaged ({textwrap.shorten(cause_of(error), 200)}). "
        + ("No earlier step is good." if good is None else advice)
    )


def saved_steps(directory: epath.Path) -> list[int]:
    """Steps with a whole checkpoint, in order."""
    checkpoints = directory / CHECKPOINTS
    return sorted(int(path.name) for path in checkpoints.iterdir() if _is_whole(path)) if checkpoints.is_dir() else []


def _is_whole(checkpoint: epath.Path) -> bool:
    """Orbax renames a checkpoint once it is whole. An object store cannot rename, so there it adds a file."""
    return checkpoint.name.isdigit() and (not is_remote(checkpoint) or (checkpoint / "commit_success.txt").exists())


def read_log(directory: epath.Path, kind: str) -> list[dict[str, Any]]:
    path, lines = directory / f"{kind}.jsonl", list[dict[str, Any]]()
    try:
        for line in read_json_lines(path) if path.exists() else ():
            if not (isinstance(line, dict) and isinstance(line.get("step"), int)):
                raise T0xError(f"Line {len(lines) + 1} of {path} is damaged: it has no step.")
            if isinstance(basis := line.get("selection_basis"), str):  # In 0.3.0's wording, a step would not compete.
                line["selection_basis"] = re.sub(r" on (\d+ rows of )", r" on up to \1", basis, count=1)
            lines.append(line)
    except T0xError as error:
        good = f"The last good step in it is {lines[-1]['step']}. " if lines else ""
        raise T0xError(f"{error} {good}Delete the line to go on.") from error
    return lines


def best_step(validation: Sequence[dict[str, Any]]) -> int | None:
    """The earliest with the highest score, among the steps that were scored as the latest was."""
    scored = [line for line in validation if "selection_score" in line]
    alike = [line for line in scored if line["selection_basis"] == scored[-1]["selection_basis"]]
    return int(max(alike, key=lambda line: line["selection_score"])["step"]) if alike else None


def find_t0x_checkpoint(path: epath.Path) -> tuple[epath.Path, int] | None:
    """The model directory and step that `path` names: a directory's latest, or `checkpoints/<step>` or `best` in it."""
    if holds_run(path):
        if not (steps := saved_steps(path)):
            raise T0xError(f"The run in {path} has not saved a checkpoint yet.")
        return path, steps[-1]
    if path.name == "best" and holds_run(path.parent):
        steps = saved_steps(path.parent)
        if (best := best_step([line for line in read_log(path.parent, "validation") if line["step"] in steps])) is None:
            raise T0xError(f"The run in {path.parent} has no best step: no saved one was scored on validation rows.")
        return path.parent, best
    path = absolute(path)
    is_step = path.name.isdigit() and path.is_dir() and holds_run(path.parent.parent)
    return (path.parent.parent, int(path.name)) if is_step else None


def load_t0x(
    directory: epath.Path, step: int, family: Family | None, placement: Placement | None, with_optimizer: bool
) -> Model:
    """Of an adapter, `params` has its own weights alone."""
    model = _described(directory, step, family)
    if placement is None:
        return model
    placement = placement.of(model)
    try:
        weights, state = _restore(directory / CHECKPOINTS / str(step), placement, with_optimizer)
    except (MemoryError, jax.errors.JaxRuntimeError):
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds for a file that is missing or cut short.
        raise damaged_checkpoint(directory, step, error, placement) from error
    return dataclasses.replace(model, params=nested(weights), optimizer_state=state)


def _restore(checkpoint: epath.Path, placement: Placement, with_optimizer: bool) -> tuple[dict[str, Any], Any]:
    from t0x.checkpoints.orbax_tree import restore

    weights = restore(checkpoint / "params", placement)
    if not with_optimizer:
        return weights, None
    state = restore(checkpoint / "optimizer", placement, keeps_dtypes=True)
    return weights, nested({path: array for path, array in state.items() if path != NO_STATE})


def _described(directory: epath.Path, step: int, family: Family | None) -> Model:
    """The model without its weights."""
    description = read_description(directory)
    try:
        if description["format"] == 1:
            description |= _in_format_2(directory, description["run"], description["architecture"])
        own = description["family"] and imported_class(description["family"], Network, directory)
        family = find_family(description["architecture"].pop("type"), family or own)
        config = pydantic.TypeAdapter(family.config_class).validate_python(description["architecture"])
        fields, base = description["adapter"], description["base"] and Base(**description["base"])
        adapter = fields and imported_class(fields.pop("type"), Adapter, directory)(**fields)
        conventions, file = from_record(description["conventions"]), description["vocabulary"]
    except (ValueError, TypeError, KeyError) as error:
        raise _damaged_description(directory, error) from error
    name, trained_on = str(directory / CHECKPOINTS / str(step)), tuple(description["trained_on"])
    model = Model(
        name, config, {}, None, step, trained_on, conventions=conventions, family=family, adapter=adapter, base=base
    )
    return with_vocabulary(model, file and directory / file, may_be_stock=False)


def _in_format_2(directory: epath.Path, run: dict[str, Any], architecture: dict[str, Any]) -> dict[str, Any]:
    """What format 1 leaves to be worked out. Its runs used no chat template."""
    endings = {task.rpartition("_")[2] for task in run["data"]["tasks"]}
    direction = endings.pop() if endings in ({"flipped"}, {"channel"}) else "direct"
    kind = architecture["type"] if architecture["type"] != "causal" else "llama" if architecture["rope"] else "gpt2"
    return {
        "architecture": architecture | {"type": kind},
        "family": None,
        "adapter": None,
        "base": None,
        "conventions": {
            "input_eos": bool(run["settings"].get("INPUT_EOS")),
            "direction": direction,
            "ends_answers": True,
        },
        "vocabulary": next((file for file in (Vocabulary.FILE, Tokenizer.FILE) if (directory / file).exists()), None),
    }
