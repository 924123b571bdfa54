"""Runs that differ only in seed, by what they record, and the mean and spread over them."""

import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Protocol, TypeVar

from t0x.reports.curves import VALIDATION_LOSS, Curves
from t0x.reports.formats import Cell, Table
from t0x.reports.runs import RunRecord, can_average


class Seeded(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def all_but_seed(self) -> Hashable: ...

    @property
    def seeds(self) -> Hashable: ...


Run = TypeVar("Run", bound=Seeded)


def seed_groups(runs: Sequence[Run]) -> list[list[Run]]:
    """Every run is in one. A seed that comes again stands alone, since counting it twice would narrow the spread."""
    groups: dict[Hashable, list[Run]] = defaultdict(list)
    for number, run in enumerate(runs):
        is_alone = run.all_but_seed is None or any(x.seeds == run.seeds for x in groups.get(run.all_but_seed, ()))
        groups[number if is_alone else run.all_but_seed].append(run)
    return list(groups.values())


def group_name(group: Sequence[Seeded]) -> str:
    return ", ".join(run.name for run in group)


def seeds_table(runs: Sequence[RunRecord], curves: Sequence[Curves]) -> Table:
    rows: list[list[Cell]] = []
    for group in (group for group in seed_groups(runs) if len(group) > 1):
        medians = {split: [run.splits[split].result.median for run in group] for split in group[0].splits}
        rows += [_row(group, str(split), values) for split, values in medians.items()]
        if can_average(medians):
            rows.append(_row(group, "average", list(map(statistics.fmean, zip(*medians.values(), strict=True)))))
    for alike in (group for group in seed_groups(curves) if len(group) > 1):
        losses = [run.points.get(VALIDATION_LOSS, {}) for run in alike]
        if steps := set.intersection(*map(set, losses)):
            rows.append(_row(alike, f"{VALIDATION_LOSS} at step {max(steps)}", [own[max(steps)] for own in losses]))
    caption = "Over runs that differ only in seed: the mean of each split's median, and its sample standard deviation."
    return Table(
        caption, ["runs", "figure", "seeds", "mean", "standard deviation", "lowest", "highest"], rows, "z.3f", keys=2
    )


def _row(group: Sequence[Seeded], figure: str, values: Sequence[float]) -> list[Cell]:
    spread = statistics.fmean(values), statistics.stdev(values), min(values), max(values)
    return [group_name(group), figure, len(values), *spread]


def seed_notes(runs: Sequence[RunRecord]) -> Iterator[str]:
    """Why runs of one recipe were not averaged."""
    by_recipe = defaultdict(list)
    for run in (run for run in runs if "recipe" in run.fingerprints):
        by_recipe[run.fingerprints["recipe"]].append(run)
    for alike in by_recipe.values():
        seeds, checkpoints = ({run.fingerprints[key] for run in alike} for key in ("seed", "checkpoint"))
        if len(seeds) > 1 and len(checkpoints) > 1 and all(len(group) == 1 for group in seed_groups(alike)):
            yield f"{group_name(alike)} differ in their checkpoints as well as their seeds, so they are not averaged."
