"""The settings of a training run."""

import dataclasses
import functools
import inspect
import math
from typing import Annotated, Any, Literal, Self

import pydantic

from t0x.describing import described
from t0x.errors import T0xError
from t0x.models.adapters import Adapter
from t0x.settings import Count, Location, Part, Seed, Settings
from t0x.training.logs import Logger
from t0x.training.objective import CrossEntropy, Objective
from t0x.training.optimizer import Adafactor, OptaxChain, as_optimizer

Normalizer = (
    pydantic.PositiveFloat | Literal["NUM_REAL_TARGET_TOKENS", "NUM_TOTAL_TARGET_TOKENS", "AVERAGE_PER_SEQUENCE"] | None
)


EVAL_SAMPLE = 100  # Unless the setting names another number.

_FOR_VALIDATION_LOSS = ("mixture_or_task_name", "pack", "shuffle", "task_feature_lengths", "use_cached_tasks")
_SCHEDULE_PROBES = (0, 1, 2, 5, 10, 30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000, 1_000_000)


def _as_several(value: Any) -> Any:
    return value if value is None or isinstance(value, list | tuple) else (value,)


class TrainSettings(Settings, frozen=True):
    model_dir: Location
    mixture_or_task_name: str | dict[str, pydantic.PositiveFloat] | None = None
    corpus: Location | None = None
    train_split: str = "train"
    data_seed: Seed | None = None
    held_out_family: str | None = None
    mixing_temperature: pydantic.PositiveFloat | None = None
    mixing_rate: Part = None
    train_sample: Count | None = None
    initial_checkpoint_path: Location | None = None
    chat_template_from: Location | None = None
    restore_optimizer: bool = True
    restore_step: bool = True
    architecture: Part = None

    train_steps: Count | None = None
    train_steps_relative: Count | None = None
    relative_to_resumed: bool = False
    batch_size: Count
    microbatch_size: Count | None = None
    rematerialize: bool | None = None
    scan_layers: bool | None = None
    pack: bool | Literal["in_order"] = True
    shuffle: bool = True

    trainable: Annotated[tuple[str, ...] | None, pydantic.BeforeValidator(_as_several)] = None
    adapter: Part = None
    objective: Part = None
    optimizer: Part = Adafactor()
    learning_rate: Part = 1e-3
    schedule_by_step: bool = False
    warmup_steps: pydantic.NonNegativeInt = 0
    dropout_rate: Annotated[float, pydantic.Field(ge=0, lt=1)] = 0.1
    z_loss: pydantic.NonNegativeFloat = 1e-4
    label_smoothing: Annotated[float, pydantic.Field(ge=0, lt=1)] = 0.0
    unlikelihood_weight: pydantic.NonNegativeFloat = 3.0
    loss_normalizing_factor: Normalizer = None
    loss_normalizing_groups: Count = 1

    checkpoint_period: Count | None = 1000
    checkpoint_steps: tuple[Count, ...] = ()
    keep_checkpoints: Count | None = None
    eval_period: pydantic.NonNegativeInt | None = 1000
    eval_before_training: bool = True
    eval_tasks: str | tuple[str, ...] | None = None
    eval_method: Part = None
    eval_metrics: Part = None
    eval_sample: Count | None = None
    eval_split: str | None = None
    eval_settings: Part = None
    validation_loss: bool = True
    validation_rows: Count | None = None
    validation_seed: Seed = 0
    validation_settings: Part = None
    best_metric: str | None = None
    best_mode: Literal["max", "min"] | None = None
    final_eval_tasks: str | tuple[str, ...] | None = None
    final_eval_sample: Count | None = None
    final_eval_settings: Part = None
    loggers: Annotated[Part, pydantic.BeforeValidator(_as_several)] = None

    @pydantic.field_validator("adapter", "objective")
    @classmethod
    def _made(cls, value: Any, about: pydantic.ValidationInfo) -> Any:
        """A class stands for its instance, in case the brackets were left off."""
        kind = Adapter if about.field_name == "adapter" else Objective
        value = value() if inspect.isclass(value) or isinstance(value, functools.partial) else value
        if value is not None and not isinstance(value, kind):
            raise ValueError(f"it must be a t0x.{kind.__name__}")
        return value

    @pydantic.field_validator("learning_rate")
    @classmethod
    def _is_rate(cls, value: Any) -> Any:
        if not callable(value):
            return pydantic.TypeAdapter(pydantic.NonNegativeFloat | None).validate_python(value)
        try:
            float(value(0))
        except TypeError as error:
            raise ValueError(
                f"a schedule takes a count and gives a number, and in gin needs its (): {error}"
            ) from error
        return value

    @pydantic.field_serializer("learning_rate")
    def _by_its_values(self, value: Any) -> Any:
        return [float(f"{float(value(count)):.4g}") for count in _SCHEDULE_PROBES] if callable(value) else value

    @pydantic.field_serializer("architecture")
    def _by_its_fields(self, value: Any) -> Any:
        return value and dataclasses.asdict(value)

    @pydantic.model_validator(mode="after")
    def _agree(self) -> Self:
        optimizer = as_optimizer(self.optimizer)
        takes_rate = not isinstance(optimizer, OptaxChain) or optimizer.takes_learning_rate
        if takes_rate and self.learning_rate is None:
            raise T0xError("OPTIMIZER needs a LEARNING_RATE.")
        if not takes_rate and (self.learning_rate is not None or self.warmup_steps):
            raise T0xError(
                "OPTIMIZER is already made, so LEARNING_RATE and WARMUP_STEPS would change nothing. Name its factory "
                "without brackets, as in @optax.adamw; or set LEARNING_RATE = None, with no warm-up."
            )
        if self.schedule_by_step and not callable(self.learning_rate):
            raise T0xError("SCHEDULE_BY_STEP needs a LEARNING_RATE that is a schedule.")
        if self.relative_to_resumed and not self.train_steps_relative:
            raise T0xError("RELATIVE_TO_RESUMED needs TRAIN_STEPS_RELATIVE.")
        if self.loss_normalizing_groups > 1 and not isinstance(self.loss_normalizing_factor, str):
            raise T0xError("LOSS_NORMALIZING_GROUPS needs a LOSS_NORMALIZING_FACTOR that counts tokens or examples.")
        if self.batch_size % self.loss_normalizing_groups:
            raise T0xError("LOSS_NORMALIZING_GROUPS must divide BATCH_SIZE.")
        if not (self.initial_checkpoint_path or (self.restore_optimizer and self.restore_step)):
            raise T0xError("RESTORE_OPTIMIZER and RESTORE_STEP need an INITIAL_CHECKPOINT_PATH.")
        if self.restore_dtype:
            raise T0xError("RESTORE_DTYPE is for evaluation and inference. Weights train in float32.")
        if self.adapter and self.trainable is not None:
            raise T0xError("With an ADAPTER, that alone trains. Set TRAINABLE = None, and give the adapter `targets`.")
        if self.trainable == ():
            raise T0xError("TRAINABLE has no pattern, so nothing would train. None trains every weight.")
        for name in ("z_loss", "label_smoothing"):
            if self.objective and not self.is_default(name) and getattr(self, name) != getattr(self.objective, name, 0):
                raise T0xError(
                    f"{self.macro(name)} is for the default objective. For your OBJECTIVE to have it, extend "
                    f"t0x.CrossEntropy as a frozen dataclass, and bind that class's `{name}`."
                )
        if self.architecture is not None and not dataclasses.is_dataclass(self.architecture):
            raise T0xError(
                f"ARCHITECTURE must be a config such as @t0x.T5Config(), not {described(self.architecture)}."
            )
        if self.mixing_rate is not None and not callable(self.mixing_rate):
            raise T0xError(f"MIXING_RATE must be a function, not {self.mixing_rate!r}.")
        for logger in self.loggers or ():
            if not isinstance(logger, Logger):
                raise T0xError(f"Each of LOGGERS must be a t0x.Logger, made with brackets in gin, not {logger!r}.")
        return self

    @pydantic.model_validator(mode="after")
    def _agree_on_evaluation(self) -> Self:
        for name in ("eval_settings", "final_eval_settings", "validation_settings"):
            if not isinstance(getattr(self, name), dict | None):
                raise T0xError(f"{self.macro(name)} must be a dict of settings, by their names in lower case.")
        for name in sorted(set(self.validation_settings or ()) - set(_FOR_VALIDATION_LOSS)):
            raise T0xError(f"VALIDATION_SETTINGS cannot hold {name}. It takes {', '.join(_FOR_VALIDATION_LOSS)}.")
        for name in ("validation_rows", "validation_seed", "validation_settings"):
            if not (self.validation_loss or self.is_default(name)):
                raise T0xError(f"{self.macro(name)} is for the validation loss, and VALIDATION_LOSS is False.")
        if self.best_mode and not self.best_metric:
            raise T0xError("BEST_MODE needs BEST_METRIC.")
        if self.best_metric and not self.eval_period:
            raise T0xError("BEST_METRIC needs an EVAL_PERIOD.")
        if self.best_metric == "loss" and (self.best_mode == "max" or not self.validation_loss):
            raise T0xError("BEST_METRIC = 'loss' takes the lowest validation loss. It needs that, and not 'max'.")
        return self

    @property
    def validation_split(self) -> str:
        return self.eval_split or "validation"

    @property
    def seed_of_data(self) -> int:
        return self.random_seed if self.data_seed is None else self.data_seed

    def for_validation_loss(self) -> Self:
        """With VALIDATION_SETTINGS in place of the run's own."""
        if not self.validation_settings:
            return self
        return self.checked({name: getattr(self, name) for name in self.model_fields_set} | self.validation_settings)

    @property
    def objective_used(self) -> Objective:
        return self.objective or CrossEntropy(self.z_loss, self.label_smoothing)

    def rate_at(self, count: int, first_step: int = 0) -> float | None:
        """Of the update with this count, which is 0 at the run's first. `first_step` is the initial checkpoint's."""
        if self.learning_rate is None:
            return None
        position = count + first_step * self.schedule_by_step
        rate = float(self.learning_rate(position)) if callable(self.learning_rate) else self.learning_rate
        if not 0 <= rate < math.inf:
            raise T0xError(f"LEARNING_RATE gives {rate} at the count {position}.")
        return float(rate * min(1, (count + 1) / max(1, self.warmup_steps)))
