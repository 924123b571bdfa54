"""Writes a model for other tools."""

import dataclasses
import json
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import jax
import numpy as np
import safetensors.numpy
from flax import traverse_util

from t0x.checkpoints.conventions import write_conventions
from t0x.checkpoints.loading import read_model
from t0x.checkpoints.peft import write_peft
from t0x.checkpoints.t5x import write_t5x
from t0x.errors import T0xError, first_line, unknown_name
from t0x.models.adapting import merged
from t0x.models.model import Model
from t0x.runtime.files import whole_or_nothing
from t0x.runtime.mesh import make_layout
from t0x.runtime.paths import is_remote
from t0x.runtime.quiet import quietly
from t0x.settings import Settings

log = logging.getLogger(__name__)

_SHARD_BYTES = 5 * 10**9
_LOADING = ("vocabulary", "mlp_activation", "max_distance", "base_model", "family", "input_eos", "chat_template")


@quietly()
def convert(source: str | os.PathLike[str], target: str | os.PathLike[str], to: str, **loading: Any) -> Path:
    """Writes the model at `source` into the new folder `target`, as `hf`, `t5x` or `peft`, with its conventions.

    `peft` writes an adapter alone, and the others merge it into its base.

    `loading` may hold `vocabulary`, `mlp_activation`, `max_distance`, `base_model` and `family`, as for `load_model`,
    and `input_eos` and `chat_template`, to correct what the source says of itself.
    """
    if to not in _WRITERS:
        raise unknown_name("format", to, _WRITERS)
    if is_remote(target):
        raise T0xError(f"{target} is not a local folder. Convert into one, and copy that.")
    folder = Path(target).expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise T0xError(f"{target} already holds something, and t0x will not write over it.")
    for name in loading.keys() - _LOADING:
        raise unknown_name("setting of a conversion", name, _LOADING)
    settings = Settings.checked(loading)
    on_host = make_layout(devices=jax.local_devices(backend="cpu")[:1])
    model = read_model(source, settings, on_host, with_optimizer=to == "t5x")
    model = dataclasses.replace(model, conventions=model.conventions.overridden(settings))
    if model.adapter and to != "peft":
        model = dataclasses.replace(model, params=merged(model.adapter, model.params), adapter=None, base=None)
    if "model_types" not in vars(model.family):
        raise T0xError(f"{model.name} is a {model.family.__name__}, and no other tool has that network.")
    try:
        with whole_or_nothing(folder) as partial:
            partial.mkdir()
            _WRITERS[to](model, Path(partial))
            if folder.exists():
                folder.rmdir()  # It is empty, and a folder cannot take the place of another.
    except OSError as error:
        raise T0xError(f"Cannot write {target}: {first_line(error)}") from error
    return folder


def write_huggingface(model: Model, folder: Path) -> None:
    if lost := model.family.lost_in_export(model.config):
        raise T0xError(
            f"{model.name} has {lost[0]} = {getattr(model.config, lost[0])!r}, and a {model.family.__name__} in "
            "transformers cannot have that."
        )
    weights = {path: np.asarray(weight) for path, weight in traverse_util.flatten_dict(model.params, sep="/").items()}
    settings, tensors = model.family.write_config(model.config), model.family.write_weights(model.config, weights)
    shards = huggingface_hub.split_state_dict_into_shards_factory(
        tensors,
        get_storage_size=lambda tensor: tensor.nbytes,
        filename_pattern="model{suffix}.safetensors",
        max_shard_size=_SHARD_BYTES,
    )
    for filename, names in shards.filename_to_tensors.items():
        # Most are transposed views, which XLA lays out faster than NumPy.
        shard = {name: np.asarray(jax.device_put(tensors[name], jax.local_devices(backend="cpu")[0])) for name in names}
        safetensors.numpy.save_file(shard, folder / filename, metadata={"format": "pt"})
    files = {"config.json": settings}
    if shards.is_sharded:
        files["model.safetensors.index.json"] = {"metadata": shards.metadata, "weight_map": shards.tensor_to_filename}
    if model.vocabulary is None:
        log.warning("%s has no vocabulary, so only its weights are written. --vocabulary names one.", model.name)
    write_conventions(model, folder)
    for filename, content in files.items():
        (folder / filename).write_text(json.dumps(content, indent=2) + "\n")


_WRITERS: dict[str, Callable[[Model, Path], None]] = {"hf": write_huggingface, "t5x": write_t5x, "peft": write_peft}
