"""The two files of an output folder, and the rule that t0x replaces only its own, from the same evaluation."""

import fnmatch
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from etils import epath

from t0x.errors import T0xError
from t0x.evaluation.predictions import Prediction, parse_prediction
from t0x.evaluation.settings import FOR_FINDING_TASKS, NO_EFFECT_ON_RESULTS, EvalSettings
from t0x.runtime.files import read_json_lines, whole_or_nothing, write_whole
from t0x.runtime.paths import is_remote

FORMAT = 3
SUMMARY, PREDICTIONS = "results.json", "predictions.jsonl"

_ADVICE = "another output folder, or replace them with --overwrite (overwrite=True)."
_FOUND_IN_FINGERPRINTS = (*FOR_FINDING_TASKS, "download_missing", "skip_missing", "tasks")  # Or they changed nothing.


def write_files(directory: epath.Path, summary: Mapping[str, Any], predictions: Iterable[Any]) -> None:
    """In this order, an interruption never leaves predictions beside another summary than theirs, or beside none."""
    checksum = hashlib.sha256()
    with whole_or_nothing(directory / PREDICTIONS) as partial:
        with partial.open("wb") as file:
            for line in (f"{prediction.as_json()}\n".encode() for prediction in predictions):
                file.write(line)
                checksum.update(line)
        text = json.dumps({"format": FORMAT, **summary, "predictions_sha256": checksum.hexdigest()}, indent=2)
        (directory / PREDICTIONS).unlink(missing_ok=True)
        write_whole(directory / SUMMARY, text + "\n")


