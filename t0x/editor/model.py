"""The model on which drafts are tried. Nothing of it is read before it is needed."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

from t0x.checkpoints.loading import layout_of, read_model
from t0x.editor.views import on_rows
from t0x.evaluation.checking import tokens_of
from t0x.evaluation.examples import EvalExample, examples_of
from t0x.evaluation.pipeline import evaluate_suite
from t0x.evaluation.predictions import Prediction
from t0x.evaluation.queries import check_rows
from t0x.evaluation.settings import EvalSettings
from t0x.evaluation.suite import Suite
from t0x.scoring.scorer import Scorer
from t0x.tokens.encoding import Encoding

DEFAULT_MODEL = "google/flan-t5-small"


class LazyModel:
    def __init__(self, settings: EvalSettings) -> None:
        self._settings = settings
        self._scoring = threading.Lock()  # So that two tabs load one model, and take turns with it.

    @functools.cached_property
    def encoding_for(self) -> Callable[[EvalSettings], Encoding]:
        is_default = self._settings.model == DEFAULT_MODEL  # Its tokens are T5's, so a preview need not fetch it.
        return tokens_of(self._settings.changed(model="") if is_default else self._settings)[0]

    @functools.cached_property
    def _scorer(self) -> Scorer:
        return Scorer(read_model(self._settings.model, self._settings, layout_of(self._settings)))

    def attempt(self, suite: Suite, shown: Sequence[int]) -> dict[str, Any]:
        """The result on the suite's rows, and the answers to those on the page."""
        encoding = self.encoding_for(suite.settings)
        check_rows(suite, encoding)
        examples = examples_of(on_rows(suite, shown).tasks[0], encoding, suite.settings)
        usable = [example.row for example in examples if isinstance(example, EvalExample)]
        with self._scoring:
            results = evaluate_suite(suite, self._scorer)
            answers = evaluate_suite(on_rows(suite, usable), self._scorer).predictions if usable else []
        [task] = results.tasks
        return {
            "metrics": {} if task.headline is None else {task.metric: task.headline} | task.text_metrics,
            "scored": task.scored,
            "warnings": results.warnings,
            "answers": {answer.row: _described(answer) for answer in answers},
        }


def _described(answer: Prediction) -> dict[str, Any]:
    return {
        "text": answer.predicted_text,
        "is_correct": None if answer.target is None else answer.is_correct,
        "scores": list(zip(answer.choices, answer.scores, strict=True)),
    }
