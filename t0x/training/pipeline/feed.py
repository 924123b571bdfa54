"""The data of a run, from tasks with templates, from a corpus, or from a user's SeqIO registration."""

import functools
import itertools
import logging
import math
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from t0x.checkpoints.conventions import as_trained
from t0x.errors import T0xError, unknown_name
from t0x.evaluation.metrics import check_metric_names
from t0x.models.model import Model
from t0x.tasks.catalog import FAMILIES, Role
from t0x.tasks.mixtures import find_tasks, split_names, unnamed
from t0x.tasks.own_task import OwnTask
from t0x.tasks.rates import Entry, Mixing
from t0x.tasks.shuffling import hash_to_int
from t0x.tasks.splits import Source, TaskRows, open_source, open_tasks, require_tasks
from t0x.tasks.task import Direction, Task
from t0x.tokens.tokenizer import AnyVocabulary
from t0x.training.pipeline.checking import OWN_PROMPTS, check_examples, notes
from t0x.training.pipeline.examples import Example, ExampleStream
from t0x.training.pipeline.mixing import MixtureStream, for_choices, has_examples
from t0x.training.pipeline.prefix_lm import PrefixStream, check_corpus, read_corpus
from t0x.training.settings import TrainSettings

log = logging.getLogger(__name__)

_MAX_STREAMS = 64
_FOR_TASKS = ("held_out_family", "mixing_temperature", "mixing_rate", "train_sample")
_CHECKED_SEQIO_EXAMPLES = 200


class Feed(Protocol):
    datasets: list[str]  # Those with templates that it trains on.
    description: dict[str, Any]  # What a resumed run must find unchanged.
    direction: Direction  # That of its tasks, if they all have the same.

    def vocabulary(self, model: Model) -> AnyVocabulary | None: ...
    def validation_examples(self, model: Model) -> list[Example]: ...

    def taught(self, model: Model, resumed_format: int = 0) -> Model:
        """The model with the vocabulary and the conventions of this data, for the other methods and to be stored.

        `resumed_format` is the format of the model directory, if the run is resumed.
        """

    def check(self, model: Model, with_choices: bool = False, quick: bool = False) -> list[str]:
        """Raises for rows that are refused, and returns notes on what is cut or lost. `model` needs no weights.

        A user's rows are checked up to as many as the run will meet, or only a few if `quick`, as on resuming.
        """

    def streams(self, model: Model, with_choices: bool = False) -> list[ExampleStream]:
        """`with_choices` fills each example's `wrong_choices`."""


def training_source(settings: TrainSettings) -> Source:
    mixture = split_names(settings.mixture_or_task_name) if settings.mixture_or_task_name else []
    evaluated = [x for names in (settings.eval_tasks, settings.final_eval_tasks) if names for x in split_names(names)]
    source = open_source(settings, mixture, "train", evaluated)
    if source.own and _is_seqio(settings):
        raise T0xError("With MIXTURE_OR_TASK_MODULE, register your data in that module with `seqio_tasks.register`.")
    if mixture or (settings.corpus and settings.data is None):
        for name in unnamed(source.own, mixture + evaluated):
            advice = "Add it there, or set that to None to train on your data alone." if mixture else "CORPUS is set."
            raise T0xError(
                f"Your dataset {name!r} is not in MIXTURE_OR_TASK_NAME, which is {settings.mixture_or_task_name!r}, "
                f"and is not evaluated. {advice}"
            )
    if settings.corpus and not evaluated:
        _refuse(settings, "is for tasks, and with CORPUS none is named", "data_source", "download_missing")
    return source


def open_feed(settings: TrainSettings, source: Source, host_groups: int = 1) -> Feed:
    if settings.corpus:
        return CorpusFeed(settings)
    return SeqioFeed(settings, host_groups) if _is_seqio(settings) else CatalogFeed(settings, source)


def _is_seqio(settings: TrainSettings) -> bool:
    """`seqio_tasks` registers the catalog, which reads faster directly."""
    return settings.mixture_or_task_module not in (None, "seqio_tasks")


def _refuse(settings: TrainSettings, reason: str, *names: str) -> None:
    for name in (name for name in names if not settings.is_default(name)):
        raise T0xError(f"{settings.macro(name)} {reason}.")


def _refuse_choices(with_choices: bool, data: str) -> None:
    if with_choices:
        raise T0xError(f"The objective scores each of a question's choices, and {data} has none.")


