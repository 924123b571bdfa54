"""Flipped scoring (Ye et al. 2022)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from t0x.evaluation.methods.base import Answer, Method, Query, by_log_likelihood, has_usable_choices
from t0x.scoring.request import Score
from t0x.tasks.task import Direction, Task, as_text
from t0x.tokens.encoding import Encoding

if TYPE_CHECKING:
    from t0x.evaluation.examples import EvalExample
    from t0x.evaluation.settings import EvalSettings


class Flipped(Method):
    """Picks the choice with the highest P(instruction | instance, choice)."""

    direction: Direction = "flipped"
    needs_template = True
    editor_view = "Flipped"

    def query(self, example: "EvalExample", encoding: Encoding, settings: "EvalSettings") -> Query:
        pairs = [encoding.pair(example.prompt, choice, self.direction) for choice in example.choices]
        before_label, instruction = as_text(example.prompt, "", self.direction)

        def read(scores: Sequence[Score]) -> Answer:
            return Answer(by_log_likelihood(scores).scores, details={"instruction": instruction})

        return Query(before_label, pairs, read)

    def why_unfit(self, task: Task) -> str | None:
        return task.why_not_flippable

    def is_default_for(self, task: Task, direction: Direction) -> bool:
        return direction == self.direction and has_usable_choices(task)

    def preview(self, example: "EvalExample", query: Query) -> dict[str, Any]:
        given, instruction = as_text(example.prompt, example.prompt.target or example.choices[0], self.direction)
        return {"input": given, "target": instruction, "choices": ()}


METHOD = Flipped()
