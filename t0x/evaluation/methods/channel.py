"""Channel scoring (Min et al. 2022)."""

from typing import TYPE_CHECKING

from t0x.evaluation.methods.base import Method, Query, has_usable_choices
from t0x.settings import FeatureLengths
from t0x.tasks.task import Direction, Task
from t0x.tokens.encoding import Encoding

if TYPE_CHECKING:
    from t0x.evaluation.examples import EvalExample
    from t0x.evaluation.settings import EvalSettings


class Channel(Method):
    """Picks the choice with the highest P(prompt | choice)."""

    direction: Direction = "channel"

    def query(self, example: "EvalExample", encoding: Encoding, settings: "EvalSettings") -> Query:
        pairs = [encoding.pair(example.prompt, choice, self.direction) for choice in example.choices]
        return Query(example.prompt.input, pairs)

    def is_default_for(self, task: Task, direction: Direction) -> bool:
        return direction == self.direction and has_usable_choices(task)

    def lengths(self, lengths: FeatureLengths) -> FeatureLengths:
        """The prompt is the target here, and needs the longer one."""
        return lengths.swapped() if lengths.inputs > lengths.targets else lengths


METHOD = Channel()
