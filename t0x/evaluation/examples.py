"""Rows rendered as examples, with their shots and variations. They are made as needed, so they cost no memory."""

import dataclasses
import functools
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from t0x.errors import T0xError
from t0x.evaluation.settings import EvalSettings
from t0x.evaluation.shots import Exemplars
from t0x.evaluation.suite import Suite, SuiteTask
from t0x.prompts import variations
from t0x.prompts.template import Prompt, field_name
from t0x.tasks.questions import Invalid, Question, ask
from t0x.tasks.source import TaskRows
from t0x.tasks.task import Task
from t0x.tokens.encoding import Encoding, shortened


@dataclass(frozen=True)
class EvalExample:
    """One row under one template, as a method gets it.

    Attributes:
        row: The row's number in its split.
        prompt: What the template rendered: its `input`, its `target` (empty if unlabelled) and its `choices`.
        shots: Answered prompts to put before it.
    """

    row: int
    prompt: Prompt
    shots: tuple[Prompt, ...]
    lost_characters: int
    split: TaskRows = field(repr=False)
    settings: EvalSettings = field(repr=False)

    @property
    def task(self) -> Task:
        return self.split.task

    @property
    def choices(self) -> tuple[str, ...]:
        return self.prompt.choices or ()

    @property
    def fields(self) -> dict[str, Any]:
        """The row as it was read."""
        return dict(self.split.rows.read(self.row))

    @property
    def input_fields(self) -> list[str]:
        """The names of the text fields that the template prints before its target."""
        analysis = self.task.template.analysis
        paths = {name: (field_name(name),) for name, value in self.fields.items() if isinstance(value, str)}
        return [name for name, path in paths.items() if analysis.is_printed(path) and analysis.is_in_input(path)]

    def with_fields(self, changes: Mapping[str, Any]) -> "EvalExample | None":
        """The example with its input rendered from other values, or None if that is empty. Its choices stay."""
        prompt = self.task.render(
            self.fields | {**changes}, self.row, seed=self.settings.random_seed, with_target=False
        )
        if prompt is None:
            return None
        if self.settings.label_words:
            prompt = variations.swap_labels(prompt, self.settings.label_words)
        return dataclasses.replace(
            self, prompt=dataclasses.replace(prompt, target=self.prompt.target, choices=self.prompt.choices)
        )


class Skipped(NamedTuple):
    """A row that the template does not apply to."""

    row: int


@dataclass
class Unscored:
    """The rows that gave no example, by task number."""

    skipped: Counter[int] = field(default_factory=Counter)
    invalid: dict[int, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))


def make_examples(suite: Suite, encoding: Encoding, unscored: Unscored) -> Iterator[tuple[int, EvalExample]]:
    """Each with its task's number. A bad row of a user's stops the evaluation, and one of a catalog task is noted."""
    for number, task in enumerate(suite.tasks):
        for example in examples_of(task, encoding, suite.settings):
            if isinstance(example, EvalExample):
                yield number, example
            elif isinstance(example, Skipped):
                unscored.skipped[number] += 1
            elif task.task.is_strict:
                raise task.split.fault(*example)
            else:
                unscored.invalid[number].append(example._asdict())


def examples_of(
    task: SuiteTask, encoding: Encoding | None, settings: EvalSettings
) -> Iterator[EvalExample | Invalid | Skipped]:
    """One for each of the task's rows. With no encoding, tokens are not looked at."""
    split, with_choices = task.split, settings.method.needs_choices
    exemplars = Exemplars(task.shot_split, settings) if task.shot_split else None
    for row in task.row_numbers:
        question = ask(split, row, settings.random_seed, with_choices=with_choices, with_target=not settings.unlabelled)
        if not isinstance(question, Question):
            yield question or Skipped(row)
            continue
        prompt = _varied(question, split, encoding, settings)
        if encoding and (cause := encoding.why_unusable(prompt, with_choices)):
            yield Invalid(row, cause)
            continue
        drawn = exemplars.draw(split.split, question) if exemplars else []
        shots = tuple(_varied(shot, task.shot_split or split, None, settings) for shot in drawn)
        texts = (prompt.input, *question.choices * with_choices)
        yield EvalExample(
            row, prompt, shots, sum(map(encoding.lost_characters, texts)) if encoding else 0, split, settings
        )


def _varied(question: Question, split: TaskRows, encoding: Encoding | None, settings: EvalSettings) -> Prompt:
    """A row is varied in the same way wherever it appears, so fixed shots stay a shared prefix."""
    prompt, method = question.prompt, settings.method
    key = f"{settings.random_seed}/{split.task.dataset.name}/{split.split}/{question.row}"
    try:
        if encoding:
            frame = functools.partial(method.frame, choices=question.choices)
            prompt = shortened(prompt, encoding, method.direction, frame)
        if settings.label_words:
            prompt = variations.swap_labels(prompt, settings.label_words)
    except T0xError as error:
        raise split.fault(question.row, error) from error
    if settings.corruption:
        prompt = variations.corrupt(prompt, settings.corruption, random.Random(f"{key}/corruption"))
    if settings.strong_shuffle:
        prompt = variations.strong_shuffle(prompt, random.Random(f"{key}/shuffle"))
    return prompt
