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
