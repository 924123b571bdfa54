"""What a run would train on."""

from collections import Counter
from typing import NamedTuple

from t0x.evaluation.selection import select_tasks
from t0x.models.model import Model
from t0x.tasks.catalog import Dataset, Role
from t0x.tasks.mixtures import split_names, training_rate
from t0x.tasks.splits import Source, open_tasks
from t0x.tasks.task import Task
from t0x.training.pipeline.feed import mixture_entries, open_feed
from t0x.training.pipeline.flops import training_flops
from t0x.training.pipeline.loader import row_shape
from t0x.training.pipeline.packing import Packer
from t0x.training.settings import TrainSettings
from t0x.training.validation import evaluations

SAMPLED_ROWS = 200


class Share(NamedTuple):
    dataset: Dataset
    templates: int
    share: float  # Of the examples.
    rows: int | None  # At hand.


class RowSample(NamedTuple):
    """Means over packed rows."""

    examples: float
    tokens: float
    flops: float


def shares(settings: TrainSettings, source: Source) -> tuple[list[Share], dict[str, str]]:
    """Largest first, with the splits that are missing and why. Under SKIP_MISSING, those have no share."""
    rates: Counter[Dataset] = Counter()
    templates, rows, missing = Counter[Dataset](), dict[Dataset, int](), dict[str, str]()
    for tasks, share in mixture_entries(settings, source):
        opened = open_tasks(tasks, "train", source)
        counts = {part.task: part.rows.count for part in opened.found}
        own = {
            task: training_rate(task, counts.get(task, 0)) * (task in counts or not settings.skip_missing)
            for task in tasks
        }
        for task, rate in own.items():
            rates[task.dataset] += rate * (share / sum(own.values()) if share and rate else 1)  # type: ignore[assignment]
            templates[task.dataset] += 1
        rows |= {task.dataset: count for task, count in counts.items()}
        missing |= opened.missing
    total = rates.total() or 1
    return [Share(d, templates[d], rate / total, rows.get(d)) for d, rate in rates.most_common()], missing


def evaluation_tasks(settings: TrainSettings, source: Source) -> list[Task]:
    named = [(own, split_names(own.tasks)) for own in evaluations(settings) if own and own.tasks]
    return [task for own, names in named for task in select_tasks(own, names, source.own).tasks]


def leaks(trained: list[Dataset], evaluated: list[Task]) -> list[str]:
    found = [
        f"{d.name} is one of T0's held-out datasets, and is in the mixture." for d in trained if d.role & Role.HELD_OUT
    ]
    for dataset in dict.fromkeys(task.dataset for task in evaluated if task.dataset.role & Role.HELD_OUT):
        if dataset not in trained and (kin := [other.name for other in trained if other.family == dataset.family]):
            found.append(
                f"{dataset.name} is evaluated, and its family, {dataset.family}, is trained on: {', '.join(kin)}."
            )
    return found


def sample_rows(settings: TrainSettings, source: Source, model: Model) -> RowSample:
    """Of the data at hand."""
    feed = open_feed(settings.model_copy(update={"skip_missing": True}), source)
    packer = Packer(feed.streams(model)[0], row_shape(model.config, settings), pack=settings.pack)
    examples = [example for _ in range(SAMPLED_ROWS) for example in packer.next_row()]
    tokens = sum(sum(map(len, example)) for example in examples)
    return RowSample(
        *(total / SAMPLED_ROWS for total in (len(examples), tokens, training_flops(model.config, examples)))
    )
