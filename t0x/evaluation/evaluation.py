"""What a job needs of its tasks, whether they have templates or are SeqIO's."""

from dataclasses import dataclass
from typing import Any, Protocol

from t0x.errors import T0xError
from t0x.evaluation.cache import OutputCache
from t0x.evaluation.pipeline import evaluate_suite, recorded_settings
from t0x.evaluation.queries import check_conventions, check_rows
from t0x.evaluation.results import Results
from t0x.evaluation.seqio_names import is_seqio_task
from t0x.evaluation.settings import EvalSettings
from t0x.evaluation.suite import Suite, open_suite
from t0x.models.model import Model
from t0x.scoring.scorer import Scorer
from t0x.tasks.mixtures import split_names
from t0x.tasks.source import Source
from t0x.tasks.task import Direction


class OpenedTasks(Protocol):
    """Tasks whose data is open, to be put to any number of models."""

    @property
    def settings(self) -> EvalSettings: ...

    @property
    def fingerprint(self) -> str:
        """Changes with the data, which the settings only name."""

    def check(self, model: Model | None) -> None:
        """Raises what is wrong with the rows, and with their tokens if there is a model. It needs no weights."""

    def recorded(self, model: Model, dtype: str) -> dict[str, Any]:
        """The settings, with what was used in place of each that was left to the model, the data or the machine."""


class Evaluation(OpenedTasks, Protocol):
    def run(self, scorer: Scorer, cache: OutputCache | None = None) -> Results: ...


@dataclass(frozen=True)
class SuiteEvaluation:
    """Of tasks with templates."""

    suite: Suite

    @property
    def settings(self) -> EvalSettings:
        return self.suite.settings

    @property
    def fingerprint(self) -> str:
        return self.suite.fingerprint

    def check(self, model: Model | None) -> None:
        if self.settings.return_all_decodes:
            raise T0xError("RETURN_ALL_DECODES is for the metrics of SeqIO tasks, and these tasks have templates.")
        if encoding := model.encoding(self.settings) if model else None:
            check_conventions(self.settings, encoding)
        check_rows(self.suite, encoding)

    def recorded(self, model: Model, dtype: str) -> dict[str, Any]:
        return recorded_settings(self.suite, model, dtype)

    def run(self, scorer: Scorer, cache: OutputCache | None = None) -> Results:
        return evaluate_suite(self.suite, scorer, cache)


def names_seqio_tasks(settings: EvalSettings) -> bool:
    kinds = {is_seqio_task(settings, name): name for name in (split_names(settings.tasks) if settings.tasks else ())}
    if len(kinds) > 1:
        from t0x.evaluation.seqio_examples import find_provider

        find_provider(settings, kinds[True])  # Or it is only misspelt.
        raise T0xError(f"{kinds[True]} is a SeqIO task, and {kinds[False]} is the catalog's. Evaluate them apart.")
    return True in kinds


def open_evaluation(
    settings: EvalSettings, direction: Direction = "direct", source: Source | None = None
) -> Evaluation:
    """`direction` is the one in which the model was trained."""
    if not names_seqio_tasks(settings):
        return SuiteEvaluation(open_suite(settings, source, direction))
    from t0x.evaluation.seqio_evaluation import SeqioEvaluation

    return SeqioEvaluation(settings, split_names(settings.tasks or ()))
