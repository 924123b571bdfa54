"""What a run would train on."""

from collections import defaultdict
from typing import NamedTuple

from t0x.evaluation.evaluation import names_seqio_tasks
from t0x.evaluation.selection import select_tasks
from t0x.models.model import Model
from t0x.tasks.catalog import Dataset, Role
from t0x.tasks.mixtures import split_names
from t0x.tasks.rates import Entry
from t0x.tasks.source import Source
from t0x.tasks.splits import open_tasks
from t0x.tasks.task import Task
from t0x.training.pipeline.feed import open_feed
from t0x.training.pipeline.flops import training_flops
from t0x.training.pipeline.loader import row_shape
from t0x.training.pipeline.packing import Packer
from t0x.training.pipeline.task_feed import mixing_of, mixture_entries
from t0x.training.settings import TrainSettings
from t0x.training.validation import evaluations, open_in_training

SAMPLED_ROWS = 200


class Share(NamedTuple):
    dataset: Dataset
    templates: int
    share: float  # Of the examples.
    rows: int | None  # At hand, after any TRAIN_SAMPLE.


class RowSample(NamedTuple):
    """Means over packed rows."""

    examples: float
    tokens: float
    flops: float
    notes: list[str]  # On what the examples lose.
    model: Model  # With the vocabulary and conventions that it learns.


def shares(settings: TrainSettings, source: Source) -> tuple[list[Share], dict[str, str]]:
    """Largest first, with the splits that are missing and why. Under SKIP_MISSING, those have no share."""
    entries, mixing = mixture_entries(settings, source), mixing_of(settings)
    tasks = [task for entry in entries for task in entry.tasks]
    opened = open_tasks(tasks, settings.train_split, source)
    counts = {part.task: part.rows.count for part in opened.found}
    mixing.check(entries, counts)
    if settings.skip_missing:
        entries = [Entry([task for task in own if task in counts], share) for own, share in entries]
    rates = mixing.rates(entries, counts)
    total, rows = sum(rates.values()) or 1, {task.dataset: min(n, mixing.sample or n) for task, n in counts.items()}
    by_dataset: dict[Dataset, list[float | None]] = defaultdict(list)
    for task in tasks:
        by_dataset[task.dataset].append(rates.get(task))
    listed = [
        Share(dataset, sum(rate != 0 for rate in own) or len(own), sum(filter(None, own)) / total, rows.get(dataset))
        for dataset, own in by_dataset.items()
        if any(rate != 0 for rate in own) or dataset not in rows
    ]
    return sorted(listed, key=lambda share: -share.share), opened.missing


def evaluation_tasks(settings: TrainSettings, source: Source) -> list[Task]:
    """Those with templates."""
    named = [(e, split_names(e.tasks)) for e in evaluations(settings) if e and e.tasks and not names_seqio_tasks(e)]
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
    """Of the data at hand. Raises for what training would refuse."""
    # However long the run is, the plan checks only as many rows as a short one would.
    feed = open_feed(settings.model_copy(update={"skip_missing": True, "train_steps_relative": 1}), source)
    model, with_choices = feed.taught(model), settings.objective_used.needs_choices
    notes = feed.check(model, with_choices)
    for evaluation in (e for e in evaluations(settings) if e and names_seqio_tasks(e)):
        if opened := open_in_training(evaluation, source, feed.direction):
            opened.check(model)
    packer = Packer(feed.streams(model, with_choices)[0], row_shape(model, settings), pack=settings.pack)
    examples = [example for _ in range(SAMPLED_ROWS) for example in packer.next_row()]
    tokens, flops = sum(example.token_count for example in examples), training_flops(model.network(), examples)
    return RowSample(len(examples) / SAMPLED_ROWS, tokens / SAMPLED_ROWS, flops / SAMPLED_ROWS, notes, model)
