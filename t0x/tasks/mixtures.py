"""Mixtures with their rates, and the lookup of tasks by name."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, cast, get_args

from t0x.errors import T0xError, unknown_name
from t0x.prompts.p3 import p3
from t0x.tasks.catalog import CATALOG, FAMILIES, Dataset, Role, datasets_with, find_dataset
from t0x.tasks.dataset_tasks import bare_tasks_of, original_tasks_of, ranked_tasks_of, tasks_of, variants_of
from t0x.tasks.task import SCORE_EVAL, Direction, Sharing, Task

log = logging.getLogger(__name__)

MAX_EXAMPLES = 500_000
_FLAN_MAX_EXAMPLES = 3_000
SELECTION_MIXTURE = "t0_train_score_eval"

Pick = Callable[[Dataset], list[Task]]
Own = Mapping[str, Dataset]  # The user's datasets, by name.
_NO_OWN: Own = {}

# Training sets that t-zero leaves out of checkpoint selection.
_NOT_FOR_SELECTION = frozenset(
    {
        "adversarial_qa/dbert", "adversarial_qa/dbidaf", "amazon_polarity", "app_reviews", "dbpedia_14", "dream",
        "duorc/ParaphraseRC", "gigaword", "imdb", "multi_news", "paws/labeled_final", "samsum", "trec", "wiki_bio",
        "wiki_hop/original",
    }
)  # fmt: skip
_FLIPPED_4 = "paws/labeled_final ag_news imdb cos_e/v1.11".split()
_FLIPPED_8 = _FLIPPED_4 + "glue/qqp dbpedia_14 rotten_tomatoes social_i_qa".split()
_FLIPPED_20 = (
    _FLIPPED_8
    + """glue/mrpc amazon_polarity yelp_review_full app_reviews dream quail quartz wiqa cosmos_qa qasc
quarel sciq""".split()
)


def training_rate(task: Task, rows_at_hand: int = 0, is_sample: bool = False) -> float:
    """Its mixture's rate, or t-zero's: only a dataset over the cap has its size divided among its templates.

    `rows_at_hand` stands in for the published size if the catalog has none, or if the run trains on a sample.
    """
    size = rows_at_hand if is_sample else task.dataset.train_size or rows_at_hand
    if task.rate:
        return task.rate
    if task.sharing and task.dataset.train_size:
        return min(size, task.sharing.cap) / task.sharing.tasks
    return MAX_EXAMPLES // len(tasks_of(task.dataset)) if size > MAX_EXAMPLES else size


def _sharing(tasks: Sequence[Task], cap: int) -> list[Task]:
    """One dataset's tasks, sharing its size, so that more templates do not give it more weight."""
    return [dataclasses.replace(task, sharing=Sharing(cap, len(tasks))) for task in tasks]


def _tasks_with_choices(dataset: Dataset) -> list[Task]:
    return [task for task in tasks_of(dataset) if task.template.answer_choices]


def _selection_tasks(dataset: Dataset) -> list[Task]:
    return [] if dataset.name in _NOT_FOR_SELECTION else ranked_tasks_of(dataset)


def _classification_tasks(variant: Direction) -> Pick:
    """The Flipped paper's templates. Its baselines train on the same ones."""

    def pick(dataset: Dataset) -> list[Task]:
        tasks = [task for task in _tasks_with_choices(dataset) if "accuracy" in map(str.lower, task.template.metrics)]
        if variant == "flipped":
            for reason in filter(None, (task.why_not_flippable for task in tasks)):
                log.info("Left out: %s", reason)
            tasks = [task for task in tasks if not task.why_not_flippable]
        return _sharing([dataclasses.replace(task, variant=variant) for task in tasks], MAX_EXAMPLES)

    return pick


class Mixture(NamedTuple):
    datasets: Sequence[Dataset]
    pick: Pick  # Chooses among a dataset's tasks.


def _named(names: Iterable[str]) -> list[Dataset]:
    return [CATALOG[name] for name in names]


_ALL_T0 = Role.T0 | Role.T0_PLUS | Role.T0_PLUS_PLUS

