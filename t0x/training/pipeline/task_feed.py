"""Training data from tasks with templates: the catalog's, and a user's own."""

import functools
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from t0x.checkpoints.conventions import as_trained, with_chat_template
from t0x.errors import T0xError, unknown_name
from t0x.evaluation.metrics import check_metric_names
from t0x.models.model import Model
from t0x.sources.rows import DownloadError
from t0x.tasks.catalog import FAMILIES, Role
from t0x.tasks.mixtures import find_tasks
from t0x.tasks.own_task import OwnTask
from t0x.tasks.rates import Entry, Mixing
from t0x.tasks.row_formats import WrittenTask, for_training
from t0x.tasks.shuffling import hash_to_int
from t0x.tasks.source import Source, TaskRows
from t0x.tasks.splits import open_tasks, require_tasks
from t0x.tasks.task import Task
from t0x.training.pipeline.checking import OWN_PROMPTS, check_examples, notes
from t0x.training.pipeline.examples import Example, ExampleStream
from t0x.training.pipeline.feed_settings import one_direction, stream_count, validation_sample
from t0x.training.pipeline.mixing import MixtureStream, for_choices, has_examples
from t0x.training.settings import TrainSettings

log = logging.getLogger(__name__)

_PLAIN_TURNS = (
    "The model has no chat template, so it learns conversations as plain text. To teach it a chat model's format, "
    "name that model in CHAT_TEMPLATE_FROM."
)


def mixing_of(settings: TrainSettings) -> Mixing:
    return Mixing(settings.mixing_temperature, settings.mixing_rate, settings.train_sample)


def mixture_entries(settings: TrainSettings, source: Source) -> list[Entry]:
    """The tasks that the mixture names, in groups that each have a share of it, or in one group with none."""
    mixture = settings.mixture_or_task_name or list(source.own)
    if not mixture:
        raise T0xError("MIXTURE_OR_TASK_NAME must be set, or else DATA or CORPUS.")
    if (family := settings.held_out_family) not in (None, *FAMILIES):
        raise unknown_name("task family", str(family), FAMILIES)
    entries = [
        Entry(find_tasks(names, own=source.own), share)
        for names, share in (mixture.items() if isinstance(mixture, dict) else [(mixture, None)])
    ]
    if family:
        entries = _without_family(entries, family)
    if not settings.objective_used.needs_choices:
        entries = [Entry(list(map(for_training, tasks)), share) for tasks, share in entries]
    if not (tasks := [task for own, _ in entries for task in own]):
        raise T0xError(f"Every task of the mixture is in the held-out family {family}.")
    for task in (task for task, count in Counter(tasks).items() if count > 1):
        raise T0xError(f"{task.name} is in two entries of the mixture, so its share is unclear.")
    return entries


def _without_family(entries: list[Entry], family: str) -> list[Entry]:
    if family not in (families := {task.dataset.family for entry in entries for task in entry.tasks}):
        others = ", ".join(name for name in FAMILIES if name in families) or "none"
        raise T0xError(
            f"HELD_OUT_FAMILY is {family!r}, and the mixture has no task of that family to take out. Set it to None, "
            f"or to one of the mixture's families: {others}."
        )
    return [Entry([task for task in tasks if task.dataset.family != family], share) for tasks, share in entries]


