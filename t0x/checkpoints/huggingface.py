"""Models in the layout of `transformers`. Each family knows its own names there."""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from t0x.checkpoints.conventions import with_conventions
from t0x.checkpoints.hub_files import ModelFiles
from t0x.checkpoints.placement import Placement
from t0x.errors import T0xError
from t0x.models.families import Family, find_family
from t0x.models.model import Model
from t0x.models.weights import nested
from t0x.settings import Settings

T = TypeVar("T")

_opened: ContextVar[dict[Hashable, Any]] = ContextVar("opened")


@contextlib.contextmanager
def reading_once() -> Iterator[None]:
    """For a job that reads a model's outline and then its weights. The Hub is asked, and a tokenizer built, once."""
    token = _opened.set({})
    try:
        yield
    finally:
        _opened.reset(token)


def _once(make: Callable[..., T], *arguments: Hashable) -> T:
    opened = _opened.get({})
    if (make, arguments) not in opened:
        opened[make, arguments] = make(*arguments)
    made: T = opened[make, arguments]
    return made


def open_files(name: str) -> ModelFiles:
    return _once(ModelFiles, name)


def load_huggingface(files: ModelFiles, settings: Settings, placement: Placement | None) -> Model:
    model, given = _once(_read_outline, files, settings.family, settings.vocabulary)
    if placement is None:
        return model
    config, weights = model.family.read_weights(model.config, given, files.tensors(), placement.of(model).place)
    return dataclasses.replace(model, config=config, params=nested(weights))


def _read_outline(files: ModelFiles, family: Family | None, vocabulary: str | None) -> tuple[Model, dict[str, Any]]:
    """And the content of its `config.json`."""
    if (given := files.read_json("config.json")) is None:
        raise T0xError(
            f"{files.name} is not a model: it is no Hugging Face folder, T5X checkpoint or t0x model directory, and "
            "neither the Hub nor its local cache gave a config.json for it."
        )
    with _naming(files.name):
        family = find_family(given.get("model_type", "t5"), family)
        model = Model(files.name, family.read_config(given), {}, family=family)
    return with_conventions(model, files, vocabulary), given


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise T0xError(f"The config.json of {name} lacks {error}.") from error
    except T0xError as error:
        raise T0xError(f"{name} cannot be loaded: {error}.") from error
