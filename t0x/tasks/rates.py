"""Each task's rate in a training mixture, and the seeded sample of rows on which it may train."""

import functools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from t0x.errors import T0xError
from t0x.sources.rows import Rows
from t0x.tasks.mixtures import training_rate
from t0x.tasks.shuffling import permute
from t0x.tasks.task import Task


class Entry(NamedTuple):
    """Tasks that together have a share of the mixture, or all of it."""

    tasks: list[Task]
    share: float | None


@dataclass(frozen=True)
class Mixing:
    """The settings MIXING_TEMPERATURE, MIXING_RATE and TRAIN_SAMPLE."""

    temperature: float | None = None
    rate: Callable[[Task, int], float] | None = None
    sample: int | None = None

    def sampled(self, rows: Rows, task: Task, seed: int) -> Rows:
        """The same rows for all of a dataset's templates. A larger sample contains a smaller one."""
        if not self.sample or self.sample >= rows.count:
            return rows
        return rows.select(_sample(self.sample, rows.count, f"{seed}/{task.dataset.name}/{task.stored_split('train')}"))

    def check(self, entries: Sequence[Entry], rows: Mapping[Task, int]) -> None:
        """Refuses a setting that could change nothing. `rows` has the number at hand, for the tasks that have any."""
        most = max(rows.get(task, task.dataset.train_size) for entry in entries for task in entry.tasks)
        if self.sample and 0 < most < self.sample:
            raise T0xError(f"TRAIN_SAMPLE is {self.sample:,}, and no dataset has more than {most:,} training rows.")
        if self.rate and all(len(entry.tasks) < 2 for entry in entries):
            raise T0xError("MIXING_RATE would change nothing, since no task has another to be weighed against.")
        rates = ({self._rate(task, rows.get(task)) for task in entry.tasks} - {0} for entry in entries)
        if self.temperature not in (None, 1) and all(len(own) < 2 for own in rates):
            raise T0xError(
                "MIXING_TEMPERATURE would change nothing, since the tasks have equal rates, or shares that "
                "MIXTURE_OR_TASK_NAME sets."
            )

    def rates(self, entries: Sequence[Entry], rows: Mapping[Task, int]) -> dict[Task, float]:
        """Within an entry, tasks keep their rates among themselves."""
        rates: dict[Task, float] = {}
        for tasks, share in (entry for entry in entries if entry.tasks):
            own = [self._rate(task, rows.get(task)) for task in tasks]
            if self.rate and not any(own):
                raise T0xError(f"MIXING_RATE gives 0 for {tasks[0].name} and for every task that shares its entry.")
            if self.temperature and (highest := max(own)):  # T5's rule. Dividing first keeps the power finite.
                own = [(rate / highest) ** (1 / self.temperature) for rate in own]
            total = sum(own)
            rates |= {t: share * rate / total if share and rate else rate for t, rate in zip(tasks, own, strict=True)}
        return rates

    def _rate(self, task: Task, rows: int | None) -> float:
        size = task.dataset.train_size if rows is None else rows
        size = min(size, self.sample or size)
        if self.rate is None:
            return training_rate(task, size, is_sample=bool(self.sample))
        try:
            rate = self.rate(task, size)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # From inside the user's function.
                raise
            raise T0xError(f"MIXING_RATE is called with a task and its number of rows: {error}.") from error
        if not (isinstance(rate, numbers.Real) and 0 <= float(rate) < math.inf):
            raise T0xError(f"MIXING_RATE gave {rate!r} for {task.name}. A rate is a finite number, and not negative.")
        return float(rate)


@functools.lru_cache(4)
def _sample(size: int, count: int, key: str) -> list[int]:
    return sorted(permute(index, count, f"{key}/train sample") for index in range(size))
