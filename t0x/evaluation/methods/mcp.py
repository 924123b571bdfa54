"""Multiple choice prompting (Robinson and Wingate 2022)."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from t0x.errors import T0xError
from t0x.evaluation.methods.base import (
    SHOT_SETTINGS,
    Answer,
    Method,
    Query,
    by_log_likelihood,
    shot_counts,
    shots_that_fit,
)
from t0x.prompts.letters import letters_for, option_orders, with_lettered_options
from t0x.prompts.template import Prompt
from t0x.scoring.request import Score
from t0x.tasks.catalog import Dataset
from t0x.tasks.dataset_tasks import format_tasks_of
from t0x.tasks.task import Task
from t0x.tokens.encoding import Encoding

if TYPE_CHECKING:
    from t0x.evaluation.examples import EvalExample
    from t0x.evaluation.settings import EvalSettings


class MCP(Method):
    """Lists the choices under letters, and picks the letter with the highest P(letter | prompt with its options)."""

    supported_settings = SHOT_SETTINGS | {"cloze", "corruption", "strong_shuffle", "ppa", "max_orders"}
    editor_view = "Lettered (MCP)"

    def query(self, example: "EvalExample", encoding: Encoding, settings: "EvalSettings") -> Query:
        choices, letters = example.choices, letters_for(len(example.choices))
        orders = [tuple(range(len(choices)))]
        if settings.ppa:
            generator = random.Random(f"{settings.random_seed}/{example.row}")
            orders = option_orders(len(choices), settings.max_orders, generator)
        texts = [self.frame(example.prompt.input, [choices[index] for index in order]) for order in orders]
        answered = [(self.frame(shot.input, shot.choices or ()), _letter(shot)) for shot in example.shots]
        shots = shots_that_fit(answered, lambda shots: encoding.fits(texts[0], letters, shots=shots))
        pairs = [encoding.letter_pair(text, letter, shots) for text in texts for letter in letters]
        for letter, pair in zip(letters, pairs, strict=False):
            if len(pair.continuation) != 1:
                raise T0xError(
                    f"its {len(letters)} options need the letter {letter}, which is not one token for this model"
                )

        def read(scores: Sequence[Score]) -> Answer:
            by_order = [scores[start : start + len(letters)] for start in range(0, len(scores), len(letters))]
            picks = Counter(order[_best(own)] for order, own in zip(orders, by_order, strict=True))
            as_given = by_order[0]
            details = shot_counts(shots, settings) | {
                "letter_mass": sum(math.exp(score.log_likelihood) for score in as_given),
                "top_token_is_letter": as_given[_best(as_given)].is_greedy,
                "agreement": max(picks.values()) / len(orders) if settings.ppa else None,
            }
            return Answer(by_log_likelihood(as_given).scores, details=details)

        return Query(encoding.shown(texts[0], shots), pairs, read)

    def metrics(self, settings: "EvalSettings") -> Sequence[Any]:
        return [*super().metrics(settings), "strict_accuracy", "letter_mass", *["ppa"] * settings.ppa]

    def own_format(self, dataset: Dataset) -> list[Task]:
        return format_tasks_of(dataset)

    def why_unfit(self, task: Task) -> str | None:
        return f"The {task.template} lists its choices itself." if task.template.choices_in_prompt else None

    def frame(self, text: str, choices: Sequence[str]) -> str:
        return with_lettered_options(text, choices)

    def preview(self, example: "EvalExample", query: Query) -> dict[str, Any]:
        return {"input": query.input, "target": example.prompt.target and _letter(example.prompt), "choices": ()}


def _letter(prompt: Prompt) -> str:
    return letters_for(len(prompt.choices or ()))[prompt.target_index]


def _best(scores: Sequence[Score]) -> int:
    return max(range(len(scores)), key=lambda index: scores[index].log_likelihood)


METHOD = MCP()
