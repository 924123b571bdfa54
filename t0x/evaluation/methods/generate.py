"""Generation, by any way of decoding."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from t0x.errors import T0xError
from t0x.evaluation.methods.base import (
    SHOT_SETTINGS,
    Answer,
    Method,
    Query,
    Written,
    has_usable_choices,
    shot_counts,
    shots_that_fit,
)
from t0x.scoring.decoding_settings import DECODING_SETTINGS
from t0x.tasks.catalog import Dataset, Role
from t0x.tasks.dataset_tasks import bare_tasks_of, original_tasks_of, tasks_of
from t0x.tasks.task import Direction, Task
from t0x.tokens.encoding import Encoding, Pair

if TYPE_CHECKING:
    from t0x.evaluation.examples import EvalExample
    from t0x.evaluation.settings import EvalSettings


class Generate(Method):
    """Lets the model write its answer: greedily, by beam search or by sampling. Of several, the first is judged."""

    needs_choices = False
    needs_template = True
    supported_settings = SHOT_SETTINGS | DECODING_SETTINGS | {"cloze"}
    editor_view = "Generated"

    def query(self, example: "EvalExample", encoding: Encoding, settings: "EvalSettings") -> Query:
        prompt, last_word = example.prompt, None
        # LAMBADA's usual rule: an answer is right if it begins with the target's tokens.
        if example.task.dataset.role & Role.LAST_WORD and prompt.target:
            last_word = encoding.answer_tokens(prompt.input, prompt.target)
        usual = settings.task_feature_lengths.targets if last_word is None else len(last_word) + 1  # To see it end.
        limit, stopping = settings.max_tokens or usual, encoding.stopping(settings.stop)
        answered = [(shot.input, shot.target) for shot in example.shots]
        shots = shots_that_fit(answered, lambda shots: not encoding.start(prompt.input, limit, shots)[2])
        context, max_tokens, is_cut = encoding.start(prompt.input, limit, shots)
        if max_tokens < (settings.max_tokens or 0):
            raise T0xError(f"--max_tokens can be at most {max_tokens:,}, which is half of the model's positions")

        def read(tokens: Sequence[int]) -> Answer:
            details = shot_counts(shots, settings) | about_outputs(tokens, stopping.answer)
            if last_word is None:
                details["unfinished"] = not stopping.is_finished(tokens) or None
            else:
                details["credits"] = (float(tuple(tokens[: len(last_word)]) == last_word),)
            return Answer(text=stopping.answer(tokens), details=details)

        return Query(encoding.shown(prompt.input, shots), [Pair(context, (), is_cut)], read, max_tokens)

    def tasks_of(self, dataset: Dataset) -> list[Task]:
        bare = bare_tasks_of(dataset) if dataset.role & Role.LAST_WORD else []
        return [*bare, *(original_tasks_of(dataset) or tasks_of(dataset))]

    def is_default_for(self, task: Task, direction: Direction) -> bool:
        return not has_usable_choices(task)

    def preview(self, example: "EvalExample", query: Query) -> dict[str, Any]:
        return super().preview(example, query) | {"choices": ()}


def about_outputs(tokens: Sequence[int], as_text: Callable[[Sequence[int]], str]) -> dict[str, Any]:
    outputs = tokens.outputs if isinstance(tokens, Written) else ()
    details: dict[str, Any] = {"score": outputs[0].score} if outputs and outputs[0].score is not None else {}
    if len(outputs) > 1:
        details["predictions"] = [as_text(output.tokens) for output in outputs]
        details["prediction_scores"] = [output.score for output in outputs]
    return details


METHOD = Generate()
