"""The metrics, and which of them a task gets."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from t0x.errors import T0xError, unknown_name
from t0x.evaluation.metrics.accuracy import Accuracy
from t0x.evaluation.metrics.base import FunctionMetric, Metric
from t0x.evaluation.metrics.bleu import Bleu
from t0x.evaluation.metrics.letter_mass import LetterMass
from t0x.evaluation.metrics.macro_f1 import MacroF1
from t0x.evaluation.metrics.ppa import PPA
from t0x.evaluation.metrics.rouge import Rouge
from t0x.evaluation.metrics.squad import ExactMatch, Squad, TriviaQA
from t0x.evaluation.metrics.strict_accuracy import StrictAccuracy
from t0x.evaluation.named import unknown, users_own
from t0x.prompts.template import Template

ACCURACY = Accuracy()
# P3's templates name their metrics in no order, so the one that comes first here is the headline.
BUILT_IN: tuple[Metric, ...] = (
    ACCURACY,
    Squad(),
    ExactMatch(),
    TriviaQA(),
    Rouge(),
    Bleu(),
    MacroF1(),
    StrictAccuracy(),
    LetterMass(),
    PPA(),
)
BY_NAME = {name: metric for metric in BUILT_IN for name in (metric.name, *metric.other_names)}
TEXT_FIGURES = {name for metric in BUILT_IN for name in metric.text_figures}
OTHER_FIGURES = [metric.name for metric in BUILT_IN if not metric.text_figures]

# promptsource's names for metrics that t0x lacks. A user's copy of a P3 template may have them.
_UNSPECIFIED = "other"
_NOT_COMPUTED = set(
    """auc coqa_f1 edit_distance mean_reciprocal_rank mean_squared_error multirc pearson_correlation
    spearman_correlation""".split()
)


def as_metrics(given: Any) -> tuple[Metric, ...]:
    """From comma-separated names; or from names, objects, classes and functions, in a list or alone."""
    if isinstance(given, str):
        given = [name for name in given.split(",") if name.strip()]
    metrics = tuple(map(_as_metric, given if isinstance(given, list | tuple) else [given]))
    if len({metric.name for metric in metrics}) < len(set(map(id, metrics))):
        raise T0xError(f"Each metric needs a name of its own: {', '.join(metric.name for metric in metrics)}.")
    return metrics


def _as_metric(given: Any) -> Metric:
    if isinstance(given, str):
        if _key(given) not in BY_NAME:
            raise unknown("metric", given.strip(), BY_NAME, f"--gin.METRICS='[@{given.strip()}]'")
        return BY_NAME[_key(given)]
    is_function = callable(given) and not isinstance(given, type | Metric)
    metric = users_own(FunctionMetric(given) if is_function else given, Metric, BY_NAME)
    if type(metric).score is Metric.score and type(metric).compute is Metric.compute:
        raise T0xError(f"The metric {metric.name} defines neither `score` nor `compute`.")
    return metric


def check_metric_names(template: Template) -> None:
    """Refuses a user's template that names a metric which neither t0x nor promptsource knows."""
    known = {*BY_NAME, *_NOT_COMPUTED, _UNSPECIFIED}
    for name in () if template.from_p3 else (name for name in template.metrics if _key(name) not in known):
        raise T0xError(f"The {template} cannot be used. {unknown_name('metric', name, BY_NAME)}")


def template_metrics(template: Template, is_ranked: bool) -> list[Metric]:
    """Those that the template names, with its headline first. Accuracy is always among them."""
    check_metric_names(template)
    named = [BY_NAME[key] for key in map(_key, template.metrics) if key in BY_NAME]
    if template.from_p3 and is_ranked:
        named = []
    elif template.from_p3:
        usual = [metric for metric in BUILT_IN if template.dataset in metric.datasets and template.original_task]
        named = usual + sorted(named, key=BUILT_IN.index)
    elif is_ranked and named and named[0].text_figures:
        named.insert(0, ACCURACY)
    return distinct([*named, ACCURACY])


def not_computed(template: Template) -> list[str]:
    return [name for name in template.metrics if _key(name) in _NOT_COMPUTED]


def distinct(metrics: Iterable[Metric]) -> list[Metric]:
    """The first of those that give the same numbers."""
    by_figures: dict[Sequence[str], Metric] = {}
    for metric in metrics:
        by_figures.setdefault(
            metric.text_figures if metric.name in BY_NAME and metric.text_figures else metric.name, metric
        )
    return list(by_figures.values())


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())
