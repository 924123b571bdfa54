"""T5X checkpoints, in the msgpack-and-Zarr layout and in the Orbax one."""

import dataclasses
import functools
import logging
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from etils import epath
from flax import serialization, traverse_util

from t0x.checkpoints.checking import check_weights
from t0x.checkpoints.conventions import write_conventions
from t0x.checkpoints.optimizer_state import restored_state
from t0x.checkpoints.placement import Placement
from t0x.errors import T0xError, first_line
from t0x.models.families import Family, find_family
from t0x.models.families.t5 import T5
from t0x.models.model import Model
from t0x.models.t5_config import T5Config
from t0x.models.weights import nested
from t0x.runtime.paths import is_remote

log = logging.getLogger(__name__)

MOMENTS = ("v_row", "v_col", "v")
_STATE = "state/param_states/"
_READERS = 8
_CHUNK = 2048  # Along each axis, so that a host can read its own part of a weight.


def find_t5x_checkpoint(path: epath.Path) -> epath.Path | None:
    """`path` if it is a checkpoint, or the latest one in it if it is a T5X model directory."""
    if (path / "checkpoint").is_file() or (path / "state").is_dir():
        return path
    steps = [int(match[1]) for child in path.iterdir() if (match := re.fullmatch(r"checkpoint_(\d+)", child.name))]
    return path / f"checkpoint_{max(steps)}" if steps else None


def load_t5x(path: epath.Path, family: Family | None, placement: Placement | None, with_optimizer: bool) -> Model:
    try:
        stored = _OrbaxArrays(path / "state") if (path / "state").is_dir() else _ZarrArrays(path)
        shapes = {name.removeprefix("target/"): x for name, x in stored.shapes.items() if name.startswith("target/")}
        step = (
            stored.read(["state/step"], placement or Placement())["state/step"] if "state/step" in stored.shapes else 0
        )
        model = Model(str(path), _config(shapes), {}, step=int(step))
        check_weights(model.name, model.shapes, shapes)
        model = dataclasses.replace(model, family=find_family("t5", family))
        if placement is None:
            return model

        def read(pattern: str) -> dict[str, Any]:
            arrays = stored.read([pattern.format(name) for name in shapes], placement.of(model))
            return dict(traverse_util.unflatten_dict({name: arrays[pattern.format(name)] for name in shapes}, sep="/"))

        state: dict[str, Any] | None = None
        if with_optimizer and all(f"{_STATE}{name}/v_row" in stored.shapes for name in shapes):
            momenta = {name: stored.shapes.get(f"{_STATE}{name}/m") for name in shapes}
            has_momentum = all(own is not None and own.shape == shapes[name].shape for name, own in momenta.items())
            state = {moment: read(f"{_STATE}{{}}/{moment}") for moment in (*MOMENTS, *"m" * has_momentum)}
            state["count"] = np.int32(model.step)
        elif with_optimizer and (names := [name for name in stored.shapes if name.startswith(_STATE)]):  # Optax's.
            arrays = stored.read(names, placement.of(model))
            state = nested({name.removeprefix(_STATE): array for name, array in arrays.items()})
        return dataclasses.replace(model, params=read("target/{}"), optimizer_state=state)
    except KeyError as error:
        raise T0xError(f"{path} is not a T5X checkpoint of a T5 with unscanned layers: it lacks {error}.") from error
    except (OSError, ValueError) as error:
        raise T0xError(f"Cannot read the T5X checkpoint {path}: {first_line(error)}") from error


class _OrbaxArrays:
    def __init__(self, path: epath.Path) -> None:
        from t0x.checkpoints import orbax_tree

        self._restore, self.shapes = functools.partial(orbax_tree.restore, path), orbax_tree.stored_shapes(path)

    def read(self, names: Sequence[str], placement: Placement) -> dict[str, Any]:
        return self._restore(placement, set(names).__contains__)


class _ZarrArrays:
    """Small arrays are in the index itself; for each large one it has a TensorStore spec."""

    def __init__(self, checkpoint: epath.Path) -> None:
        import tensorstore

        def opened(leaf: Any) -> Any:
            if not isinstance(leaf, dict):
                return np.asarray(leaf)
            # Only the folder's name is taken from the spec: a checkpoint may have moved, and must not point elsewhere.
            folder = checkpoint / epath.Path(leaf["kvstore"]["path"]).name
            url = f"{folder}/" if is_remote(folder) else {"driver": "file", "path": f"{folder.resolve()}/"}
            return tensorstore.open({"driver": "zarr", "kvstore": url}, read=True)

        tree = serialization.msgpack_restore((checkpoint / "checkpoint").read_bytes())["optimizer"]
        index = traverse_util.flatten_dict(tree, sep="/", is_leaf=lambda _, node: "kvstore" in node)
        opening = {name: opened(leaf) for name, leaf in index.items()}
        self.shapes = {name: x if isinstance(x, np.ndarray) else x.result() for name, x in opening.items()}

    def read(self, names: Sequence[str], placement: Placement) -> dict[str, Any]:
        def read_one(name: str) -> Any:
            stored = self.shapes[name]
            if name == "state/step":
                return stored
            return placement.read(name, stored.shape, lambda index: _as_floats(np.asarray(stored[index])))

        with ThreadPoolExecutor(_READERS) as pool:
            return dict(zip(names, pool.map(read_one, names), strict=True))


