"""A run against the baseline: how its headline metric differs, and what else does."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from t0x.reports import bootstrap
from t0x.reports.prompt_record import PromptRecord, checksum
from t0x.reports.protocol import NOT_PROTOCOL, setting
from t0x.reports.runs import RunRecord, Split, SplitRecord
from t0x.reports.sharing import shared_setting

_SAME_INPUTS_DESPITE = {"data_dir", "data_source", "dtype", "input_eos", "normalization", "rouge_stemming"}


@dataclass(frozen=True)
class Difference:
    split: Split
    rows: int  # In both runs.
    resampled: np.ndarray | None  # None if the rows cannot be paired.
    unlike: dict[str, str]  # How the rows, inputs or prompts differ, under those names.


@dataclass(frozen=True)
class Comparison:
    baseline: RunRecord
    run: RunRecord
    settings: dict[str, tuple[Any, Any]]  # Those of the protocol that differ: the run's, and the baseline's.
    differences: list[Difference]

    @property
    def unlike(self) -> list[str]:
        """The names of everything that differs, other than the model."""
        return list(dict.fromkeys([*self.settings, *(name for own in self.differences for name in own.unlike)]))

    def notes(self) -> Iterator[str]:
        """Each continues the name of the run, or the names of all the runs to which it applies."""
        pair = f"against {self.baseline.name}"
        if self.settings:
            changes = "; ".join(_change(name, *values) for name, values in self.settings.items())
            yield f"{pair}: the protocols differ: {changes}."
        for one, other in ((self.baseline, self.run), (self.run, self.baseline)):
            if alone := [str(split) for split in one.splits if split not in other.splits]:
                yield f"{pair}: only {one.name} has {', '.join(alone)}."
        for difference in self.differences:
            if difference.unlike:
                yield f"{pair}, on {difference.split}: {'; '.join(difference.unlike.values())}."


def _change(name: str, ours: Any, theirs: Any) -> str:
    ours, theirs = shared_setting(name, ours), shared_setting(name, theirs)
    return f"{name} differs" if ours == theirs else f"{name} is {ours} against {theirs}"


def compare_runs(baseline: RunRecord, run: RunRecord) -> Comparison:
    keys = [key for key in baseline.settings | run.settings if key not in NOT_PROTOCOL]
    pairs = {key: (setting(run.settings, key), setting(baseline.settings, key)) for key in keys}
    settings = {key: pair for key, pair in pairs.items() if pair[0] != pair[1] and any(pair)}
    # How many shots fit depends on the model's vocabulary.
    same_wording = settings.keys() <= _SAME_INPUTS_DESPITE and not setting(run.settings, "shots")
    differences = [
        _difference(split, record, run.splits[split], same_wording)
        for split, record in baseline.splits.items()
        if split in run.splits
    ]
    return Comparison(baseline, run, settings, differences)


def _difference(split: Split, baseline: SplitRecord, ours: SplitRecord, same_wording: bool) -> Difference:
    our_rows, their_rows = ours.rows, baseline.rows
    rows = np.array(sorted(our_rows & their_rows))
    shared = [(prompt, baseline.prompts[name]) for name, prompt in ours.prompts.items() if name in baseline.prompts]
    if len(rows) < 2:
        return Difference(split, len(rows), None, {"rows": "fewer than two rows are in both, so there is no interval"})
    if shared and not any(have_same_targets(*pair) for pair in shared):
        return Difference(split, 0, None, {"rows": "the same row numbers have other targets, so there is no interval"})
    unlike = {}
    if our_rows != their_rows:
        unlike["rows"] = (
            f"the rows differ ({len(our_rows):,} against {len(their_rows):,}), "
            f"so the difference is over the {len(rows):,} in both"
        )
    if same_wording and not all(_agree(*pair, "inputs") for pair in shared):
        unlike["inputs"] = "the inputs differ, so the interval holds only if the templates changed and not the data"
    if ours.prompts.keys() != baseline.prompts.keys():
        unlike["prompts"] = (
            f"the prompts differ ({len(ours.prompts)} against {len(baseline.prompts)}, {len(shared)} in both), "
            "and each run is measured over its own"
        )
    first, second = bootstrap.headlines(baseline, rows), bootstrap.headlines(ours, rows)
    if first is None or second is None:
        whole = np.array([[ours.result.median - baseline.result.median, ours.result.mean - baseline.result.mean]])
        unlike["metric"] = f"{split.metric} is not a mean over rows, so there is no interval"
        return Difference(split, len(rows), None if "rows" in unlike else whole, unlike)
    # A seed for each split keeps the splits independent, and each unchanged by what else is in the report.
    return Difference(split, len(rows), bootstrap.paired_differences(first, second, len(rows), checksum(split)), unlike)


def have_same_targets(one: PromptRecord, other: PromptRecord) -> bool:
    """Label words change a target's text, and shuffling its place. Other data changes both."""
    return _agree(one, other, "targets") or _agree(one, other, "target_texts")


def _agree(one: PromptRecord, other: PromptRecord, checksums: str) -> bool:
    _, ours, theirs = np.intersect1d(one.rows, other.rows, return_indices=True)
    return np.array_equal(np.take(getattr(one, checksums), ours), np.take(getattr(other, checksums), theirs))
