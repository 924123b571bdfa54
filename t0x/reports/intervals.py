"""Each run's own score with its interval, which says how far the score could move on other rows."""

import numpy as np

from t0x.reports import bootstrap
from t0x.reports.dataset_names import shortened_label
from t0x.reports.formats import Cell, Estimate, Table
from t0x.reports.prompt_record import checksum
from t0x.reports.runs import RunRecord, Split, SplitRecord, records_by_split, split_labels


def median_interval(split: Split, record: SplitRecord) -> tuple[float, float] | None:
    """The 95% percentile interval of the median over prompts. None if the rows cannot be resampled."""
    rows = np.array(sorted(record.rows))
    if len(rows) < 2 or (headlines := bootstrap.headlines(record, rows)) is None:
        return None
    low, high = np.nanpercentile(bootstrap.resampled(headlines, len(rows), checksum(split))[1:, 0], [2.5, 97.5])
    return float(low), float(high)


def intervals_table(runs: list[RunRecord], digits: str) -> Table:
    by_split = records_by_split(runs)
    labels, which_split = split_labels(by_split)
    rows: list[list[Cell]] = []
    shown: list[list[Cell]] = []
    for split, records in by_split.items():
        for name, record in records.items():
            if interval := median_interval(split, record):
                median, (low, high) = record.result.median, interval
                rows.append([*split, name, median, low, high, record.chance])
                text = f"{median:{digits}} [{low:{digits}}, {high:{digits}}]" + "*" * record.result.trained_on
                shown.append([shortened_label(labels[split]), name, Estimate(text), record.chance])
    caption = f"The median over prompts, with a 95% interval from {bootstrap.RESAMPLES:,} resamples of the rows."
    caption += f" {which_split}"
    header = ["dataset", "run", "median", "chance"]
    has_chance = any(row[-1] is not None for row in shown)
    kept = [0, *[1] * (len(runs) > 1), 2, *[3] * has_chance]
    cells = [[row[place] for place in kept] for row in shown]
    for_people = Table(caption, [header[place] for place in kept], cells, digits, keys=kept.index(2))
    return Table(caption, [*Split._fields, "run", "median", "low", "high", "chance"], rows, for_people=for_people)
