"""The data of a run, from tasks with templates, from a corpus, or from a user's SeqIO registration."""

import itertools
import logging
import math
import os
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Protocol

from t0x.errors import T0xError, unknown_name
from t0x.models.model import Model
from t0x.tasks.catalog import FAMILIES, Role
from t0x.tasks.mixtures import find_tasks, split_names, training_rate, unnamed
from t0x.tasks.shuffling import hash_to_int
from t0x.tasks.splits import Source, TaskRows, open_source, open_tasks, require_tasks
from t0x.tasks.task import Task
from t0x.tokens.encoding import Encoding
from t0x.tokens.tokenizer import Tokenizer
from t0x.tokens.vocabulary import Vocabulary
from t0x.training.pipeline.examples import Example, ExampleStream
from t0x.training.pipeline.mixing import MixtureStream, has_examples
from t0x.training.pipeline.prefix_lm import PrefixStream, read_corpus
from t0x.training.settings import TrainSettings

log = logging.getLogger(__name__)

_MAX_STREAMS = 64


class Feed(Protocol):
    datasets: list[str]  # Those with templates that it trains on.
    description: dict[str, Any]  # What a resumed run must find unchanged.

    def vocabulary(self, model: Model) -> Vocabulary | Tokenizer | None: ...
    def streams(self, model: Model) -> list[ExampleStream]: ...
    def validation_examples(self, model: Model) -> list[Example]: ...


def training_source(settings: TrainSettings) -> Source:
    mixture, evaluated = settings.mixture_or_task_name, (settings.eval_tasks, settings.final_eval_tasks)
    source = open_source(settings, split_names(mixture) if mixture else [], "train")
    if mixture and source.own:
        if settings.mixture_or_task_module not in (None, "seqio_tasks"):
            raise T0xError(
                "With MIXTURE_OR_TASK_MODULE, register your data in that module with `seqio_tasks.register`."
            )
        for name in unnamed(
            source.own, [name for names in (mixture, *evaluated) if names for name in split_names(names)]
        ):
            raise T0xError(
                f"Your dataset {name!r} is not in MIXTURE_OR_TASK_NAME, which is {mixture!r}. Add it there, or set "
                "that to None to train on your data alone."
            )
    return source


def open_feed(settings: TrainSettings, source: Source, host_groups: int = 1) -> Feed:
    if settings.corpus:
        return CorpusFeed(settings)
    # `seqio_tasks` registers the catalog, which reads faster directly.
    if settings.mixture_or_task_module in (None, "seqio_tasks"):
        return CatalogFeed(settings, source)
    return SeqioFeed(settings, host_groups)


def _stream_count(settings: TrainSettings) -> int:
    """It depends on the batch size alone, so the batches do not depend on the hardware."""
    if not settings.shuffle:
        raise T0xError("SHUFFLE = False is for SeqIO tasks of your own; other data is always shuffled.")
    return math.gcd(settings.batch_size, _MAX_STREAMS)


def mixture_entries(settings: TrainSettings, source: Source) -> list[tuple[list[Task], float | None]]:
    """The tasks that the mixture names, in groups that each have a share of it, or in one group with none."""
    mixture = settings.mixture_or_task_name or list(source.own)
    if not mixture:
        raise T0xError("MIXTURE_OR_TASK_NAME must be set, or else DATA or CORPUS.")
    if (family := settings.held_out_family) not in (None, *FAMILIES):
        raise unknown_name("task family", str(family), FAMILIES)
    entries = [
        ([task for task in find_tasks(names, own=source.own) if task.dataset.family != family], share)
        for names, share in (mixture.items() if isinstance(mixture, dict) else [(mixture, None)])
    ]
    if not (tasks := [task for own, _ in entries for task in own]):
        raise T0xError(f"Every task of the mixture is in the held-out family {family}.")
    for task in (task for task, count in Counter(tasks).items() if count > 1):
        raise T0xError(f"{task.name} is in two entries of the mixture, so its share is unclear.")
    return entries


@dataclass
class CatalogFeed:
    settings: TrainSettings
    source: Source

    def __post_init__(self) -> None:
        self._count, entries = _stream_count(self.settings), mixture_entries(self.settings, self.source)
        tasks = [task for own, _ in entries for task in own]
        opened = require_tasks(tasks, "train", self.source, skip_missing=self.settings.skip_missing, for_training=True)
        usable = {part.task: part for part in opened.found if has_examples(part)}
        if empty := [part.task.name for part in opened.found if part.task not in usable]:
            problem = (
                f"These tasks give no example (labels are hidden, or the template fits no row): {', '.join(empty)}."
            )
            if not (self.settings.skip_missing and usable):
                raise T0xError(problem + " SKIP_MISSING = True goes on with the rest." * bool(usable))
            log.warning("%s Going on without them.", problem)
        self.parts = [
            part for own, share in entries for part in _sharing([usable[t] for t in own if t in usable], share)
        ]
        self.datasets = sorted({part.task.dataset.name for part in self.parts})
        self.description = {
            "tasks": [part.task.name for part in self.parts],
            "missing": [*opened.missing, *empty],
            "rows": {f"{p.task.dataset.name} {p.split}": [p.rows.count, p.rows.checksum] for p in self.parts},
            "templates": {
                name: hash_to_int(*(repr((t.jinja, t.answer_choices)) for t in templates if t.dataset == name))
                for templates in [[part.task.template for part in self.parts]]
                for name in self.datasets
            },
        }

    def vocabulary(self, model: Model) -> Vocabulary | Tokenizer | None:
        self._encoding(model)  # Raises if there is none.
        return model.vocabulary

    def streams(self, model: Model) -> list[ExampleStream]:
        encoding, seed, negatives = (
            self._encoding(model),
            self.settings.random_seed,
            self.settings.unlikelihood_weight > 0,
        )
        return [MixtureStream(self.parts, encoding, seed, n, self._count, negatives) for n in range(self._count)]

    def validation_examples(self, model: Model) -> list[Example]:
        """Not of a dataset whose validation split the paper reports, since a checkpoint may be chosen by these."""
        tasks = [part.task for part in self.parts if "validation" in part.task.dataset.splits]
        tasks = [task for task in tasks if not task.dataset.role & Role.HELD_OUT]
        parts = list(filter(has_examples, open_tasks(tasks, "validation", self.source).found))
        stream = MixtureStream(parts, self._encoding(model), seed=0)
        return list(itertools.islice(stream, self.settings.eval_sample)) if parts else []

    def _encoding(self, model: Model) -> Encoding:
        return model.encoding(self.settings)