def _as_floats(stored: np.ndarray) -> np.ndarray:
    return stored.view(jnp.bfloat16) if stored.dtype == np.uint16 else stored  # How T5X once stored bfloat16.


def _config(weights: Mapping[str, Any]) -> T5Config:
    """T5X stores no settings, so they are read from the shapes."""

    def layers(stack: str) -> int:
        return len({name.split("/")[1] for name in weights if name.startswith(f"{stack}/layers_")})

    vocab_size, emb_dim = weights["token_embedder/embedding"].shape
    num_heads, num_buckets = weights["encoder/relpos_bias/rel_embedding"].shape
    gated = "encoder/layers_0/mlp/wi_0/kernel" in weights
    return T5Config(
        emb_dim=emb_dim,
        num_heads=num_heads,
        mlp_dim=weights["encoder/layers_0/mlp/wo/kernel"].shape[0],
        num_encoder_layers=layers("encoder"),
        num_decoder_layers=layers("decoder"),
        head_dim=weights["encoder/layers_0/attention/query/kernel"].shape[1] // num_heads,
        vocab_size=vocab_size,
        gated=gated,
        activation="gelu_tanh" if gated else "relu",
        logits_via_embedding="decoder/logits_dense/kernel" not in weights,
        num_buckets=num_buckets,
    )


def write_t5x(model: Model, folder: Path) -> None:
    """In the msgpack-and-Zarr layout, which T5X restores with Orbax and without."""
    import optax
    import tensorstore

    if not issubclass(model.family, T5) or not model.family.__module__.startswith("t0x."):
        kind = f"a {model.family.__name__}" if model.family.has_encoder else "decoder-only"
        raise T0xError(f"{model.name} is {kind}, and T5X has no network for it. Use --to hf.")
    weights = traverse_util.flatten_dict(model.params, sep="/")
    # A T5X checkpoint always has Adafactor's state. All zeros is right at step 0, where weights without one are.
    zeros = optax.scale_by_factored_rms().init(model.params)._asdict()
    state, step = restored_state(model.optimizer_state, zeros), model.step
    if state is None:
        state, step = zeros, 0
        if model.step:
            log.warning("%s has no Adafactor state for every weight, so it is written as step 0.", model.name)
    arrays = {f"target/{name}": weight for name, weight in weights.items()}
    arrays |= {f"state/param_states/{name}/m": np.zeros(1, np.float32) for name in weights}
    for moment in MOMENTS:
        own = traverse_util.flatten_dict(state[moment], sep="/")
        arrays |= {f"state/param_states/{name}/{moment}": array for name, array in own.items()}
    index: dict[str, Any] = {"state/step": np.array(step, np.int32)}
    for name, array in arrays.items():
        if not name.startswith("target/"):
            index[name] = np.asarray(array)
            continue
        chunks = [min(size, _CHUNK) for size in array.shape]
        metadata = {"shape": list(array.shape), "chunks": chunks, "compressor": {"id": "gzip", "level": 1}}
        store = {"driver": "file", "path": name.replace("/", ".") + "/"}
        index[name] = {"driver": "zarr", "dtype": "float32", "metadata": metadata, "kvstore": store}
        located = index[name] | {"kvstore": store | {"path": f"{folder}/{store['path']}"}}
        tensorstore.open(located, create=True).result().write(np.asarray(array)).result()
    tree = {"version": 3, "optimizer": traverse_util.unflatten_dict(index, sep="/")}
    (folder / "checkpoint").write_bytes(serialization.msgpack_serialize(tree))
    unstored = {name: getattr(model.config, name) for name in ("activation", "max_distance", "norm_epsilon")}
    write_conventions(model, folder, unstored)
    assumed = _config(weights)
    for name, value in unstored.items():
        if value != getattr(assumed, name):
            log.warning("T5X reads no settings from a checkpoint: its model's gin file must match %s=%r.", name, value)