def _one_direction(directions: set[Direction]) -> Direction:
    return next(iter(directions)) if len(directions) == 1 else "direct"


def _with_default_eos(settings: TrainSettings, input_eos: bool) -> TrainSettings:
    return settings.model_copy(update={"input_eos": input_eos}) if settings.input_eos is None else settings


def _stream_count(settings: TrainSettings) -> int:
    """It depends on the batch size alone, so the batches do not depend on the hardware."""
    if not settings.shuffle:
        raise T0xError("SHUFFLE = False is for SeqIO tasks of your own; other data is always shuffled.")
    return math.gcd(settings.batch_size, _MAX_STREAMS)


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
        Entry([task for task in find_tasks(names, own=source.own) if task.dataset.family != family], share)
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
        tasks = [task for entry in entries for task in entry.tasks]
        opened = require_tasks(tasks, "train", self.source, skip_missing=self.settings.skip_missing, for_training=True)
        self.parts, empty = self._weighed(entries, opened.found)
        self.datasets = sorted({part.task.dataset.name for part in self.parts})
        trained = {part.task for part in self.parts}
        self.direction = _one_direction({task.direction for task in trained})
        whole = [part for part in opened.found if part.task in trained]
        whole += self._validation_parts if self.settings.eval_period else []
        self.description = {
            "tasks": [part.task.name for part in self.parts],
            "missing": [*opened.missing, *empty],
            "rows": {f"{p.task.dataset.name} {p.split}": [p.rows.count, p.rows.checksum] for p in whole},
            "templates": self._by_dataset(lambda task: (task.template.jinja, task.template.answer_choices)),
        }
        if self.settings.mixing_rate:  # The settings record the function, but not what it does.
            self.description["rates"] = self._by_dataset(lambda task: f"{task.rate:.9g}")

    def vocabulary(self, model: Model) -> AnyVocabulary | None:
        model.encoding(self.settings)  # Raises if there is none.
        return model.vocabulary

    def taught(self, model: Model, resumed_format: int = 0) -> Model:
        self.vocabulary(model)
        return as_trained(model, self.settings, self.direction, resumed_format)

    def check(self, model: Model, with_choices: bool = False, quick: bool = False) -> list[str]:
        validated = (
            [part for part in self._validation_parts if part.task.is_strict] if self.settings.eval_period else []
        )
        for task in (part.task for part in self.parts if part.task.is_strict):
            check_metric_names(task.template)
        steps = self.settings.train_steps_relative or (self.settings.train_steps or 0) - model.step
        prompts = 0 if quick else max(OWN_PROMPTS, steps * self.settings.batch_size)
        counts = check_examples(self._parts(model, with_choices) + validated, model.encoding(self.settings), prompts)
        return list(notes(counts, self.settings.task_feature_lengths))

    def streams(self, model: Model, with_choices: bool = False) -> list[ExampleStream]:
        shared = self._parts(model, with_choices), model.encoding(self.settings), self.settings.random_seed
        negatives = self.settings.unlikelihood_weight > 0
        return [MixtureStream(*shared, number, self._count, negatives, with_choices) for number in range(self._count)]

    def validation_examples(self, model: Model) -> list[Example]:
        stream = MixtureStream(self._validation_parts, model.encoding(self.settings), seed=0)
        return list(itertools.islice(stream, self.settings.eval_sample)) if self._validation_parts else []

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
        tasks = [part.task for part in self.parts if "validation" in part.task.dataset.splits]
        tasks = [task for task in tasks if not task.dataset.role & Role.HELD_OUT]
        return list(filter(has_examples, open_tasks(tasks, "validation", self.source).found))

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


