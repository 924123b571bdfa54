"""Saved results, read one prompt at a time."""

import array
import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from t0x.evaluation.aggregation import TaskResult
from t0x.evaluation.predictions import Prediction
from t0x.evaluation.results import Results, load_results

Given = Results | str | os.PathLike[str]  # Or their folder.


class Saved:
    def __init__(self, given: Given) -> None:
        self.results = given if isinstance(given, Results) else load_results(given)
        self._places: dict[tuple[str, str, str], array.array[int]] = defaultdict(lambda: array.array("q"))
        for place, prediction in enumerate(self.results.predictions):
            self._places[prediction.dataset, prediction.split, prediction.template].append(place)

    @property
    def splits(self) -> dict[tuple[str, str], list[TaskResult]]:
        """The prompts of each dataset and split."""
        splits = defaultdict(list)
        for task in self.results.tasks:
            splits[task.dataset, task.split].append(task)
        return dict(splits)

    def predictions(self, task: TaskResult) -> Iterator[Prediction]:
        return (self.results.predictions[place] for place in self._places[task.dataset, task.split, task.template])

    def counterparts(self, tasks: list[TaskResult], other: "Saved") -> dict[str, TaskResult]:
        """By template, the same prompts here as `tasks` are in `other`, on whichever split was evaluated here."""
        # A user's files for two splits are two datasets, each named after its file.
        are_alone = len(self.splits) == len(other.splits) == 1
        found = {}
        for task in tasks:
            for own in self.results.tasks:
                is_named_alike = own.template == task.template and (are_alone or own.task == task.task)
                texts = [(one.jinja, one.answer_choices) for one in (own, task) if one.jinja is not None]
                if is_named_alike and len(set(texts)) < 2:
                    found[task.template] = own
        return found


def log_probabilities(prediction: Prediction) -> Float[np.ndarray, " choices"]:
    """Of each choice, from a softmax over the scores by which they were ranked."""
    scores = np.array(prediction.final_scores or prediction.scores, float)
    return scores - float(np.logaddexp.reduce(scores))


def derived_fingerprints(results: Results, how: object) -> dict[str, str]:
    """For other results of the same model, so that neither replaces the other unasked."""
    kept = {key: value for key, value in results.fingerprints.items() if key not in ("job", "answers")}
    return kept | {"tasks": hashlib.sha256(ascii([kept.get("tasks"), how]).encode()).hexdigest()[:16]}
