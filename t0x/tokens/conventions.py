"""How a model was trained to be asked."""

from dataclasses import dataclass

from t0x.tasks.task import Direction


@dataclass(frozen=True)
class Conventions:
    input_eos: bool = False
    direction: Direction = "direct"
