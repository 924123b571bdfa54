"""Channel scoring (Min et al. 2022)."""

from typing import TYPE_CHECKING, Any

from t0x.evaluation.methods.base import Method, Query, has_usable_choices
from t0x.settings import FeatureLengths
from t0x.tasks.task import Direction, Task, as_text
from t0x.tokens.encoding import Encoding

if TYPE_CHECKING:
    from t0x.evaluation.examples import EvalExample
    from t0x.evaluation.settings import EvalSettings


class Channel(Method):
    """Picks the choice with the highest P(prompt | choice)."""

    direction: Direction = "channel"
    editor_view = "Channel"

    def query(self, example: "EvalExample", encoding: Encoding, settings: "EvalSettings") -> Query:
        pairs = [encoding.pair(example.prompt, choice, self.direction) for choice in example.choices]
        return Query(example.prompt.input, pairs)

    def is_default_for(self, task: Task, direction: Direction) -> bool:
        return direction == self.direction and has_usable_choices(task)

    def lengths(self, lengths: FeatureLengths) -> FeatureLengths:
        """The prompt is the target here, and needs the longer one."""
        return lengths.swapped() if lengths.inputs > lengths.targets else lengths

    def preview(self, example: "EvalExample", query: Query) -> dict[str, Any]:
        given, predicted = as_text(example.prompt, example.prompt.target or example.choices[0], self.direction)
        return {"input": given, "target": predicted, "choices": example.choices}


METHOD = Channel()
