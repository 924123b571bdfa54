"""Few-shot exemplars: which ones a question gets."""

import functools

from t0x.errors import T0xError
from t0x.evaluation.settings import EvalSettings
from t0x.prompts.template import Prompt
from t0x.tasks.questions import Invalid, Question, ask
from t0x.tasks.shuffling import permute
from t0x.tasks.source import TaskRows

_MOST_COPIES = 1000  # Or a split of one repeated row would be searched from end to end for every question.


class Exemplars:
    """Draws without replacement from one task's rows. All templates of a dataset draw the same rows for a question."""

    def __init__(self, split: TaskRows, settings: EvalSettings) -> None:
        self._split, self._settings = split, settings
        self._rendered = functools.lru_cache(4096)(self._render)

    def _render(self, index: int) -> Question | None:
        settings = self._settings
        shot = ask(self._split, index, settings.random_seed, with_choices=settings.method.needs_choices)
        if isinstance(shot, Invalid) and self._split.task.is_strict:
            raise self._split.fault(*shot)
        return shot if isinstance(shot, Question) else None

    def draw(self, split_name: str, question: Question) -> list[Question]:
        """Never the question's own row, nor a copy of it, even if it then gets fewer shots."""
        split, settings, own_text = self._split, self._settings, _text(question.prompt)
        asker = None if settings.fixed_shots else question.row
        key = f"{settings.random_seed}/shots/{split.task.dataset.name}/{split.split}/{asker}"
        shots: list[Question] = []
        copies = 0
        for index in (permute(position, split.rows.count, key) for position in range(split.rows.count)):
            if (split.split, index) == (split_name, question.row) or not (shot := self._rendered(index)):
                continue
            if _text(shot.prompt) == own_text:
                copies += 1
            else:
                shots.append(shot)
            if len(shots) == settings.shots or copies == _MOST_COPIES:
                return shots
        if len(shots) + copies < settings.shots:
            raise T0xError(
                f"{settings.shots} shots were asked for, but {split.task.dataset.name} {split.split} has only "
                f"{len(shots)} rows that can be one for the template {split.task.template.name!r}."
            )
        return shots


def _text(prompt: Prompt) -> tuple[list[str], set[str]]:
    """A stem such as "Which is true?" is another question under other choices."""
    return prompt.input.casefold().split(), set(prompt.choices or ())
