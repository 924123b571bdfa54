"""An evaluation's rows, dealt out to teams of hosts. Each renders and answers only its own, at its own pace."""

import bisect
import itertools
import math
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import IO, TypeVar

from t0x.evaluation.examples import Unscored
from t0x.evaluation.queries import Asked
from t0x.evaluation.suite import Suite
from t0x.runtime import hosts
from t0x.scoring.scorer import Scorer

_ROWS_PER_EXCHANGE = 4096  # From all teams together, so that what a host gets at once does not grow with the pod.

Answer = TypeVar("Answer")


class Share:
    """This host's `suite` of rows, and the `scorer` for them. With one team, those are the ones that were given."""

    def __init__(self, suite: Suite, scorer: Scorer, unscored: Unscored) -> None:
        self._whole, self._team, self._unscored = suite, scorer.team, unscored
        self.suite, self.scorer = suite.share(scorer.team.number, scorer.team.count), scorer.apart()

    def gathered(
        self, own: Iterable[tuple[Asked, Answer]], as_line: Callable[[Answer], str], parse: Callable[[str], Answer]
    ) -> Iterator[tuple[int, Answer]]:
        """Every team's answers in the suite's order, each with its task's number. `unscored` is then every team's."""
        if self._team.count == 1:
            yield from ((asked.task_number, answer) for asked, answer in own)
            return
        with tempfile.TemporaryFile("w+") as spool:
            with hosts.failing_together():
                counts = self._write(spool, ((asked, as_line(answer)) for asked, answer in own))
            self._gather_unscored()
            spool.seek(0)
            for exchange in range(math.ceil(self._whole.row_count / _ROWS_PER_EXCHANGE)):
                by_team = self._team.gather(list(itertools.islice(spool, counts[exchange])))
                lines = (line.split(" ", 2) for lines in by_team for line in lines)
                for _, number, text in sorted(lines, key=lambda line: int(line[0])):
                    yield int(number), parse(text)

    def _write(self, spool: IO[str], own: Iterable[tuple[Asked, str]]) -> Counter[int]:
        """Each line starts with its row's place among all the suite's. Returns how many each exchange has."""
        tasks, counts = self._whole.tasks, Counter[int]()
        starts = list(itertools.accumulate((len(task.row_numbers) for task in tasks), initial=0))
        for (number, example, _), text in own:
            place = starts[number] + bisect.bisect_left(tasks[number].row_numbers, example.row)
            counts[place // _ROWS_PER_EXCHANGE] += 1
            print(place, number, text, file=spool)
        return counts

    def _gather_unscored(self) -> None:
        skipped, invalid = self._unscored.skipped, self._unscored.invalid
        by_team = self._team.gather([list(skipped.items()), list(invalid.items())])
        skipped.clear()
        invalid.clear()
        for own, _ in by_team:
            skipped.update(dict(own))
        rows = [(number, row) for _, own in by_team for number, rows in own for row in rows]
        for number, row in sorted(rows, key=lambda found: (found[0], found[1]["row"])):
            invalid[number].append(row)
