"""Models in the layout of `transformers`. Each family knows its own names there."""

import contextlib
import dataclasses
from collections.abc import Iterator

from t0x.checkpoints.conventions import with_conventions
from t0x.checkpoints.hub_files import ModelFiles
from t0x.checkpoints.placement import Placement
from t0x.errors import T0xError
from t0x.models.families import find_family
from t0x.models.model import Model
from t0x.models.weights import nested
from t0x.settings import Settings


def load_huggingface(files: ModelFiles, settings: Settings, placement: Placement | None) -> Model:
    if (given := files.read_json("config.json")) is None:
        raise T0xError(
            f"{files.name} is not a model: it is no Hugging Face folder, T5X checkpoint or t0x model directory, and "
            "neither the Hub nor its local cache gave a config.json for it."
        )
    with _naming(files.name):
        family = find_family(given.get("model_type", "t5"), settings.family)
        model = Model(files.name, family.read_config(given), {}, family=family)
    model = with_conventions(model, files, settings.vocabulary)
    if placement is None:
        return model
    config, weights = family.read_weights(model.config, given, files.tensors(), placement.of(model).place)
    return dataclasses.replace(model, config=config, params=nested(weights))


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise T0xError(f"The config.json of {name} lacks {error}.") from error
    except T0xError as error:
        raise T0xError(f"{name} cannot be loaded: {error}.") from error
