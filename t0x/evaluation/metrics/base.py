"""What a metric is."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from t0x.evaluation.named import Named
from t0x.evaluation.predictions import Prediction

if TYPE_CHECKING:
    from t0x.evaluation.settings import EvalSettings

Value = float | Mapping[str, float] | None


class Metric(Named):
    """A measure of a task's predictions, ranked or generated.

    For a mean over rows, define `score`. For any other figure, such as BLEU, define `count` and `compute`. Either may
    give one number, which takes the metric's name, or several by name. None means that the metric does not apply.

    Attributes:
        name: Its column in tables and files. By default, the class's name in snake case.
        headline: Which of its numbers stands for it. By default, the first.
        scale: Multiplies its numbers. The default shows a share in percent.
        higher_is_better: Which way a checkpoint is chosen by it.
        needs_target: Whether it is for labelled rows only.
    """

    headline: str | None = None
    scale: float = 100
    higher_is_better = True
    needs_target = True

    # Of t0x's own metrics:
    other_names: tuple[str, ...] = ()
    text_figures: tuple[str, ...] = ()  # The names of its numbers, if it is meant for generated text.
    datasets: tuple[str, ...] = ()  # Those that are known by it, whatever their P3 templates name.
    needs_its_method = False  # Whether it reads details that only a method which reports it saves.
    supported_settings: frozenset[str] = frozenset()

    def score(self, prediction: Prediction) -> Value:
        """One row's value. The task's is the mean, in which an invalid row counts as 0 if higher is better."""
        return None

    def count(self, prediction: Prediction, totals: Counter[Any]) -> None:
        """Adds one row's counts to its task's `totals`, under any keys."""

    def compute(self, totals: Counter[Any]) -> Value:
        """The task's value, from the counts of all its rows."""
        return None

    @property
    def counts_invalid_rows(self) -> bool:
        return self.higher_is_better

    def with_settings(self, settings: "EvalSettings") -> "Metric":
        return self

    def figures(self, value: Value) -> dict[str, float]:
        """What `score` or `compute` gave, by name and scaled."""
        if value is None:
            return {}
        named = value.items() if isinstance(value, Mapping) else [(self.name, value)]
        return {name: float(number) * self.scale for name, number in named if number is not None}


class FunctionMetric(Metric):
    """A user's plain function, as a metric's `score`."""

    def __init__(self, function: Callable[[Prediction], Value]) -> None:
        self._function = function
        self.name = getattr(getattr(function, "func", function), "__name__", type(function).__name__).strip("<>")

    def score(self, prediction: Prediction) -> Value:
        return self._function(prediction)