MIXTURES = {
    "t0_train": Mixture(datasets_with(Role.T0), tasks_of),
    "t0+_train": Mixture(datasets_with(Role.T0 | Role.T0_PLUS), tasks_of),
    "t0++_train": Mixture(datasets_with(_ALL_T0), tasks_of),
    "t0_train_one_og_prompt": Mixture(datasets_with(Role.T0), lambda dataset: original_tasks_of(dataset)[:1]),
    "t0_train_all_og_prompts": Mixture(datasets_with(Role.T0), original_tasks_of),
    "t0_eval_score_eval": Mixture(datasets_with(Role.HELD_OUT), ranked_tasks_of),
    SELECTION_MIXTURE: Mixture(datasets_with(Role.T0), _selection_tasks),
    "bias_fairness_eval_score_eval": Mixture(datasets_with(Role.BIAS), _tasks_with_choices),
    "bigbench_eval_score_eval": Mixture(datasets_with(Role.BIG_BENCH), tasks_of),
    "flipped_train": Mixture(_named(_FLIPPED_20), _classification_tasks("flipped")),
    "flipped_train_8": Mixture(_named(_FLIPPED_8), _classification_tasks("flipped")),
    "flipped_train_4": Mixture(_named(_FLIPPED_4), _classification_tasks("flipped")),
    "channel_train": Mixture(_named(_FLIPPED_20), _classification_tasks("channel")),
    "direct_train": Mixture(_named(_FLIPPED_20), _classification_tasks("direct")),
    "flan_train": Mixture(
        [dataset for dataset in datasets_with(_ALL_T0 | Role.HELD_OUT) if "train" in dataset.splits],
        lambda dataset: _sharing(tasks_of(dataset), _FLAN_MAX_EXAMPLES),
    ),
}


def mixture_tasks(name: str) -> list[Task]:
    return [task for dataset in MIXTURES[name].datasets for task in MIXTURES[name].pick(dataset)]


def catalog_tasks() -> list[Task]:
    """Every task of every dataset whose templates are at hand, without its variants."""
    available = set(p3().datasets)
    return [
        task
        for dataset in CATALOG.values()
        if dataset.name in available or not dataset.in_p3
        for task in (*tasks_of(dataset), *bare_tasks_of(dataset))
    ]


def datasets_named(name: str, own: Own = _NO_OWN) -> list[Dataset]:
    """The datasets that the name of a dataset or of a task family stands for; none for any other name."""
    if name in own:
        return [own[name]]
    if family := [dataset for dataset in CATALOG.values() if dataset.family == name]:
        return family
    return [find_dataset(name)] if name in CATALOG or name.startswith("bigbench/") or name in p3().datasets else []


def split_names(names: str | Iterable[str]) -> list[str]:
    listed = [
        name.strip() for name in (names if isinstance(names, str) else ",".join(names)).split(",") if name.strip()
    ]
    if not listed:
        raise T0xError("No task was named. Give a dataset, a task or a mixture; `t0x prompts list` shows them.")
    return listed


def find_tasks(names: str | Iterable[str], pick: Pick = tasks_of, own: Own = _NO_OWN) -> list[Task]:
    """The tasks that the names stand for, each once. `pick` says what a dataset stands for."""
    return list(dict.fromkeys(task for name in split_names(names) for task in _find(name, pick, own)))


def unnamed(own: Own, names: Sequence[str]) -> list[str]:
    """The user's datasets of which `names` has no task."""
    named = {task.dataset.name for task in find_tasks(names, own=own)} if own and names else set()
    return [name for name in own if name not in named]


def _find(name: str, pick: Pick, own: Own) -> list[Task]:
    if name in MIXTURES and name not in own:
        return mixture_tasks(name)
    if datasets := datasets_named(name, own):
        if tasks := [task for dataset in datasets for task in pick(dataset)]:
            return tasks
        if name in own:
            raise T0xError(f"No template of {name} has `answer_choices`. Add them, or use --method generate.")
        raise T0xError(f"{name} has no original-task template with choices. `t0x prompts list {name}` shows its tasks.")
    dataset_name, _, variant = name.rpartition("_")
    if variant in get_args(Direction) and datasets_named(dataset_name, own):
        return _find(dataset_name, _classification_tasks(cast(Direction, variant)), own)
    plain = {task.name: task for task in (*catalog_tasks(), *(task for d in own.values() for task in tasks_of(d)))}
    wanted = name.removesuffix(SCORE_EVAL)
    if task := plain.get(wanted):
        return [task]
    if task := plain.get(wanted.rpartition("_")[0]):
        if variants := [variant for variant in variants_of(task) if variant.name == wanted]:
            return variants
        if wanted.endswith("_flipped") and (why := task.why_not_flippable):
            raise T0xError(why)
    raise unknown_name("task, dataset or mixture", name, [*own, *MIXTURES, *FAMILIES, *CATALOG, *p3().datasets, *plain])
