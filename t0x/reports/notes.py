"""What a reader must know before quoting a report."""

from collections import defaultdict
from collections.abc import Iterator

from t0x.reports.comparison import Comparison
from t0x.reports.published import PUBLISHED, published_beside
from t0x.reports.runs import RunRecord, records_by_split


def notes(runs: list[RunRecord], comparisons: list[Comparison]) -> Iterator[str]:
    for comparison in comparisons:
        yield from comparison.notes()
    owners = defaultdict(list)  # Runs on the same data tend to have the same warnings.
    for run in runs:
        for note in (*_constant(run), *run.warnings):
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
    return " ".join([f"The runs differ in {', '.join(unlike)}."] * bool(unlike) + ["* Not zero-shot."] * trained)