@dataclass
class TaskFeed:
    settings: TrainSettings
    source: Source

    def __post_init__(self) -> None:
        self._count, entries = stream_count(self.settings), mixture_entries(self.settings, self.source)
        tasks = [task for entry in entries for task in entry.tasks]
        split, skip_missing = self.settings.train_split, self.settings.skip_missing
        opened = require_tasks(tasks, split, self.source, skip_missing=skip_missing, for_training=True)
        self.parts, empty = self._weighed(entries, opened.found)
        self.datasets = sorted({part.task.dataset.name for part in self.parts})
        trained = {part.task for part in self.parts}
        self.direction = one_direction({task.direction for task in trained})
        whole = [part for part in opened.found if part.task in trained]
        whole += self._validation_parts if self.settings.eval_period else []
        self.description = {
            "tasks": [part.task.name for part in self.parts],
            "missing": [*opened.missing, *empty],
            "rows": {p.name: [p.rows.count, p.rows.checksum] for p in whole},
            "contents": {p.name: p.rows.content for p in whole if p.rows.whole_checksum},
            "templates": self._by_dataset(lambda task: (task.template.jinja, task.template.answer_choices)),
        }
        if self.settings.mixing_rate:  # The settings record the function, but not what it does.
            self.description["rates"] = self._by_dataset(lambda task: f"{task.rate:.9g}")

    def taught(self, model: Model, resumed_format: int = 0) -> Model:
        if self.settings.chat_template_from and not resumed_format:
            model = with_chat_template(model, self.settings.chat_template_from)
        model.encoding(self.settings)  # Raises if it has no vocabulary.
        model = as_trained(model, self.settings, self.direction, resumed_format)
        if any(isinstance(p.task, WrittenTask) and p.task.row_format.holds_conversations for p in self.parts):
            is_plain = not (model.family.has_encoder or model.conventions.is_chat)
            model = replace(model, conventions=replace(model.conventions, has_plain_turns=is_plain))
        return model

    def check(self, model: Model, with_choices: bool = False, quick: bool = False) -> list[str]:
        validated = (
            [part for part in self._validation_parts if part.task.is_strict] if self.settings.eval_period else []
        )
        for task in (part.task for part in self.parts if part.task.is_strict):
            check_metric_names(task.template)
        steps = self.settings.train_steps_relative or (self.settings.train_steps or 0) - model.step
        prompts = 0 if quick else max(OWN_PROMPTS, steps * self.settings.batch_size)
        counts = check_examples(self._parts(model, with_choices) + validated, model.encoding(self.settings), prompts)
        is_base = model.conventions.has_plain_turns and not model.conventions.chat_template
        return [*[_PLAIN_TURNS] * is_base, *notes(counts, self.settings.task_feature_lengths)]

    def streams(self, model: Model, with_choices: bool = False) -> list[ExampleStream]:
        shared = self._parts(model, with_choices), model.encoding(self.settings), self.settings.random_seed
        negatives = self.settings.unlikelihood_weight > 0
        return [MixtureStream(*shared, number, self._count, negatives, with_choices) for number in range(self._count)]

    def validation_examples(self, model: Model) -> list[Example]:
        stream = MixtureStream(self._validation_parts, model.encoding(self.settings), self.settings.validation_seed)
        sample = validation_sample(stream, model, self.settings) if self._validation_parts else []
        return [Example(*pair) for example in sample for pair in example.pairs]

    def _parts(self, model: Model, with_choices: bool) -> list[TaskRows]:
        parts = self.parts
        if model.conventions.resumes_format_1:  # Such a run must go on with the tokens that it would have had.
            parts = [
                replace(p, task=replace(p.task, keeps_items=True)) if isinstance(p.task, OwnTask) else p for p in parts
            ]
        return list(map(for_choices, parts)) if with_choices else parts

    @functools.cached_property
    def _validation_parts(self) -> list[TaskRows]:
        """Not of a dataset whose validation split the paper reports, since a checkpoint may be chosen by these."""
        split = self.settings.validation_split
        tasks = [p.task for p in self.parts if self.settings.validation_loss and split in p.task.dataset.splits]
        tasks = [task for task in tasks if not task.dataset.role & Role.HELD_OUT]
        opened = open_tasks(tasks, split, self.source)
        for label, cause in () if self.settings.skip_missing else opened.failed.items():
            raise DownloadError(f"The validation loss needs {label}: {cause}")
        parts = list(filter(has_examples, opened.found))
        if self.settings.eval_split and self.settings.validation_loss and not parts:
            if not (self.settings.eval_tasks or self.settings.skip_missing):
                raise T0xError(f"EVAL_SPLIT is {split!r}, and the mixture has no rows there that may be validated on.")
            log.warning("No validation loss: the mixture has no rows in a split %r.", split)
        return parts

    def _weighed(self, entries: list[Entry], found: list[TaskRows]) -> tuple[list[TaskRows], list[str]]:
        """The tasks to train on, with their rows and rates; and the names of those that give no example."""
        mixing, counts = mixing_of(self.settings), {part.task: part.rows.count for part in found}
        mixing.check(entries, counts)
        found = [replace(p, rows=mixing.sampled(p.rows, p.task, self.settings.random_seed)) for p in found]
        usable = {part.task: part for part in found if has_examples(part)}
        if empty := [part.task.name for part in found if part.task not in usable]:
            rows = "no row of the sample" if mixing.sample else "no row"
            problem = (
                f"These tasks give no example (labels are hidden, or the template fits {rows}): {', '.join(empty)}."
            )
            if not (self.settings.skip_missing and usable):
                raise T0xError(problem + " SKIP_MISSING = True goes on with the rest." * bool(usable))
            log.warning("%s Going on without them.", problem)
        rates = mixing.rates([Entry([t for t in tasks if t in usable], share) for tasks, share in entries], counts)
        if mixing == Mixing() and entries[0].share is None:  # Then validation rows are weighed by their own numbers.
            return list(usable.values()), empty
        return [replace(p, task=replace(p.task, rate=rates[t])) for t, p in usable.items() if rates[t]], empty

    def _by_dataset(self, describe: Callable[[Task], object]) -> dict[str, int]:
        tasks = [part.task for part in self.parts]
        return {x: hash_to_int(*(repr(describe(t)) for t in tasks if t.dataset.name == x)) for x in self.datasets}
