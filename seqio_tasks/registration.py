"""Builds the SeqIO objects from t0x's catalog."""

import functools
import os
from typing import Any

import seqio

from seqio_tasks import metrics
from seqio_tasks.preprocessors import (
    NEGATIVE,
    control_tokens,
    shorten_instances,
    space_out_sentinels,
    tokenize_escaped,
    trim_and_append_eos,
)
from seqio_tasks.source import PromptSource, RankSource, current_source
from t0x.prompts.flipping import SENTINELS
from t0x.prompts.p3 import p3
from t0x.settings import FeatureLengths
from t0x.tasks.dataset_tasks import tasks_of, variants_of
from t0x.tasks.labels import Reading
from t0x.tasks.mixtures import MAX_EXAMPLES, MIXTURES, catalog_tasks, mixture_tasks, training_rate
from t0x.tasks.own import own_dataset
from t0x.tasks.splits import require_tasks
from t0x.tasks.task import SCORE_EVAL, Task
from t0x.tokens.t5_encoding import T5Encoding
from t0x.tokens.vocabulary import Vocabulary, t5_vocabulary_file

_NO_LIMIT = 2**30


class CatalogTask(seqio.Task):
    def get_dataset(self, sequence_length: Any = None, *arguments: Any, **options: Any) -> Any:
        """SeqIO would keep a small task in memory, and so repeat its first epoch's order and draws for ever."""
        lengths = {name: (sequence_length or {}).get(name) or _NO_LIMIT for name in ("inputs", "targets")}
        self.source.encoding = _encoding(FeatureLengths(**lengths), control_tokens())
        return super().get_dataset(sequence_length, *arguments, **options | {"try_in_mem_cache": False})


class CatalogMixture(seqio.Mixture):
    """Reports all of its missing data at once."""

    def get_dataset(self, sequence_length: Any = None, split: str = "train", *arguments: Any, **options: Any) -> Any:
        if not options.get("use_cached", arguments[:1] == (True,)):
            tasks = [task.source.task for task in self.tasks]
            require_tasks([task for task in tasks if split in task.dataset.splits], split, current_source())
        return super().get_dataset(sequence_length, split, *arguments, **options)


def register_catalog() -> None:
    earlier = _registered_names()
    for task in catalog_tasks():
        for variant in (task, *variants_of(task)):
            _register_task(variant)
    available = set(p3().datasets)  # A template folder of the user's may cover only some datasets.
    for name, mixture in MIXTURES.items():
        if all(dataset.name in available or not dataset.in_p3 for dataset in mixture.datasets):
            seqio.MixtureRegistry.add(
                name, [_member(name, task) for task in mixture_tasks(name)], mixture_cls=CatalogMixture
            )
    for name in _registered_names() - earlier:  # t0x evaluates these directly, and a user's through SeqIO.
        seqio.get_mixture_or_task(name).is_in_catalog = True


def _registered_names() -> set[str]:
    return {*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()}


def register(name: str, data: Any, templates: Any, labels: Reading | None = None) -> list[str]:
    """Registers a task for each of your templates, and all of them as the mixture `name`. Returns the tasks' names.

    `data` is a table of training rows, or a dict of tables by split.
    """
    tasks = tasks_of(own_dataset(data, templates, name, labels, split="train"))
    for variant in (variant for task in tasks for variant in (task, *variants_of(task))):
        _register_task(variant)
    seqio.MixtureRegistry.add(name, [task.name for task in tasks], default_rate=1.0, mixture_cls=CatalogMixture)
    return [task.name for task in tasks]


def _member(mixture: str, task: Task) -> tuple[str, Any]:
    if mixture.endswith(SCORE_EVAL):
        return task.name + SCORE_EVAL, _evaluation_rate
    return task.name, training_rate(task)


def _evaluation_rate(task: seqio.Task) -> float:
    return min(task.source.num_input_examples(task.source.task.dataset.default_split), MAX_EXAMPLES)


@functools.cache
def vocabulary() -> seqio.Vocabulary:
    path = os.environ.get("T0X_VOCABULARY") or t5_vocabulary_file()
    return seqio.SentencePieceVocabulary(path, 0 if Vocabulary.from_file(path).holds_sentinels else SENTINELS)


@functools.lru_cache(8)
def _encoding(lengths: FeatureLengths, control_tokens: bool) -> T5Encoding:
    """By the paper's protocol, whatever the model: no EOS on the input."""
    return T5Encoding(Vocabulary(vocabulary().sp_model), lengths, control_tokens=control_tokens)


def _register_task(task: Task) -> None:
    features = {
        "inputs": seqio.Feature(vocabulary(), add_eos=task.direction != "direct"),
        "targets": seqio.Feature(vocabulary(), add_eos=True),
    }
    negatives = {NEGATIVE + name: feature for name, feature in features.items()} if task.variant else {}
    steps = [
        space_out_sentinels,
        seqio.preprocessors.tokenize,
        tokenize_escaped,
        seqio.CacheDatasetPlaceholder(required=False),
        *[shorten_instances] * (task.direction == "flipped"),
    ]
    # SeqIO's own step where it serves: with any other, `seqio.Evaluator` cannot work out the lengths by itself.
    add = functools.partial(
        seqio.TaskRegistry.add, task_cls=CatalogTask, preprocessors=[*steps, seqio.preprocessors.append_eos_after_trim]
    )
    add_task = functools.partial(add, preprocessors=[*steps, trim_and_append_eos]) if negatives else add
    generation = metrics.for_generation(task.template) if task.direction == "direct" else []
    add_task(task.name, PromptSource(task), features | negatives, postprocess_fn=metrics.as_text, metric_fns=generation)
    if task.template.answer_choices and task.variant != "direct":
        twin, ranking = task.name + SCORE_EVAL, [metrics.rank_classification]
        add(twin, RankSource(task), features, postprocess_fn=metrics.as_candidate, metric_fns=ranking)
