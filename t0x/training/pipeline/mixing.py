"""Examples drawn from many tasks at set rates, rendered and tokenized on demand."""

import bisect
import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from t0x.errors import T0xError
from t0x.prompts.template import Prompt, RenderError
from t0x.tasks.mixtures import training_rate
from t0x.tasks.questions import why_unanswerable
from t0x.tasks.shuffling import hash_to_int, permute
from t0x.tasks.splits import TaskRows
from t0x.tasks.task import NO_LABEL, Task
from t0x.tokens.encoding import Encoding, shortened
from t0x.training.pipeline.examples import Example

log = logging.getLogger(__name__)

_CHECKED_ROWS = 1000


class Lesson(NamedTuple):
    prompt: Prompt
    answer: str
    wrong_answer: str | None  # Only for a variant task, and drawn anew at each visit.


def visit(part: TaskRows, position: int, seed: int, *, shuffle: bool) -> Lesson | None:
    """What is at `position` in a task's endless run of epochs, or None if that row is unfit for training."""
    task, (epoch, index) = part.task, divmod(position, part.rows.count)
    if shuffle:
        index = permute(index, part.rows.count, f"{seed}/{task.name}/{epoch}")
    try:
        prompt = task.render(part.rows.read(index), index, seed=seed, epoch=epoch)
        if task.is_strict and prompt and task.template.answer_choices and (cause := why_unanswerable(prompt)):
            raise RenderError(cause)
    except RenderError as error:
        if task.is_strict:
            raise part.fault(index, error) from error
        log.debug("Skipped a row of %s: %s", task.name, error)
        return None
    if prompt is None:
        return None
    if task.variant is None:
        return Lesson(prompt, prompt.target or NO_LABEL, None)
    wrong = [choice for choice in prompt.choices or () if choice and choice != prompt.target]
    if not (wrong and prompt.target and prompt.target in (prompt.choices or ())):
        return None
    return Lesson(prompt, prompt.target, wrong[hash_to_int(seed, task.name, index, epoch) % len(wrong)])


def has_examples(part: TaskRows) -> bool:
    for index in part.rows.spread(_CHECKED_ROWS) if part.task.is_strict else ():  # A bad row had better show now.
        visit(part, index, 0, shuffle=False)
    # Shuffled, because a file sorted by label may keep the rows that a template applies to until last.
    return any(visit(part, position, 0, shuffle=True) for position in range(part.rows.count))


class MixtureStream:
    """Stream `number` of `count`, which take turns along each task's epochs and so share no example.

    As in SeqIO, a rate is a task's share of the examples, however many rows its template skips.
    """

    def __init__(
        self,
        parts: Sequence[TaskRows],
        encoding: Encoding,
        seed: int,
        number: int = 0,
        count: int = 1,
        negatives: bool = False,
    ) -> None:
        self._parts, self._encoding, self._seed, self._number, self._count = parts, encoding, seed, number, count
        self._cumulative_rates = list(itertools.accumulate(training_rate(part.task, part.rows.count) for part in parts))
        self._negatives = negatives
        self._draws = 0
        self._visits = [0] * len(parts)

    def __iter__(self) -> Iterator[Example]:
        while True:
            point = hash_to_int(self._seed, self._number, self._draws) / 2**64 * self._cumulative_rates[-1]
            self._draws += 1
            yield self._next_of(bisect.bisect_left(self._cumulative_rates, point))

    def _next_of(self, task: int) -> Example:
        while True:
            position = self._visits[task] * self._count + self._number
            self._visits[task] += 1
            if lesson := visit(self._parts[task], position, self._seed, shuffle=True):
                return self._example(self._parts[task].task, lesson)

    def _example(self, task: Task, lesson: Lesson) -> Example:
        answers = [lesson.answer, *[lesson.wrong_answer] * self._negatives]
        try:
            prompt = shortened(lesson.prompt, self._encoding, task.direction)
            pairs = [self._encoding.training_pair(prompt, answer, task.direction) for answer in answers if answer]
        except T0xError as error:
            raise T0xError(f"An example of {task.name} cannot be made: {error}.") from error
        return Example(*(tokens for pair in pairs for tokens in (pair.context, pair.continuation)))

    def get_state(self) -> Any:
        return {"draws": self._draws, "visits": list(self._visits)}

    def set_state(self, state: Any) -> None:
        self._draws, self._visits = state["draws"], list(state["visits"])
