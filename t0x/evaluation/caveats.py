"""What a reader must know before quoting a result."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set

from t0x.evaluation.aggregation import TaskResult
from t0x.evaluation.metrics import not_computed
from t0x.evaluation.suite import Suite
from t0x.tasks.catalog import Role

_MOST_NAMED = 5


def caveats(suite: Suite, tasks: Sequence[TaskResult], trained_on: Sequence[str], measured: Set[str]) -> Iterator[str]:
    """`measured` has the names of the metrics that gave a number."""
    settings = suite.settings
    if suite.missing:
        yield f"Left out for missing data: {', '.join(suite.missing)}."
    yield from (f"Left out: {reason}" for reason in suite.left_out)
    for dataset in dict.fromkeys(one.task.dataset for one in suite.tasks):
        if dataset.name in trained_on:
            kind = "is a held-out dataset, but was" if dataset.role & Role.HELD_OUT else "was"
            yield f"* {dataset.name} {kind} in the training mixture: its score is not zero-shot."
    lacking = dict.fromkeys(name for one in suite.tasks for name in not_computed(one.task.template))
    if lacking and not settings.metrics and not settings.unlabelled:
        yield f"Some templates name metrics that t0x does not have: {', '.join(lacking)}."
    for metric in settings.metrics or ():
        if metric.name not in measured:
            yield f"The metric {metric.name} applies to none of these tasks."
    has_one_class = defaultdict(list)
    for task in tasks:
        if task.scored > 1:
            has_one_class[task.dataset, task.split].append(task.classes == 1)
        if not task.scored:
            yield f"{task.task} scored no row, and is not in its dataset's figures."
    for (name, split), verdicts in has_one_class.items():
        if all(verdicts):
            advice = "Take a larger sample." if settings.sample else "If the file is sorted by label, use --sample."
            yield f"The scored rows of {name} {split} all have one class. {advice}"
    if invalid := sum(task.invalid for task in tasks):
        yield f"{invalid:,} invalid rows count as wrong; `invalid_rows` in results.json gives the causes."
    if lost := sum(task.lost_characters for task in tasks):
        affected = dict.fromkeys(task.dataset for task in tasks if task.lost_characters)
        names = ", ".join(affected) if len(affected) <= _MOST_NAMED else f"{len(affected)} datasets"
        yield f"{lost:,} characters of {names} are not in the model's vocabulary, and were lost."
    if unfinished := sum(task.unfinished for task in tasks):
        limit = "MAX_TOKENS" if settings.max_tokens else "TASK_FEATURE_LENGTHS['targets']"
        yield f"{unfinished:,} answers reached {limit} before they ended."
