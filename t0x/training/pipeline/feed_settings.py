"""What the kinds of feed share: reading the settings, and refusing those that do not apply."""

import itertools
import math

from t0x.errors import T0xError
from t0x.models.model import Model
from t0x.tasks.task import Direction
from t0x.training.pipeline.examples import Example, ExampleStream
from t0x.training.pipeline.loader import row_shape
from t0x.training.pipeline.packing import Packer
from t0x.training.settings import EVAL_SAMPLE, TrainSettings

FOR_TASKS = ("held_out_family", "mixing_temperature", "mixing_rate", "train_sample")

_MAX_STREAMS = 64


def refuse(settings: TrainSettings, reason: str, *names: str) -> None:
    for name in (name for name in names if not settings.is_default(name)):
        raise T0xError(f"{settings.macro(name)} {reason}.")


def refuse_choices(with_choices: bool, data: str) -> None:
    if with_choices:
        raise T0xError(f"The objective scores each of a question's choices, and {data} has none.")


def one_direction(directions: set[Direction]) -> Direction:
    return next(iter(directions)) if len(directions) == 1 else "direct"


def with_default_eos(settings: TrainSettings, input_eos: bool) -> TrainSettings:
    return settings.model_copy(update={"input_eos": input_eos}) if settings.input_eos is None else settings


def validation_sample(stream: ExampleStream, model: Model, settings: TrainSettings) -> list[Example]:
    if not settings.validation_rows:
        return list(itertools.islice(stream, settings.eval_sample or EVAL_SAMPLE))
    packer = Packer(stream, row_shape(model, settings), pack=settings.pack)
    return [example for _ in range(settings.validation_rows) for example in packer.next_row()]


def stream_count(settings: TrainSettings) -> int:
    """It depends on the batch size alone, so the batches do not depend on the hardware."""
    if not settings.shuffle:
        raise T0xError("SHUFFLE = False is for SeqIO tasks of your own; other data is always shuffled.")
    return math.gcd(settings.batch_size, _MAX_STREAMS)
