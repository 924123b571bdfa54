"""The model on which drafts are tried. Nothing of it is read before it is needed."""

import functools
import threading
from collections.abc import Callable

from t0x.checkpoints.loading import layout_of, read_model
from t0x.evaluation.checking import tokens_of
from t0x.evaluation.pipeline import evaluate_suite
from t0x.evaluation.queries import check_conventions, check_rows
from t0x.evaluation.results import Results
from t0x.evaluation.settings import EvalSettings
from t0x.evaluation.suite import Suite
from t0x.scoring.scorer import Scorer
from t0x.tasks.task import Direction
from t0x.tokens.encoding import Encoding

DEFAULT_MODEL = "google/flan-t5-small"


class LazyModel:
    def __init__(self, settings: EvalSettings) -> None:
        self._settings = settings
        self._scoring = threading.Lock()  # So that two tabs load one model, and take turns with it.

    @property
    def direction(self) -> Direction:
        return self._tokens[1]

    def encoding_for(self, suite: Suite) -> Encoding:
        encoding = self._tokens[0](suite.settings)
        check_conventions(suite.settings, encoding)
        return encoding

    def evaluate(self, suite: Suite) -> Results:
        check_rows(suite, self.encoding_for(suite))
        with self._scoring:
            return evaluate_suite(suite, self._scorer)

    @functools.cached_property
    def _tokens(self) -> tuple[Callable[[EvalSettings], Encoding], Direction]:
        is_default = self._settings.model == DEFAULT_MODEL  # Its tokens are T5's, so a preview need not fetch it.
        return tokens_of(self._settings.changed(model="") if is_default else self._settings)

    @functools.cached_property
    def _scorer(self) -> Scorer:
        return Scorer(read_model(self._settings.model, self._settings, layout_of(self._settings)))
