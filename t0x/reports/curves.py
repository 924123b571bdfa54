"""What a run measured at each step."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from etils import epath

from t0x.errors import T0xError
from t0x.evaluation.results import Results
from t0x.evaluation.results_dir import SUMMARY, read_summary
from t0x.reports.protocol import evaluation_seeds, protocol
from t0x.reports.runs import Split, split_of

TRAINING_LOSS, VALIDATION_LOSS = "training loss", "validation loss"

Figure = str | Split


@dataclass(frozen=True)
class Curves:
    name: str
    points: dict[Figure, dict[int, float]]  # By step, in order.
    all_but_seed: Hashable  # None if the run did not record how it was trained.
    seeds: Hashable
    trained_on: set[str]  # Of the datasets that were evaluated.
    notes: list[str]


def step_folders(directory: epath.Path) -> dict[int, epath.Path]:
    """The results in it that are named by their step, in order."""
    folders = (path for path in (directory.iterdir() if directory.is_dir() else ()) if path.name.isdecimal())
    return dict(sorted((int(path.name), path) for path in folders if (path / SUMMARY).exists()))


def curves_of_steps(name: str, folders: Mapping[int, epath.Path]) -> Curves:
    return make_curves(name, {step: read_summary(folder) for step, folder in folders.items()}, {}, {})


def curves_of_results(name: str, by_step: Mapping[int, Results]) -> Curves:
    summaries = {step: vars(own) | {"datasets": list(map(vars, own.datasets))} for step, own in by_step.items()}
    return make_curves(name, summaries, {}, {})


def make_curves(
    name: str, summaries: dict[int, Any], losses: Mapping[Figure, dict[int, float]], recipe: Mapping[str, str]
) -> Curves:
    """Only the steps that were evaluated as the last was make one curve."""
    last: Any = next(reversed(summaries.values()), {"settings": {}})
    points: dict[Figure, dict[int, float]] = defaultdict(dict, losses)
    unlike = [step for step, summary in summaries.items() if _kind(summary, not recipe) != _kind(last, not recipe)]
    for step in (step for step in summaries if step not in unlike):
        try:
            for result in summaries[step]["datasets"]:
                points[split_of(result, last["settings"])][step] = float(result["median"])
        except (KeyError, TypeError, ValueError) as error:
            raise T0xError(f"The {SUMMARY} of step {step} of {name} is damaged: {error!r}.") from error
    recipe = recipe or last.get("fingerprints", {})
    note = f"{name}: the curves leave out steps that differ in data or protocol: {', '.join(map(str, unlike))}."
    all_but_seed = (recipe["recipe"], _kind(last, False)[0]) if "recipe" in recipe else None
    seeds = recipe.get("seed"), evaluation_seeds(last["settings"])
    trained_on = {result["dataset"] for result in last.get("datasets", ()) if result.get("trained_on")}
    return Curves(name, dict(points), all_but_seed, seeds, trained_on, [note] * bool(unlike))


def _kind(summary: Mapping[str, Any], by_run: bool) -> tuple[Hashable, ...]:
    """What the points of one curve share."""
    fingerprints, settings = summary.get("fingerprints", {}), summary["settings"]
    run = [fingerprints.get(key) for key in ("recipe", "seed")] if by_run else ()
    return protocol(settings, fingerprints), evaluation_seeds(settings), *run
