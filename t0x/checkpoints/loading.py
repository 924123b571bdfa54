"""Loading a model from wherever it is."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from typing import Any

import jax
from etils import epath

from t0x.checkpoints import peft
from t0x.checkpoints.checking import check_weights
from t0x.checkpoints.conventions import SIDE_FILE, with_conventions, with_vocabulary
from t0x.checkpoints.hub_files import ModelFiles
from t0x.checkpoints.huggingface import load_huggingface, open_files
from t0x.checkpoints.model_dir import find_t0x_checkpoint, load_t0x
from t0x.checkpoints.placement import Placement
from t0x.checkpoints.t5x import find_t5x_checkpoint, load_t5x
from t0x.errors import T0xError, near_matches
from t0x.models.families import Family, built_in_families
from t0x.models.model import Base, Model
from t0x.models.weights import by_path, digest, fresh_weights, joined, nested, split, weight_shapes, weight_shardings
from t0x.ops.matmul import resolve_dtype
from t0x.runtime import hosts
from t0x.runtime.compilation_cache import enable_compilation_cache
from t0x.runtime.mesh import Layout, make_layout
from t0x.runtime.paths import absolute
from t0x.runtime.quiet import quietly
from t0x.settings import AxisRules, Settings

log = logging.getLogger(__name__)

_CONFIG_FIELDS = {"mlp_activation": "activation", "max_distance": "max_distance"}  # By the setting that changes each.


@quietly()
def load_model(
    source: str | os.PathLike[str],
    *,
    vocabulary: str | os.PathLike[str] | None = None,
    mlp_activation: str | None = None,
    max_distance: int | None = None,
    base_model: str | os.PathLike[str] | None = None,
    family: Family | None = None,
    mesh: Mapping[str, int] | None = None,
    logical_axis_rules: AxisRules | None = None,
    dtype: str = "float32",
    with_optimizer: bool = False,
) -> Model:
    """Loads a Hub id, a Hugging Face or PEFT folder, a T5X checkpoint or a t0x model directory, over all devices.

    `vocabulary` names a SentencePiece model or a tokenizer.json. It, `mlp_activation` and `max_distance` supply what
    a T5X checkpoint does not store. `base_model` says where an adapter's base is, if it has moved, and `family` is a
    network class of your own. With `dtype="bfloat16"` the model takes half the memory, and scores only in that.
    """
    given = {
        "vocabulary": vocabulary, "mlp_activation": mlp_activation, "max_distance": max_distance, "family": family,
        "base_model": base_model, "mesh": mesh or None, "logical_axis_rules": logical_axis_rules or None,
    }  # fmt: skip
    settings = Settings.checked({name: value for name, value in given.items() if value is not None})
    return read_model(source, settings, layout_of(settings), with_optimizer, resolve_dtype(dtype))


def layout_of(settings: Settings) -> Layout:
    hosts.join()
    return make_layout(settings.mesh, settings.logical_axis_rules)


def read_model(
    source: str | os.PathLike[str],
    settings: Settings,
    layout: Layout | None,
    with_optimizer: bool = False,
    kernel_dtype: str = "float32",
    may_add_weights: bool = False,
) -> Model:
    """With no layout, the weights stay unread and `params` is empty.

    With `may_add_weights`, those that FAMILY has beyond its built-in family's start fresh.
    """
    enable_compilation_cache()
    if settings.family and not hasattr(settings.family, "model_types"):
        raise T0xError("FAMILY must be a subclass of t0x.Network, such as t0x.T5, with no brackets after its name.")
    with hosts.phase(f"loading {source}"):
        placement = Placement(layout, kernel_dtype) if layout else None
        model = _load(os.path.expanduser(source), settings, placement, with_optimizer, may_add_weights)
    if settings.base_model and not model.base:
        raise T0xError(f"BASE_MODEL names an adapter's base, and {model.name} has no adapter.")
    if dtype := settings.restore_dtype:
        model = dataclasses.replace(model, params=jax.tree.map(lambda x: x.astype(dtype).astype(x.dtype), model.params))
    return with_config_settings(model, settings)


def with_config_settings(model: Model, settings: Settings) -> Model:
    changes = {field: value for name, field in _CONFIG_FIELDS.items() if (value := getattr(settings, name))}
    for name, field in _CONFIG_FIELDS.items():
        if field in changes and not hasattr(model.config, field):
            raise T0xError(f"{settings.macro(name)} would change nothing: {model.name} has no such part.")
    return dataclasses.replace(model, config=dataclasses.replace(model.config, **changes))


def require_described(model: Model, architecture: Any, settings: Settings, has_weights: bool) -> None:
    if architecture is None:
        return
    wanted = vars(with_config_settings(dataclasses.replace(model, config=architecture), settings).config)
    differing = [name for name, value in wanted.items() if getattr(model.config, name, None) != value]
    if not has_weights and "logits_via_embedding" in differing:  # Only the tensors settle that.
        differing.remove("logits_via_embedding")
    for name in differing:
        raise T0xError(
            f"ARCHITECTURE has {name} = {wanted[name]!r}, but {model.name} has {getattr(model.config, name, None)!r}. "
            "Set ARCHITECTURE = None to take the checkpoint's own, which MLP_ACTIVATION and MAX_DISTANCE can change."
        )


def as_base(model: Model) -> Base:
    """For an adapter to name, by a path that holds from any working directory."""
    path = epath.Path(model.name)
    name = str(absolute(path)) if path.exists() else model.name
    return Base(name, digest(model.params, model.layout, "bfloat16") if model.params else None)


def _load(
    source: str, settings: Settings, placement: Placement | None, with_optimizer: bool, may_add_weights: bool = False
) -> Model:
    path = epath.Path(source)
    if found := find_t0x_checkpoint(path):
        model = with_vocabulary(load_t0x(*found, settings.family, placement, with_optimizer), settings.vocabulary)
        if model.base and placement:
            base = _read_base(model.name, model.base, settings.model_copy(update={"family": model.family}), placement)
            model = dataclasses.replace(model, params=joined(base.params, model.params), base=as_base(base))
    elif path.is_dir() and not (path / "config.json").exists() and (checkpoint := find_t5x_checkpoint(path)):
        model = load_t5x(checkpoint, settings.family, placement, with_optimizer)
        model = with_conventions(model, ModelFiles(str(checkpoint)), settings.vocabulary)
    elif path.is_file():
        raise T0xError(f"{source} is a file. Name the folder that holds the model.")
    elif not path.is_dir() and (source.startswith(("/", ".")) or source.count("/") > 1):
        raise T0xError(f"The model folder {source} does not exist.")
    else:
        files = open_files(source)
        try:
            if not files.find("config.json") and (adapter := files.read_json(peft.CONFIG_FILE)):
                return _load_peft(files, adapter, settings, placement)
            model = load_huggingface(files, settings, placement)
        except T0xError as error:
            siblings = path.parent.iterdir() if not path.exists() and path.parent.is_dir() else ()
            raise T0xError(f"{error}{near_matches(source, map(str, siblings))}") from error
    return _checked(model, settings, placement.layout, may_add_weights) if placement else model


def _checked(model: Model, settings: Settings, layout: Layout, may_add_weights: bool) -> Model:
    model = dataclasses.replace(model, layout=layout)
    params, built_in = model.params, built_in_families().get(model.family.model_types[0])
    if may_add_weights and built_in and built_in is not model.family:
        usual = by_path(weight_shapes(built_in(model.config)))
        if new := by_path(weight_shapes(model.network())).keys() - usual - by_path(params).keys():
            log.info("%d weights of %s start fresh, such as %s.", len(new), model.family.__name__, min(new))
            params = joined(params, split(fresh_weights(model.network(), settings.random_seed), new.__contains__)[0])
    check_weights(model.name, model.shapes, by_path(params))
    # A weight that only the tensors showed to be needed was not sharded as it came.
    placed = jax.device_put(params, weight_shardings(model.network(), params)) if layout.mesh else params
    return dataclasses.replace(model, params=placed)


def _read_base(adapter: str, base: Base, settings: Settings, placement: Placement | None) -> Model:
    name = os.path.expanduser(settings.base_model or base.name)
    try:
        model = _load(name, settings.model_copy(update={"base_model": None}), placement, with_optimizer=False)
    except (T0xError, RecursionError) as error:
        cause = error if isinstance(error, T0xError) else "It names itself as its base."
        raise T0xError(
            f"The base of the adapter {adapter} did not load. {cause} --base_model names another."
        ) from error
    if model.adapter:
        raise T0xError(f"The base of the adapter {adapter} is another adapter. Merge that with `t0x convert --to hf`.")
    if placement and base.digest not in (None, as_base(model).digest):
        raise T0xError(
            f"{model.name} does not have the weights on which the adapter {adapter} was trained. --base_model names "
            "the right ones."
        )
    return model


def _load_peft(files: ModelFiles, given: dict[str, Any], settings: Settings, placement: Placement | None) -> Model:
    if not (name := settings.base_model or given.get("base_model_name_or_path")):
        raise T0xError(f"The adapter {files.name} does not name its base. Give it with --base_model.")
    side = files.read_json(peft.BASE_FILE) or {}
    base = _read_base(files.name, Base(name, side.get("digest")), settings, placement)
    adapter, weights = peft.read_peft(files, given, base)
    model = dataclasses.replace(base, name=files.name, step=0, adapter=adapter, base=as_base(base))
    if files.find(SIDE_FILE) or files.find("tokenizer_config.json"):  # It was tuned with conventions of its own.
        model = with_conventions(model, files, settings.vocabulary)
        stop_tokens = model.conventions.stop_tokens or base.conventions.stop_tokens
        model = dataclasses.replace(model, conventions=dataclasses.replace(model.conventions, stop_tokens=stop_tokens))
    if placement is None:
        return model
    placed = {path: placement.place(path, weight) for path, weight in weights.items()}
    return dataclasses.replace(model, params=joined(base.params, nested(placed)))