def read_summary(directory: epath.Path, command: str = "eval") -> dict[str, Any]:
    path = directory / SUMMARY
    if not path.exists():
        if (directory / "model.json").exists():
            raise T0xError(
                f"{directory} holds a model. Name its `results` or `eval/<step>`, or an output of `t0x eval`."
            )
        raise T0xError(f"{directory} does not hold the results of `t0x {command}`: it has no {SUMMARY}.")
    try:
        summary = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise T0xError(f"{path} is damaged: {error}.") from error
    if isinstance(summary, dict) and (kind := summary.get("kind", "eval")) != command:
        raise T0xError(f"{directory} holds the results of `t0x {kind}`, not of `t0x {command}`.")
    version = summary.get("format") if isinstance(summary, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise T0xError(f"The results in {directory} have format {version}; this t0x reads up to {FORMAT}. Upgrade t0x.")
    kinds = {"settings": dict, "tasks": list, "datasets": list, "warnings": list}
    if version not in range(1, FORMAT + 1) or not all(isinstance(summary.get(k), own) for k, own in kinds.items()):
        raise T0xError(f"{directory} does not hold the results of `t0x {command}`: {SUMMARY} has other contents.")
    return dict(summary)


def read_predictions(directory: epath.Path) -> Iterator[Prediction]:
    if not (path := directory / PREDICTIONS).exists():
        raise T0xError(f"{directory} does not hold the whole results of `t0x eval`: it has no {PREDICTIONS}.")
    for number, fields in enumerate(read_json_lines(path), 1):
        try:
            prediction = parse_prediction(fields)
            _ = prediction.row + prediction.credit + len(prediction.input)  # Fields of the wrong type fail here.
        except (TypeError, LookupError, AttributeError) as error:
            raise T0xError(f"Prediction {number} in {path} is damaged: {error}.") from error
        yield prediction


def refuse_inputs(directory: epath.Path, inputs: Iterable[Any]) -> None:
    """`inputs` are values of the setting `data`: paths, folders and globs, in lists or by split."""
    folder = _absolute(directory)
    outputs = [folder, *(_absolute(directory / name) for name in (SUMMARY, PREDICTIONS))]
    for given in (path for data in inputs for path in _paths(data)):
        pattern = _absolute(given)
        if pattern in outputs or any(
            fnmatch.fnmatch(path, pattern) and _same_depth(path, pattern) for path in outputs[1:]
        ):
            raise T0xError(f"This job reads {given}, and would write over or into it. Choose another output folder.")


def _same_depth(path: str, pattern: str) -> bool:
    """To fnmatch, `*` crosses folders."""
    return "**" in pattern or path.count("/") == pattern.count("/")


def _absolute(path: epath.PathLike) -> str:
    return os.fspath(path).rstrip("/") if is_remote(path) else os.path.realpath(os.path.expanduser(path))


def _paths(given: Any) -> Iterator[str]:
    if isinstance(given, str | os.PathLike):
        yield os.fspath(given)
    elif isinstance(given, Mapping):
        yield from (path for value in given.values() for path in _paths(value))
    elif isinstance(given, list | tuple) and given and isinstance(given[0], str | os.PathLike):  # Not rows.
        yield from (os.fspath(path) for path in given if isinstance(path, str | os.PathLike))


def require_replaceable(
    directory: epath.Path,
    settings: Mapping[str, Any],
    fingerprints: Mapping[str, str],
    *,
    overwrite: bool,
    command: str = "eval",
) -> None:
    """Refuses a folder in which saving these results would lose anything. `overwrite` gives up other results."""
    has_predictions = (directory / PREDICTIONS).exists()
    if not (directory / SUMMARY).exists():
        if has_predictions:
            raise _not_ours(directory / PREDICTIONS, command)
        return
    try:
        earlier = read_summary(directory, command)
    except T0xError as error:
        raise _not_ours(directory / SUMMARY, command) from error
    if has_predictions and not _has_its_own_predictions(directory, earlier):
        raise _not_ours(directory / PREDICTIONS, command)
    theirs = earlier.get("fingerprints", {})
    # Before format 3, a training run did not mark the results that it wrote in its own directory.
    is_same_job = "job" in fingerprints and (theirs.get("job") == fingerprints["job"] or earlier["format"] < 3)
    if overwrite or is_same_job:
        return
    ignored = {*NO_EFFECT_ON_RESULTS, *(_FOUND_IN_FINGERPRINTS if "tasks" in theirs else ())}
    differing = [key for key, value in settings.items() if key not in ignored and _differs(earlier, key, value)]
    names = {"tasks": "the tasks, rows or templates", "weights": "the model's weights", "answers": "the answers"}
    differing = differing or [
        what for key, what in names.items() if key in theirs and fingerprints.get(key, theirs[key]) != theirs[key]
    ]
    if "job" in fingerprints and not differing:
        differing = ["the job that wrote it"]
    if differing:
        raise T0xError(
            f"{directory} holds the results of another evaluation, which differs in {', '.join(differing)}. Choose "
            + ("another MODEL_DIR, or move them." if "job" in fingerprints else _ADVICE)
        )


def _differs(earlier: Mapping[str, Any], key: str, value: Any) -> bool:
    """Results from before a setting existed ran with its default."""
    if key in earlier["settings"]:
        return bool(earlier["settings"][key] != value)
    default = EvalSettings.recorded_default(key)
    return key in EvalSettings.model_fields and value != default and bool(value or default)


def _has_its_own_predictions(directory: epath.Path, summary: Mapping[str, Any]) -> bool:
    try:
        if "predictions_sha256" not in summary:
            return sum(1 for _ in read_predictions(directory)) == sum(task["scored"] for task in summary["tasks"])
        checksum = hashlib.sha256()
        with (directory / PREDICTIONS).open("rb") as file:
            while block := file.read(1 << 20):
                checksum.update(block)
        return bool(checksum.hexdigest() == summary["predictions_sha256"])
    except (T0xError, OSError, KeyError, TypeError):
        return False


def _not_ours(path: epath.Path, command: str) -> T0xError:
    return T0xError(
        f"{path} is not as `t0x {command}` wrote it, and would be lost. Move it, or choose another output folder."
    )
