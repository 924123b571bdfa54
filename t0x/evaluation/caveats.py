"""What a reader must know before quoting a result."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from t0x.evaluation.exam import Exam
from t0x.evaluation.metrics import TaskResult
from t0x.models.model import Model
from t0x.tasks.catalog import Role


def caveats(exam: Exam, tasks: Sequence[TaskResult], model: Model) -> Iterator[str]:
    for name, value in model.trained_as.items():
        if (used := getattr(exam.settings, name)) != value:
            yield f"The model was trained with {name}={value}, and is evaluated with {name}={used}."
    if exam.missing:
        yield f"Left out for missing data: {', '.join(exam.missing)}."
    yield from (f"Left out: {reason}" for reason in exam.left_out)
    for dataset in dict.fromkeys(part.task.dataset for part in exam.parts):
        if dataset.name in model.trained_on:
            kind = "is a held-out dataset, but was" if dataset.role & Role.HELD_OUT else "was"
            yield f"* {dataset.name} {kind} in the training mixture: its score is not zero-shot."
    has_one_class = defaultdict(list)
    for task in tasks:
        if task.scored > 1:
            has_one_class[task.dataset, task.split].append(task.classes == 1)
        if not task.scored:
            yield f"{task.task} scored no row, and is not in its dataset's figures."
    for (name, split), verdicts in has_one_class.items():
        if all(verdicts):
            advice = (
                "Take a larger sample." if exam.settings.sample else "If the file is sorted by label, use --sample."
            )
            yield f"The scored rows of {name} {split} all have one class. {advice}"
    if invalid := sum(task.invalid for task in tasks):
        yield f"{invalid:,} invalid rows count as wrong; `invalid_rows` in results.json gives the causes."
    if unknown := sum(task.unknown_tokens for task in tasks):
        names = ", ".join(dict.fromkeys(task.dataset for task in tasks if task.unknown_tokens))
        yield f"{unknown:,} tokens of {names} stand for characters that the model's vocabulary lacks."
    if unfinished := sum(task.unfinished for task in tasks):
        yield f"{unfinished:,} answers reached TASK_FEATURE_LENGTHS['targets'] before they ended."