def _sharing(parts: list[TaskRows], share: float | None) -> list[TaskRows]:
    """The tasks keep their rates among themselves."""
    if share is None:
        return parts
    rates = [training_rate(part.task, part.rows.count) for part in parts]
    return [
        replace(p, task=replace(p.task, rate=share * rate / sum(rates))) for p, rate in zip(parts, rates, strict=True)
    ]


@dataclass
class CorpusFeed:
    settings: TrainSettings

    def __post_init__(self) -> None:
        if self.settings.mixture_or_task_name or self.settings.data is not None:
            raise T0xError("A run trains on CORPUS or on tasks. Set MIXTURE_OR_TASK_NAME and DATA to None.")
        self._count, self._rows = _stream_count(self.settings), read_corpus(str(self.settings.corpus))
        self.datasets: list[str] = []
        self.description = {"tasks": ["prefix_lm"], "rows": {"the corpus": [self._rows.count, self._rows.checksum]}}

    def vocabulary(self, model: Model) -> Vocabulary:
        if not isinstance(model.vocabulary, Vocabulary):
            raise T0xError(f"CORPUS adapts a T5 with its vocabulary, and {model.name} is not one.")
        return model.vocabulary

    def streams(self, model: Model) -> list[ExampleStream]:
        shared = self._rows, self.vocabulary(model), self.settings.task_feature_lengths, self.settings.random_seed
        return [PrefixStream(*shared, number, self._count) for number in range(self._count)]

    def validation_examples(self, model: Model) -> list[Example]:
        return []


@dataclass
class SeqioFeed:
    settings: TrainSettings
    shards: int  # One for each group of hosts.

    def __post_init__(self) -> None:
        from t0x.training.pipeline import seqio_stream

        if self.settings.held_out_family:
            raise T0xError("HELD_OUT_FAMILY is for the catalog's tasks. Leave tasks out of your SeqIO mixture itself.")
        if self.settings.data_dir:  # For catalog tasks in the user's mixture.
            os.environ["T0X_DATA_DIR"] = self.settings.data_dir
        self._seqio = seqio_stream
        if not isinstance(self.settings.mixture_or_task_name, str):
            raise T0xError(
                "With MIXTURE_OR_TASK_MODULE, MIXTURE_OR_TASK_NAME must be the name of one SeqIO task or mixture."
            )
        self._provider = seqio_stream.find_provider(
            str(self.settings.mixture_or_task_module), self.settings.mixture_or_task_name
        )
        self._tasks = seqio_stream.subtasks(self._provider)
        if missing := [task.name for task in self._tasks if "train" not in task.splits]:
            if not self.settings.skip_missing or len(missing) == len(self._tasks):
                raise T0xError(f"These SeqIO tasks have no train split: {', '.join(missing)}.")
            log.warning("Going on without the tasks that have no train split: %s.", ", ".join(missing))
        trained = [task for task in self._tasks if task.name not in missing]
        self.datasets = sorted({task.source.task.dataset.name for task in trained if hasattr(task.source, "task")})
        self.description = {"tasks": [task.name for task in trained], "missing": missing, "shards": self.shards}

    def vocabulary(self, model: Model) -> Vocabulary | Tokenizer | None:
        return self._seqio.provider_vocabulary(self._provider, model.vocabulary)

    def streams(self, model: Model) -> list[ExampleStream]:
        return [self._stream("train", model, self.settings.random_seed, (n, self.shards)) for n in range(self.shards)]

    def validation_examples(self, model: Model) -> list[Example]:
        if not any("validation" in task.splits for task in self._tasks):
            return []
        try:
            return list(itertools.islice(self._stream("validation", model, 0), self.settings.eval_sample))
        except T0xError as error:
            log.warning("No validation loss: %s", error)
            return []

    def _stream(self, split: str, model: Model, seed: int, shard: tuple[int, int] = (0, 1)) -> ExampleStream:
        lengths, vocab_size = self.settings.task_feature_lengths, model.config.vocab_size
        return self._seqio.SeqioStream(
            self._provider,
            split,
            lengths,
            vocab_size,
            seed,
            shard=shard,
            shuffle=self.settings.shuffle,
            negatives=self.settings.unlikelihood_weight > 0,
        )
