"""T5X's learning-rate schedule: a product of named factors."""

import math
from dataclasses import dataclass

from t0x.errors import T0xError, unknown_name


@dataclass(frozen=True)
class FactorSchedule:
    """The product of `factors`, which are joined by `*`, and at least `min_learning_rate`. The defaults are T5X's.

    With `n = max(0, count - step_offset)` and `w = warmup_steps`, the factors are:

    - `constant`: `base_learning_rate`
    - `linear_warmup`: `min(1, n / w)`
    - `linear_decay`: `base_learning_rate * min(n / w, 1 + decay_factor * (w - n))`
    - `rsqrt_decay`: `1 / sqrt(max(n, w))`
    - `rsqrt_normalized_decay`: `sqrt(w / max(n, w))`
    - `decay_every`: `decay_factor ** (n // steps_per_decay)`
    - `cosine_decay`: half a cosine from 1 to 0 after the warm-up, which starts again every `steps_per_cycle`
    """

    factors: str = "constant * linear_warmup * rsqrt_decay"
    base_learning_rate: float = 0.5
    warmup_steps: int = 1000
    decay_factor: float = 0.5
    steps_per_decay: int = 20_000
    steps_per_cycle: int = 100_000
    step_offset: int = 0
    min_learning_rate: float = 1e-8

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, str if name == "factors" else int | float):
                raise T0xError(f"The schedule's {name} cannot hold {value!r}.")
        self(self.step_offset + 1)

    def __call__(self, count: int) -> float:
        n = max(0, count - self.step_offset)
        return max(math.prod(self._factor(name.strip(), n) for name in self.factors.split("*")), self.min_learning_rate)

    def _factor(self, name: str, n: int) -> float:
        warmup, base = self.warmup_steps, self.base_learning_rate
        warmed = n / warmup if warmup else math.inf
        factors = {
            "constant": lambda: base,
            "linear_warmup": lambda: min(1, warmed),
            "linear_decay": lambda: base * min(warmed, 1 + self.decay_factor * (warmup - n)),
            "rsqrt_decay": lambda: max(n, warmup, 1) ** -0.5,
            "rsqrt_normalized_decay": lambda: math.sqrt(warmup / max(n, warmup, 1)),
            "decay_every": lambda: self.decay_factor ** (n // self.steps_per_decay),
            "cosine_decay": lambda: (1 + math.cos(math.pi * (max(0, n - warmup) / self.steps_per_cycle % 1))) / 2,
        }
        if name not in factors:
            raise unknown_name("factor of a schedule", name, factors)
        try:
            return float(factors[name]())
        except ZeroDivisionError as error:
            raise T0xError(f"The factor {name} needs a period above 0.") from error
