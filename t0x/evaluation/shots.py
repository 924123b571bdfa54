"""Few-shot exemplars: which ones a question gets, and how many of them fit."""

import bisect
import functools
import itertools
from collections.abc import Callable, Sequence

from t0x.errors import T0xError
from t0x.evaluation.settings import EvalSettings
from t0x.tasks.questions import Invalid, Question, ask
from t0x.tasks.shuffling import permute
from t0x.tasks.splits import TaskRows


class Exemplars:
    """Draws without replacement from one task's rows. All templates of a dataset draw the same rows for a question."""

    def __init__(self, part: TaskRows, settings: EvalSettings) -> None:
        self._part, self._settings = part, settings
        self._asked = functools.lru_cache(4096)(self._ask)

    def _ask(self, index: int) -> list[Question]:
        asked = ask(self._part, index, self._settings.random_seed, with_choices=self._settings.method != "generate")
        if isinstance(asked, Invalid) and self._part.task.is_strict:
            raise self._part.fault(*asked)
        return [asked] if isinstance(asked, Question) else []

    def draw(self, split: str, row: int) -> list[Question]:
        part, settings = self._part, self._settings
        asker = None if settings.fixed_shots else row
        key = f"{settings.random_seed}/shots/{part.task.dataset.name}/{part.split}/{asker}"
        order = (permute(position, part.rows.count, key) for position in range(part.rows.count))
        others = (index for index in order if (part.split, index) != (split, row))
        shots = list(itertools.islice((shot for index in others for shot in self._asked(index)), settings.shots))
        if len(shots) < settings.shots:
            raise T0xError(
                f"{settings.shots} shots were asked for, but {part.task.dataset.name} {part.split} has only "
                f"{len(shots)} rows that can be one for the template {part.task.template.name!r}."
            )
        return shots


def with_shots(shots: Sequence[str], question: str) -> str:
    return "\n\n".join([*shots, question])


def shots_that_fit(shots: Sequence[str], question: str, fits: Callable[[str], bool]) -> Sequence[str]:
    """Drops whole shots, from the start."""
    if not shots or fits(with_shots(shots, question)):
        return shots
    return shots[
        bisect.bisect_left(range(len(shots)), True, key=lambda first: fits(with_shots(shots[first:], question))) :
    ]