@dataclass
class CorpusFeed:
    settings: TrainSettings

    def __post_init__(self) -> None:
        if self.settings.mixture_or_task_name or self.settings.data is not None:
            raise T0xError("A run trains on CORPUS or on tasks. Set MIXTURE_OR_TASK_NAME and DATA to None.")
        _refuse(self.settings, "is for tasks, and a run with CORPUS trains on none", *_FOR_TASKS)
        if _is_seqio(self.settings):
            raise T0xError("A run trains on CORPUS or on tasks. Set MIXTURE_OR_TASK_MODULE to None.")
        self._count, self._rows = _stream_count(self.settings), read_corpus(str(self.settings.corpus))
        self.datasets: list[str] = []
        self.direction: Direction = "direct"
        self.description = {"tasks": ["prefix_lm"], "rows": {"the corpus": [self._rows.count, self._rows.checksum]}}

    def vocabulary(self, model: Model) -> AnyVocabulary:
        if model.max_positions is not None or model.vocabulary is None:
            raise T0xError(f"CORPUS adapts a T5 with its vocabulary, and {model.name} is not one.")
        return model.vocabulary

    def taught(self, model: Model, resumed_format: int = 0) -> Model:
        self.vocabulary(model)
        settings = self.settings if resumed_format else _with_default_eos(self.settings, True)  # As in T5.
        return as_trained(model, settings, self.direction, resumed_format)

    def check(self, model: Model, with_choices: bool = False, quick: bool = False) -> list[str]:
        _refuse_choices(with_choices, "a corpus")
        return check_corpus(self._rows, model.encoding(self.settings))

    def streams(self, model: Model, with_choices: bool = False) -> list[ExampleStream]:
        _refuse_choices(with_choices, "a corpus")
        shared = self._rows, self.vocabulary(model), self.settings.task_feature_lengths, self.settings.random_seed
        control_tokens = model.encoding(self.settings).settings_used["control_tokens"]
        input_eos = self.settings.input_eos is not False or model.conventions.resumes_format_1
        return [PrefixStream(*shared, number, self._count, control_tokens, input_eos) for number in range(self._count)]

    def validation_examples(self, model: Model) -> list[Example]:
        return []


@dataclass
class SeqioFeed:
    settings: TrainSettings
    shards: int  # One for each group of hosts.

    def __post_init__(self) -> None:
        from t0x.training.pipeline import seqio_stream

        _refuse(self.settings, "is for tasks that t0x mixes. Do the same in your SeqIO mixture itself", *_FOR_TASKS)
        for name in ("data_dir", "data_source", "download_missing"):  # For catalog tasks in the user's mixture.
            if not self.settings.is_default(name):
                os.environ[f"T0X_{name.upper()}"] = str(getattr(self.settings, name))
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
        own = (getattr(task.source, "task", None) for task in trained)
        self.direction = _one_direction({task.direction if task else "direct" for task in own})
        self.description = {"tasks": [task.name for task in trained], "missing": missing, "shards": self.shards}

    def vocabulary(self, model: Model) -> AnyVocabulary | None:
        return self._seqio.provider_vocabulary(self._provider, model.vocabulary)

    def taught(self, model: Model, resumed_format: int = 0) -> Model:
        if self.settings.chat_template:
            raise T0xError("CHAT_TEMPLATE is for tasks that t0x tokenizes, and a SeqIO task tokenizes its own text.")
        model = replace(model, vocabulary=self.vocabulary(model))
        settings = self.settings.model_copy(update={"chat_template": False})
        if model.max_positions is None and self.direction == "direct" and not resumed_format:
            settings = _with_default_eos(settings, self._provider.output_features["inputs"].add_eos)
        return as_trained(model, settings, self.direction, resumed_format)

    def check(self, model: Model, with_choices: bool = False, quick: bool = False) -> list[str]:
        """SeqIO hands over tokens that are already cut, so a feature that is full counts as cut."""
        _refuse_choices(with_choices, "a SeqIO task")
        lengths, name = self.settings.task_feature_lengths, str(self.settings.mixture_or_task_name)
        examples = list(itertools.islice(self._stream("train", model, 0), _CHECKED_SEQIO_EXAMPLES))
        counts = Counter(
            examples=len(examples),
            inputs=sum(len(example.inputs) >= lengths.inputs for example in examples),
            targets=sum(len(example.targets) >= lengths.targets for example in examples),
            characters=self._seqio.unknown_tokens(self._provider, examples),  # At least so many.
        )
        return list(notes({name: counts}, lengths))

    def streams(self, model: Model, with_choices: bool = False) -> list[ExampleStream]:
        _refuse_choices(with_choices, "a SeqIO task")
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
        is_old = model.conventions.resumes_format_1  # Then INPUT_EOS had no say, and text made control tokens.
        if is_old or self.settings.control_tokens:  # For catalog tasks in the user's mixture.
            os.environ["T0X_CONTROL_TOKENS"] = "1"
        return self._seqio.SeqioStream(
            self._provider,
            split,
            lengths,
            vocab_size,
            seed,
            shard=shard,
            shuffle=self.settings.shuffle,
            negatives=self.settings.unlikelihood_weight > 0,
            input_eos=None if is_old or self.direction != "direct" else self.settings.input_eos,
        )
