"""Fills rows with whole examples, by best fit or in their order."""

import operator
from dataclasses import dataclass
from typing import Any, Literal

from t0x.errors import T0xError
from t0x.settings import FeatureLengths
from t0x.training.pipeline.examples import Example, ExampleStream

LOOKAHEAD = 32
_CLOSING_GAP = 0.01

PackedRow = list[Example]


@dataclass(frozen=True)
class RowShape:
    lengths: FeatureLengths
    joined: bool = False  # Whether inputs and targets share one sequence, as for a decoder-only model.

    @property
    def length(self) -> int:
        return self.lengths.inputs + self.joined * self.lengths.targets

    @property
    def room(self) -> tuple[int, ...]:
        """For tokens and for labels: in the row, and in its negative row of wrong-label examples."""
        return (self.length, self.lengths.targets) * 2

    def sizes(self, example: Example) -> tuple[int, ...]:
        inputs, targets = len(example.inputs), example.label_count
        negative_inputs, negative_targets = len(example.negative_inputs), len(example.negative_targets)
        return (
            inputs + self.joined * targets,
            targets,
            negative_inputs + self.joined * negative_targets,
            negative_targets,
        )


class Packer:
    """Takes the examples that fit in their order of arrival, until the best fit among them would close the row.

    Always taking the best fit would fill no better, and would favour long examples at the start of a run.
    No example waits more than `LOOKAHEAD` rows, and the mixture keeps its rates.
    """

    def __init__(self, stream: ExampleStream, shape: RowShape, *, pack: bool | Literal["in_order"] = True) -> None:
        self._stream, self.shape, self._pack = stream, shape, pack
        self._examples = iter(stream)
        self._waiting: list[Example] = []
        self._packed = 0  # Examples so far, if they are packed in order.

    def next_row(self) -> PackedRow:
        if not self._pack:
            return [self._next_example()]
        if self._pack == "in_order":
            return self._next_in_order()
        row: PackedRow = []
        room = self.shape.room
        while True:
            self._waiting += (self._next_example() for _ in range(LOOKAHEAD - len(self._waiting)))
            sizes = list(map(self.shape.sizes, self._waiting))
            fitting = [index for index, size in enumerate(sizes) if all(map(operator.le, size, room))]
            if not fitting:
                return row
            best = max(fitting, key=lambda index: sizes[index][0])
            chosen = best if row and room[0] - sizes[best][0] <= _CLOSING_GAP * self.shape.length else fitting[0]
            row.append(self._waiting.pop(chosen))
            room = tuple(map(operator.sub, room, sizes[chosen]))

    def _next_in_order(self) -> PackedRow:
        """SeqIO's rows. It packs blocks of as many examples as the longest feature has positions, each on its own."""
        row: PackedRow = []
        room, block = self.shape.room, max(self.shape.lengths.inputs, self.shape.lengths.targets)
        while not row or self._packed % block:
            self._waiting = self._waiting or [self._next_example()]
            room = tuple(map(operator.sub, room, self.shape.sizes(self._waiting[0])))
            if row and min(room) < 0:
                break
            row.append(self._waiting.pop())
            self._packed += 1
        return row

    def _next_example(self) -> Example:
        example = next(self._examples)
        if example.wrong_choices and example.label_count > self.shape.lengths.targets:
            raise T0xError(
                f"A question's {1 + len(example.wrong_choices)} choices have {example.label_count} tokens, and must "
                f"share one row. Raise TASK_FEATURE_LENGTHS['targets'], which is {self.shape.lengths.targets}."
            )
        return example

    def get_state(self) -> Any:
        return {"stream": self._stream.get_state(), "waiting": list(self._waiting), "packed": self._packed}

    def set_state(self, state: Any) -> None:
        self._stream.set_state(state["stream"])
        self._examples, self._packed = iter(self._stream), state.get("packed", 0)
        self._waiting = list(map(Example.from_json, state["waiting"]))
