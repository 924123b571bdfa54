"""Examples drawn from many tasks at set rates, rendered and tokenized on demand."""

import bisect
import contextlib
import dataclasses
import itertools
import logging
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from t0x.errors import T0xError
from t0x.prompts.p3 import with_target_among_choices
from t0x.prompts.template import Prompt
from t0x.tasks.conversations import Conversation
from t0x.tasks.mixtures import training_rate
from t0x.tasks.questions import Invalid, Question, UnlabelledRowsError, ask
from t0x.tasks.shuffling import hash_to_int, permute
from t0x.tasks.source import TaskRows
from t0x.tasks.task import NO_LABEL
from t0x.tokens.encoding import Encoding, Pair, shortened
from t0x.training.pipeline.conversations import conversation_examples
from t0x.training.pipeline.examples import Example

log = logging.getLogger(__name__)


class Visit(NamedTuple):
    """A row as training meets it in one epoch."""

    row: int
    prompt: Prompt
    answer: str
    wrong_answer: str | None  # Only for a variant task, and drawn anew at each visit.


def visit(
    part: TaskRows,
    position: int,
    seed: int,
    *,
    shuffle: bool,
    with_choices: bool = False,
    with_references: bool = False,
) -> Visit | None:
    """What is at `position` in a task's endless run of epochs, or None if that row is unfit for training.

    `with_choices` passes over a row whose target is not among its choices.
    """
    task, (epoch, index) = part.task, divmod(position, part.rows.count)
    if shuffle:
        index = permute(index, part.rows.count, f"{seed}/{task.name}/{epoch}")
    # T0 trained on the catalog's rows whatever their choices were.
    needs_choices = with_choices or (task.is_strict and bool(task.template.answer_choices))
    with_references |= with_choices or (task.is_strict and task.variant is not None)
    try:
        asked = ask(part, index, seed, epoch=epoch, with_choices=needs_choices, with_references=with_references)
    except UnlabelledRowsError:
        return None
    if isinstance(asked, Invalid):
        if task.is_strict:
            raise part.fault(*asked)
        log.debug("Skipped a row of %s: %s", task.name, asked.cause)
    if not isinstance(asked, Question):
        return None
    prompt = asked.prompt
    if task.variant is None:
        return Visit(index, prompt, prompt.target or NO_LABEL, None)
    if not ((wrong := _wrong_choices(prompt)) and prompt.target and prompt.target in asked.choices):
        return None
    return Visit(index, prompt, prompt.target, wrong[hash_to_int(seed, task.name, index, epoch) % len(wrong)])


def _wrong_choices(prompt: Prompt) -> list[str]:
    return [choice for choice in prompt.choices or () if choice and choice not in (prompt.target, *prompt.references)]


def fitted(part: TaskRows, found: Visit, encoding: Encoding | None) -> Prompt:
    """The prompt at a length that fits. A user's row is refused where evaluation would refuse it."""
    if not (part.task.is_strict and encoding):
        return found.prompt
    with blaming(part, found.row):  # Each of a conversation's answers keeps other turns, so all must be readable.
        is_whole = isinstance(found.prompt, Conversation)
        prompt = found.prompt if is_whole else shortened(found.prompt, encoding, part.task.direction)
    if cause := encoding.why_unusable(prompt, bool(prompt.choices)):
        raise part.fault(found.row, cause)
    return prompt


@contextlib.contextmanager
def blaming(part: TaskRows, row: int) -> Iterator[None]:
    """Gives an error the place of the row that caused it."""
    try:
        yield
    except T0xError as error:
        raise part.fault(row, str(error).rstrip(".")) from error


def has_examples(part: TaskRows, with_choices: bool = False) -> bool:
    # Shuffled, because a file sorted by label may keep the rows that a template applies to until last.
    return any(visit(part, position, 0, shuffle=True, with_choices=with_choices) for position in range(part.rows.count))


def for_choices(part: TaskRows) -> TaskRows:
    """The task as an objective that scores every choice can train on it."""
    task, need = part.task, "The objective scores each of a question's choices"
    if not task.template.answer_choices:
        raise T0xError(f"{need}, and {task.name} has none. Name tasks that have `answer_choices`.")
    if task.direction != "direct":
        raise T0xError(f"{need} after the same input, and {task.name} is a {task.direction} task.")
    part = dataclasses.replace(part, task=dataclasses.replace(task, template=with_target_among_choices(task.template)))
    if not has_examples(part, with_choices=True):
        raise T0xError(f"{need}, and the targets of {task.name} are never among its choices.")
    return part


class MixtureStream:
    """Stream `number` of `count`, which take turns along each task's epochs and so share no example.

    As in SeqIO, a rate is a task's share of the examples, however many rows its template skips. `negatives` adds a
    variant task's example with a wrong label, and `with_choices` every wrong choice, for tasks from `for_choices`.
    A conversation is one draw, however many examples it makes.
    """

    def __init__(
        self,
        parts: Sequence[TaskRows],
        encoding: Encoding,
        seed: int,
        number: int = 0,
        count: int = 1,
        negatives: bool = False,
        with_choices: bool = False,
    ) -> None:
        self._parts, self._encoding, self._seed, self._number, self._count = parts, encoding, seed, number, count
        self._cumulative_rates = list(itertools.accumulate(training_rate(part.task, part.rows.count) for part in parts))
        self._negatives, self._with_choices = negatives, with_choices
        self._draws = 0
        self._visits = [0] * len(parts)
        self._drawn: deque[Example] = deque()

    def __iter__(self) -> Iterator[Example]:
        while True:
            if not self._drawn:
                point = hash_to_int(self._seed, self._number, self._draws) / 2**64 * self._cumulative_rates[-1]
                self._draws += 1
                self._drawn += self._examples(*self._next_of(bisect.bisect_left(self._cumulative_rates, point)))
            yield self._drawn.popleft()

    def _next_of(self, task: int) -> tuple[TaskRows, Visit]:
        while True:
            position = self._visits[task] * self._count + self._number
            self._visits[task] += 1
            if found := visit(self._parts[task], position, self._seed, shuffle=True, with_choices=self._with_choices):
                return self._parts[task], found

    def _examples(self, part: TaskRows, found: Visit) -> list[Example]:
        prompt, task = fitted(part, found, self._encoding), part.task
        if isinstance(prompt, Conversation):
            with blaming(part, found.row):
                return list(conversation_examples(prompt, self._encoding))

        def pair(answer: str) -> Pair:
            try:
                return self._encoding.training_pair(prompt, answer, task.direction)
            except T0xError as error:
                raise T0xError(f"An example of {task.name} cannot be made: {error}.") from error

        right = pair(found.answer)
        example = Example(right.context, right.continuation)
        if self._negatives and found.wrong_answer:
            wrong = pair(found.wrong_answer)
            example = example._replace(negative_inputs=wrong.context, negative_targets=wrong.continuation)
        if self._with_choices:
            others = [pair(choice) for choice in dict.fromkeys(_wrong_choices(prompt))]
            # In a decoder-only model, the longest choice leaves the least room for the input.
            inputs = min((one.context for one in (right, *others)), key=len)
            example = example._replace(inputs=inputs, wrong_choices=tuple(one.continuation for one in others))
        return [example]

    def get_state(self) -> Any:
        return {"draws": self._draws, "visits": list(self._visits), "drawn": list(self._drawn)}

    def set_state(self, state: Any) -> None:
        self._draws, self._visits = state["draws"], list(state["visits"])
        self._drawn = deque(map(Example.from_json, state.get("drawn", ())))
