"""The model on which drafts are tried. Nothing of it is read before it is needed."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

from t0x.checkpoints.loading import load_model
from t0x.editor.exams import on_rows
from t0x.evaluation.checking import encoding_of
from t0x.evaluation.evaluate import examine
from t0x.evaluation.exam import Exam
from t0x.evaluation.predictions import Prediction
from t0x.evaluation.settings import EvalSettings
from t0x.scoring.scorer import Scorer
from t0x.tasks.questions import Question
from t0x.tokens.encoding import Encoding

DEFAULT_MODEL = "google/flan-t5-small"


class LazyModel:
    def __init__(self, settings: EvalSettings) -> None:
        self._settings = settings
        self._scoring = threading.Lock()  # So that two tabs load one model, and take turns with it.

    @functools.cached_property
    def encoding(self) -> Encoding:
        is_default = self._settings.model == DEFAULT_MODEL  # Its vocabulary is T5's, so a preview need not fetch it.
        return encoding_of(self._settings.model_copy(update={"model": ""}) if is_default else self._settings)

    @functools.cached_property
    def _scorer(self) -> Scorer:
        return Scorer(load_model(self._settings.model, vocabulary=self._settings.vocabulary))

    def attempt(self, exam: Exam, shown: Sequence[int]) -> dict[str, Any]:
        """The result on the exam's rows, and the answers to those on the page."""
        exam.check(self.encoding)
        questions = on_rows(exam, shown).questions(exam.parts[0], self.encoding)
        askable = [question.row for question in questions if isinstance(question, Question)]
        with self._scoring:
            results = examine(exam, self._scorer, None)
            answers = examine(on_rows(exam, askable), self._scorer, None).predictions if askable else []
        [task] = results.tasks
        return {
            "accuracy": task.accuracy,
            "scored": task.scored,
            "text_metrics": task.text_metrics,
            "warnings": results.warnings,
            "answers": {answer.row: _described(answer) for answer in answers},
        }


def _described(answer: Prediction) -> dict[str, Any]:
    return {
        "text": answer.predicted_text,
        "is_correct": None if answer.target is None else answer.is_correct,
        "scores": list(zip(answer.choices, answer.scores, strict=True)),
    }
