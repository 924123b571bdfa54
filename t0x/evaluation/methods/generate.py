"""Greedy generation."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from t0x.evaluation.methods.base import (
    SHOT_SETTINGS,
    Answer,
    Method,
    Query,
    has_usable_choices,
    shot_counts,
    shots_that_fit,
)
from t0x.tasks.catalog import Dataset, Role
from t0x.tasks.dataset_tasks import bare_tasks_of, original_tasks_of, tasks_of
from t0x.tasks.task import Direction, Task
from t0x.tokens.encoding import Encoding, Pair

if TYPE_CHECKING:
    from t0x.evaluation.examples import EvalExample
    from t0x.evaluation.settings import EvalSettings


class Generate(Method):
    """Lets the model write its answer, taking the most likely token each time."""

    needs_choices = False
    needs_template = True
    supported_settings = SHOT_SETTINGS | {"cloze"}
    editor_view = "Direct"

    def query(self, example: "EvalExample", encoding: Encoding, settings: "EvalSettings") -> Query:
        prompt, limit = example.prompt, settings.task_feature_lengths.targets
        # LAMBADA's usual rule: an answer is right if it begins with the target's tokens.
        last_word = None
        if example.task.dataset.role & Role.LAST_WORD and prompt.target:
            last_word = encoding.answer_tokens(prompt.input, prompt.target)
            limit = len(last_word) + 1  # One more, to see whether the word has ended.
        answered = [(shot.input, shot.target) for shot in example.shots]
        shots = shots_that_fit(answered, lambda shots: not encoding.start(prompt.input, limit, shots)[2])
        context, max_tokens, is_cut = encoding.start(prompt.input, limit, shots)

        def read(tokens: Sequence[int]) -> Answer:
            details = shot_counts(shots, settings)
            if last_word is None:
                details["unfinished"] = not encoding.is_finished(tokens) or None
            else:
                details["credits"] = (float(tuple(tokens[: len(last_word)]) == last_word),)
            return Answer(text=encoding.answer(tokens), details=details)

        return Query(encoding.shown(prompt.input, shots), [Pair(context, (), is_cut)], read, max_tokens)

    def tasks_of(self, dataset: Dataset) -> list[Task]:
        bare = bare_tasks_of(dataset) if dataset.role & Role.LAST_WORD else []
        return [*bare, *(original_tasks_of(dataset) or tasks_of(dataset))]

    def is_default_for(self, task: Task, direction: Direction) -> bool:
        return not has_usable_choices(task)

    def preview(self, example: "EvalExample", query: Query) -> dict[str, Any]:
        return super().preview(example, query) | {"choices": ()}


METHOD = Generate()
