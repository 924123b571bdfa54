"""What a model trains on."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from t0x.tokens.vocabulary import Tokens


class Example(NamedTuple):
    inputs: Tokens
    targets: Tokens
    # The same example with a wrong label, whose targets are to be made unlikely. Empty if there is none.
    negative_inputs: Tokens = ()
    negative_targets: Tokens = ()
    # The question's other choices, as targets after the same inputs. Only for an objective that asks for them.
    wrong_choices: tuple[Tokens, ...] = ()
    # A conversation in a decoder-only model takes turns between `inputs` and `targets`, which are all that it learns.
    # For each answer but the last: how many inputs are before it, how many targets are up to its end, and whether its
    # last token is read. A plain text's EOS is learnt, but is no part of what follows.
    earlier_answers: tuple[tuple[int, int, bool], ...] = ()

    @classmethod
    def from_json(cls, stored: Any) -> "Example":
        return cls(*map(_as_tuples, stored))

    @property
    def pairs(self) -> list[tuple[Tokens, Tokens]]:
        """Each answer that is learnt, after all the tokens that it follows."""
        pairs: list[tuple[Tokens, Tokens]] = []
        context: Tokens = ()
        inputs = targets = 0
        for inputs_end, targets_end, is_end_read in self.earlier_answers:
            context += self.inputs[inputs:inputs_end]
            pairs.append((context, self.targets[targets:targets_end]))
            context += self.targets[targets : targets_end - (not is_end_read)]
            inputs, targets = inputs_end, targets_end
        return [*pairs, (context + self.inputs[inputs:], self.targets[targets:])]

    def followed_by(self, inputs: Tokens, targets: Tokens) -> "Example":
        """With one more exchange. `inputs` start at the place of the last target."""
        is_end_read = inputs[0] == self.targets[-1]
        earlier = (*self.earlier_answers, (len(self.inputs), len(self.targets), is_end_read))
        return Example(self.inputs + inputs[is_end_read:], self.targets + targets, earlier_answers=earlier)

    @property
    def label_count(self) -> int:
        return len(self.targets) + sum(map(len, self.wrong_choices))

    @property
    def token_count(self) -> int:
        return len(self.inputs) + self.label_count + len(self.negative_inputs) + len(self.negative_targets)


class ExampleStream(Protocol):
    """Endless examples, with a position that can be saved as JSON and returned to."""

    def __iter__(self) -> Iterator[Example]: ...
    def get_state(self) -> Any: ...
    def set_state(self, state: Any) -> None: ...


def _as_tuples(stored: Any) -> Any:
    return tuple(map(_as_tuples, stored)) if isinstance(stored, list | tuple) else stored
