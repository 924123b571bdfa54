"""The settings of a training run."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import pydantic

from t0x.models.t5_config import T5Config
from t0x.settings import Count, Location, Settings
from t0x.training.optimizer import Adafactor

Normalizer = (
    pydantic.PositiveFloat | Literal["NUM_REAL_TARGET_TOKENS", "NUM_TOTAL_TARGET_TOKENS", "AVERAGE_PER_SEQUENCE"] | None
)


class TrainSettings(Settings, frozen=True, revalidate_instances="always"):
    model_dir: Location
    mixture_or_task_name: str | dict[str, pydantic.PositiveFloat] | None = None
    corpus: Location | None = None
    mixture_or_task_module: str | None = None
    held_out_family: str | None = None
    mixing_temperature: pydantic.PositiveFloat | None = None
    mixing_rate: Callable[..., float] | None = None
    train_sample: Count | None = None
    initial_checkpoint_path: Location | None = None
    architecture: T5Config | None = None

    train_steps: Count | None = None
    train_steps_relative: Count | None = None
    batch_size: Count
    microbatch_size: Count | None = None
    rematerialize: bool | None = None
    scan_layers: bool | None = None
    pack: bool = True
    shuffle: bool = True

    optimizer: Adafactor = Adafactor()
    learning_rate: pydantic.NonNegativeFloat = 1e-3
    warmup_steps: pydantic.NonNegativeInt = 0
    dropout_rate: Annotated[float, pydantic.Field(ge=0, lt=1)] = 0.1
    z_loss: pydantic.NonNegativeFloat = 1e-4
    unlikelihood_weight: pydantic.NonNegativeFloat = 3.0
    loss_normalizing_factor: Normalizer = None

    checkpoint_period: Count = 1000
    keep_checkpoints: Count | None = None
    eval_period: pydantic.NonNegativeInt | None = 1000
    eval_tasks: str | tuple[str, ...] | None = None
    eval_method: Any = None
    eval_metrics: Any = None
    eval_sample: Count = 100
    final_eval_tasks: str | tuple[str, ...] | None = None
    final_eval_sample: Count | None = None
