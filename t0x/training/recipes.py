"""The static arguments of a step's programs, by which equal runs share them."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from t0x.models.network import Network
from t0x.training.optimizer import as_optimizer
from t0x.training.settings import TrainSettings


class Static:
    """A user's object as a static argument of `jit`. Only a frozen dataclass is trusted to equal an earlier one."""

    def __init__(self, value: Any) -> None:
        self.value, self._key = value, object()
        # A subclass that is not itself a dataclass would be compared without the attributes that it adds.
        is_record = "__dataclass_params__" in vars(type(value))
        if is_record and all(isinstance(part, Hashable) for part in (value, *vars(value).values())):
            self._key = value

    def __hash__(self) -> int:
        return hash(type(self._key))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key == other._key


class GradientRecipe(NamedTuple):
    network: Network
    objective: Static
    dropout_rate: float


class UpdateRecipe(NamedTuple):
    network: Network
    optimizer: Static


def make_recipes(network: Network, settings: TrainSettings) -> tuple[GradientRecipe, UpdateRecipe]:
    """All that a step's programs depend on, besides shapes."""
    return (
        GradientRecipe(network, Static(settings.objective_used), settings.dropout_rate),
        UpdateRecipe(network, Static(as_optimizer(settings.optimizer))),
    )
