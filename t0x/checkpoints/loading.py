"""Loading a model from wherever it is."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from etils import epath

from t0x.checkpoints.conventions import with_conventions, with_vocabulary
from t0x.checkpoints.hub_files import ModelFiles
from t0x.checkpoints.huggingface import load_huggingface
from t0x.checkpoints.model_dir import find_t0x_checkpoint, load_t0x
from t0x.checkpoints.placement import Placement
from t0x.checkpoints.t5x import find_t5x_checkpoint, load_t5x
from t0x.errors import T0xError, near_matches
from t0x.models.model import Model
from t0x.models.t5_config import T5Config
from t0x.ops.matmul import resolve_dtype
from t0x.runtime import hosts
from t0x.runtime.compilation_cache import enable_compilation_cache
from t0x.runtime.mesh import Layout, make_layout
from t0x.settings import AxisRules, Settings


def load_model(
    source: str | os.PathLike[str],
    *,
    vocabulary: str | os.PathLike[str] | None = None,
    mlp_activation: str | None = None,
    max_distance: int | None = None,
    mesh: Mapping[str, int] | None = None,
    logical_axis_rules: AxisRules | None = None,
    dtype: str = "float32",
    with_optimizer: bool = False,
) -> Model:
    """Loads a Hub id, a Hugging Face folder, a T5X checkpoint or a t0x model directory, over all devices.

    `vocabulary` names a SentencePiece model or a tokenizer.json. It, `mlp_activation` and `max_distance` supply what
    a T5X checkpoint does not store. With `dtype="bfloat16"` the model takes half the memory, and scores only in that.
    """
    given = Settings.checked(
        {"vocabulary": vocabulary, "mlp_activation": mlp_activation, "max_distance": max_distance}
        | ({"mesh": mesh} if mesh else {})
        | ({"logical_axis_rules": logical_axis_rules} if logical_axis_rules else {})
    )
    return read_model(source, given, layout_of(given), with_optimizer, resolve_dtype(dtype))


def layout_of(settings: Settings) -> Layout:
    hosts.join()
    return make_layout(settings.mesh, settings.logical_axis_rules)


def read_model(
    source: str | os.PathLike[str],
    settings: Settings,
    layout: Layout | None,
    with_optimizer: bool = False,
    kernel_dtype: str = "float32",
) -> Model:
    """With no layout, the weights stay unread and `params` is empty."""
    enable_compilation_cache()
    with hosts.phase(f"loading {source}"):
        placement = Placement(layout, kernel_dtype) if layout else None
        model = _load(os.path.expanduser(source), placement, with_optimizer, settings.vocabulary)
    changes: dict[str, Any] = {"activation": settings.mlp_activation, "max_distance": settings.max_distance}
    if settings.max_distance and not isinstance(model.config, T5Config):
        raise T0xError(f"MAX_DISTANCE belongs to T5's position bias, and {model.name} has none.")
    config = dataclasses.replace(model.config, **{name: value for name, value in changes.items() if value})
    return dataclasses.replace(model, config=config, layout=layout or Layout())


def _load(source: str, placement: Placement | None, with_optimizer: bool, vocabulary: str | None) -> Model:
    path = epath.Path(source)
    if found := find_t0x_checkpoint(path):
        return with_vocabulary(load_t0x(*found, placement, with_optimizer), vocabulary)
    if path.is_dir():
        if not (path / "config.json").exists() and (checkpoint := find_t5x_checkpoint(path)):
            model = load_t5x(checkpoint, placement, with_optimizer)
            return with_conventions(model, ModelFiles(str(checkpoint)), vocabulary)
    elif path.exists():
        raise T0xError(f"{source} is a file. Name the folder that holds the model.")
    elif source.startswith(("/", ".")) or source.count("/") > 1:
        raise T0xError(f"The model folder {source} does not exist.")
    elif path.parent.is_dir() and (near := near_matches(source, map(str, path.parent.iterdir()))):
        try:
            return load_huggingface(source, placement, vocabulary)
        except T0xError as error:
            raise T0xError(f"{error}{near}") from error
    return load_huggingface(source, placement, vocabulary)
