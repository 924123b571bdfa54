"""What a reader must know before quoting a report."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from t0x.reports.comparison import Comparison
from t0x.reports.protocol import setting
from t0x.reports.published import PUBLISHED, published_beside
from t0x.reports.runs import RunRecord, records_by_split


def notes(runs: list[RunRecord], comparisons: list[Comparison]) -> Iterator[str]:
    owners = defaultdict(list)  # Runs on the same data tend to have the same notes and warnings.
    for comparison in comparisons:
        for note in comparison.notes():
            owners[note].append(comparison.run.name)
    yield from (f"{', '.join(names)} {note}" for note, names in owners.items())
    owners.clear()
    for run in runs:
        for note in (*_trained_on(run), *_constant(run), *run.warnings):
            owners[note].append(run.name)
    for note, names in owners.items():
        yield f"{', '.join(names)}: {note}" if len(runs) > 1 else note
    partial = [
        f"{split} ({PUBLISHED[split].rows:,} rows)"
        for split, records in records_by_split(runs).items()
        if split in PUBLISHED and not published_beside(split, records.values())
    ]
    if partial:
        yield f"Published figures are not shown where a run's rows are not the whole split: {', '.join(partial)}."


def _trained_on(run: RunRecord) -> Iterator[str]:
    if names := dict.fromkeys(split.dataset for split, record in run.splits.items() if record.result.trained_on):
        yield f"* Not zero-shot, since the model was trained on {', '.join(names)}."


def _constant(run: RunRecord) -> Iterator[str]:
    counts = [
        f"{count} of {len(record.prompts)} on {split}"
        for split, record in run.splits.items()
        if (count := sum(bool(prompt.constant) for prompt in record.prompts.values()))
    ]
    if counts:
        yield f"Prompts whose predictions are constant: {', '.join(counts)}."


def footnote(runs: list[RunRecord], comparisons: list[Comparison]) -> str:
    """The least of it, for a figure, which may travel alone."""
    unlike = dict.fromkeys(name for comparison in comparisons for name in comparison.unlike)
    trained = any(record.result.trained_on for run in runs for record in run.splits.values())
    shared = [f"{key}: {values[0]}" for key, values in how_asked(runs).items() if len(set(values)) == 1]
    sentences = [f"{', '.join(shared)}."] * bool(shared) + [f"the runs differ in {', '.join(unlike)}."] * bool(unlike)
    return " ".join([text[0].upper() + text[1:] for text in sentences] + ["*Not zero-shot."] * trained)


def how_asked(runs: list[RunRecord]) -> dict[str, list[Any]]:
    """Each run's value of the settings without which a score cannot be read."""
    found = {
        "method": [run.settings["method"] for run in runs],
        "normalization": [run.normalization for run in runs],
        "shots": [setting(run.settings, "shots") for run in runs],
    }
    return {key: values for key, values in found.items() if any(value is not None for value in values)}
