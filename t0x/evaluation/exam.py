"""Everything that an evaluation will ask. Questions are made as they are needed, so their number costs no memory."""

import functools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from t0x.errors import T0xError
from t0x.evaluation.selection import select_tasks, with_default_method
from t0x.evaluation.settings import EvalSettings
from t0x.evaluation.shots import Exemplars
from t0x.prompts import variations
from t0x.prompts.letters import letters_for, with_lettered_options
from t0x.prompts.template import Prompt
from t0x.tasks.mixtures import split_names, unnamed
from t0x.tasks.questions import Invalid, Question, ask
from t0x.tasks.shuffling import permute
from t0x.tasks.splits import Source, TaskRows, open_source, require_tasks
from t0x.tasks.task import Task
from t0x.tokens.encoding import Encoding, shortened


@dataclass(frozen=True)
class Exam:
    settings: EvalSettings
    parts: list[TaskRows]
    shot_parts: dict[Task, TaskRows]
    missing: list[str]
    left_out: list[str]

    def row_numbers(self, part: TaskRows) -> Sequence[int]:
        """The same rows for every template of a split. A larger sample contains a smaller one."""
        settings, count = self.settings, part.rows.count
        if settings.sample and settings.sample < count:
            return _sample(settings.sample, count, f"{settings.random_seed}/{part.task.dataset.name}/{part.split}")
        return range(min(count, settings.limit or count))

    def questions(self, part: TaskRows, encoding: Encoding | None) -> Iterator[Question | Invalid | None]:
        """For each row, and None where the template does not apply. With no encoding, tokens are not looked at."""
        settings, shot_part = self.settings, self.shot_parts.get(part.task)
        exemplars = Exemplars(shot_part, settings) if shot_part else None
        with_choices = settings.method != "generate"
        for index in self.row_numbers(part):
            asked = ask(
                part, index, settings.random_seed, with_choices=with_choices, with_target=not settings.unlabelled
            )
            if not isinstance(asked, Question):
                yield asked
                continue
            shots = (
                [self._varied(shot, shot_part or part, None) for shot in exemplars.draw(part.split, index)]
                if exemplars
                else []
            )
            question = Question(index, self._varied(asked, part, encoding), tuple(shots))
            cause = _why_indistinct(question.choices, encoding) if encoding and with_choices else None
            yield Invalid(index, cause) if cause else question

    def check(self, encoding: Encoding | None) -> None:
        """Raises what can be found before the weights load: in each task's first question, and in all a user's rows."""
        has_question, invalid = False, []
        for part in self.parts:
            for question in self.questions(part, encoding):
                if isinstance(question, Invalid):
                    invalid.append(part.fault(*question))
                    if part.task.is_strict:
                        raise invalid[-1]
                elif question:
                    has_question = True
                    if not (part.task.is_strict and encoding):
                        break
            else:
                del invalid[1:]
        if not has_question:
            names = ", ".join(
                dict.fromkeys(f"{part.task.template.name!r} to {part.task.dataset.name}" for part in self.parts)
            )
            cause = invalid[0] if invalid else f"The templates apply to none of the rows: {names}."
            raise T0xError(f"No row can be scored. {cause}")

    def _varied(self, question: Question, part: TaskRows, encoding: Encoding | None) -> Prompt:
        """A row is varied in the same way wherever it appears, so fixed shots stay a shared prefix."""
        settings, prompt = self.settings, question.prompt
        key = f"{settings.random_seed}/{part.task.dataset.name}/{part.split}/{question.row}"
        try:
            if settings.method == "mcp":
                letters_for(len(question.choices))
            if encoding:
                frame = functools.partial(with_lettered_options, options=question.choices)
                prompt = shortened(prompt, encoding, settings.direction, frame if settings.method == "mcp" else str)
            if settings.label_words:
                prompt = variations.swap_labels(prompt, settings.label_words)
        except T0xError as error:
            raise part.fault(question.row, error) from error
        if settings.corruption:
            prompt = variations.corrupt(prompt, settings.corruption, random.Random(f"{key}/corruption"))
        if settings.strong_shuffle:
            prompt = variations.strong_shuffle(prompt, random.Random(f"{key}/shuffle"))
        return prompt


def prepare_exam(settings: EvalSettings, source: Source | None = None) -> Exam:
    names = split_names(settings.tasks) if settings.tasks is not None else []
    if source is None:
        source = open_source(settings, names, settings.split if isinstance(settings.split, str) else "test")
        names += unnamed(source.own, names)
    if not names:
        raise T0xError("Name what to evaluate on: --tasks (MIXTURE_OR_TASK_NAME in gin), or --data with --templates.")
    settings = with_default_method(settings, names, source.own)
    tasks, left_out = select_tasks(settings, names, source.own)
    shot_split = settings.shot_split or {task.dataset.name: task.dataset.shot_split for task in tasks}
    opened = require_tasks(
        tasks,
        settings.split,
        source,
        skip_missing=settings.skip_missing,
        also=shot_split if settings.shots else None,
        with_target=not settings.unlabelled,
    )
    return Exam(settings, opened.found, opened.also, list(opened.missing), left_out)


@functools.lru_cache(4)
def _sample(size: int, count: int, key: str) -> list[int]:
    return sorted(permute(index, count, key) for index in range(size))


def _why_indistinct(choices: Sequence[str], encoding: Encoding) -> str | None:
    by_tokens: dict[tuple[int, ...], str] = {}
    for choice in choices:
        if not (tokens := encoding.as_seen(choice)):
            return f"the choice {choice!r} is empty as tokens"
        if (other := by_tokens.setdefault(tokens, choice)) != choice:
            return f"the choices {other[:200]!r} and {choice[:200]!r} become the same tokens"
    return None
