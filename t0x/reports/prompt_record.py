"""What a report keeps of one prompt's predictions: a few numbers for each row, and where to find the rest."""

import math
import zlib
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import Any

from t0x.evaluation.aggregation import TaskResult
from t0x.evaluation.metrics import ACCURACY, BY_NAME
from t0x.evaluation.metrics.base import Metric
from t0x.evaluation.predictions import Prediction

_MOST_LABELS = 50  # Generated answers with more different targets than this are not labels.
OTHER_ANSWERS = "(any other answer)"


def checksum(value: object) -> int:
    return zlib.crc32(str(value).encode(errors="replace"))


class LabelCounts:
    """How often each label is the target, and how often it is predicted."""

    def __init__(self) -> None:
        self._choices: Sequence[str] | None = None  # Of the first row.
        self._same_choices, self._most_choices = True, 0
        self._true: Counter[int | str | None] = Counter()  # By text, and by place among the choices.
        self._predicted: Counter[int | str | None] = Counter()

    def add(self, p: Prediction) -> None:
        self._choices = p.choices if self._choices is None else self._choices
        self._same_choices &= p.choices == self._choices or set(p.choices) == set(self._choices)
        if p.choices:
            self._most_choices = max(self._most_choices, len(p.choices))
            self._true[p.target] += 1
            self._predicted[p.prediction] += 1
        if self._same_choices and (p.choices or len(self._true) <= _MOST_LABELS):
            self._true[p.target_text] += 1
            self._predicted[p.predicted_text] += 1

    def counts(self) -> dict[str, tuple[int, int]]:
        """True and predicted. Where the choices change from row to row, a label is a place among them."""
        if not self._same_choices:
            return {f"choice {n + 1}": (self._true[n], self._predicted[n]) for n in range(self._most_choices)}
        if self._choices:
            return {text: (self._true[text], self._predicted[text]) for text in self._choices}
        targets = sorted(text for text in self._true if isinstance(text, str))
        if len(targets) > _MOST_LABELS or len(targets) == self._true.total():  # With no repeat, they are not labels.
            return {}
        found = {text: (self._true[text], self._predicted[text]) for text in targets}
        others = self._predicted.total() - sum(predicted for _, predicted in found.values())
        return found | ({OTHER_ANSWERS: (0, others)} if others else {})


class PromptRecord:
    """A prompt's outcome on each row. Its arrays have an entry for each of `rows`."""

    def __init__(self, task: TaskResult, metric: str, predictions: Sequence[Prediction]) -> None:
        """`metric` is the headline, as a `Split` names it. `predictions` are those of the whole run."""
        self.task, self.metric, self._predictions = task, metric, predictions
        self.rows, self._places = array("q"), array("q")
        self.values = array("d")  # Of the headline; NaN where it is not a mean over rows, or does not apply.
        # For a headline of t0x's own that is computed from counts, as BLEU is: the metric, and each row's counts.
        self.from_counts = own if (own := BY_NAME.get(metric)) and type(own).score is Metric.score else None
        self.counts: list[Counter[Any]] = []
        # Checksums. Row numbers alone do not show that two runs read the same data.
        self.inputs, self.targets, self.target_texts = array("I"), array("I"), array("I")
        self.answers, self.answer_texts = array("I"), array("I")
        self.is_wrong, self.partly_right = array("b"), 0
        self.labels = LabelCounts()
        self.first: Prediction | None = None
        self.has_final_scores = False
        self._guessed = 0.0  # The credit that picking choices at random would be expected to earn.

    def add(self, place: int, p: Prediction) -> None:
        """`place` is the prediction's, among those of the run."""
        self.rows.append(p.row)
        self._places.append(place)
        if self.metric == ACCURACY.name:  # Formats 1 and 2 do not save it for each row.
            self.values.append(ACCURACY.scale * p.credit)
        else:
            self.values.append((p.metrics or {}).get(self.task.metric, math.nan))
        if self.from_counts:
            self.counts.append(Counter())
            self.from_counts.count(p, self.counts[-1])
        self.inputs.append(checksum(p.input))
        self.targets.append(checksum(p.target))
        self.target_texts.append(checksum(p.target_text))
        self.answers.append(checksum(p.prediction))
        self.answer_texts.append(checksum(p.predicted_text))
        self.first = self.first or p
        self.has_final_scores |= p.final_scores is not None
        self.is_wrong.append(p.target is not None and not p.is_correct)
        self.partly_right += self.is_wrong[-1] and p.credit > 0
        if p.target is not None:
            self.labels.add(p)
            if p.choices:
                self._guessed += sum(p.credits or map(p.target_texts.__contains__, p.choices)) / len(p.choices)

    def prediction(self, index: int) -> Prediction:
        """That on `rows[index]`."""
        return self._predictions[self._places[index]]

    @property
    def is_ranked(self) -> bool:
        return self.first is not None and len(self.first.choices) > 1

    @property
    def chance(self) -> float | None:
        """The expected accuracy of a choice picked at random."""
        is_known = self.is_ranked and self.metric == ACCURACY.name
        return ACCURACY.scale * self._guessed / len(self.rows) if is_known else None

    @property
    def invalid_rows(self) -> list[int]:
        """Those that count as 0 in the headline."""
        counts = self.task.headline_rows > sum(not math.isnan(value) for value in self.values) and not self.from_counts
        return [invalid["row"] for invalid in self.task.invalid_rows] if counts else []

    @property
    def is_only_scored(self) -> bool:
        """As a SeqIO task's examples may be. Then no row is right or wrong."""
        return self.first is not None and len(self.first.choices) == 1 and self.first.target is None

    @property
    def constant(self) -> str | None:
        """What the prompt always predicts: one text or, where the choices vary by row, one place."""
        if self.first is None or len(self.rows) < 2 or self.is_only_scored:
            return None
        if self.answer_texts.count(self.answer_texts[0]) == len(self.rows):
            return f'always "{self.first.predicted_text}"'
        is_one_place = self.answers.count(self.answers[0]) == len(self.rows)
        return f"always choice {int(self.first.prediction) + 1}" if is_one_place else None
