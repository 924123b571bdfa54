"""Adapters as the PEFT library saves them."""

import functools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from t0x.checkpoints.conventions import write_conventions
from t0x.checkpoints.hub_files import ModelFiles
from t0x.errors import T0xError
from t0x.models.adapters import ADAPTER_WEIGHTS, IA3, Adapter, LoRA
from t0x.models.model import Model
from t0x.models.weights import by_path

CONFIG_FILE, _WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
BASE_FILE = "t0x_base.json"  # Names the base by its content, which PEFT's own files do not.
_NAMES = ("a", "b", "input_scale", "output_scale")
_PREFIX = "base_model.model."
# Each changes what the adapter computes, unless it is off or empty.
_NOT_IMPLEMENTED = (
    "use_dora use_qalora use_bdlora lora_bias modules_to_save trainable_token_indices layer_replication "
    "target_parameters alora_invocation_tokens arrow_config"
).split()
# These take the adapter's first value out of the base's weights, so the saved adapter fits only that changed base.
_CHANGES_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")

Tensors = dict[str, np.ndarray]
# Between the outputs of one of their modules and those of the layers of ours that it joins.
Split = Callable[[np.ndarray, int], list[np.ndarray]]
Join = Callable[[Sequence[np.ndarray]], np.ndarray]


def read_peft(files: ModelFiles, settings: dict[str, Any], base: Model) -> tuple[Adapter, Tensors]:
    """The adapter, and its weights by path."""
    kind = settings.get("peft_type")
    if kind not in ("LORA", "IA3"):
        raise T0xError(f"{files.name} is a PEFT adapter of the type {kind}; t0x reads LORA and IA3.")
    unknown = [name for name in _NOT_IMPLEMENTED if settings.get(name)]
    unknown += ["bias"] * (settings.get("bias", "none") != "none")
    unknown += ["init_lora_weights"] * str(settings.get("init_lora_weights")).startswith(_CHANGES_THE_BASE)
    if unknown:
        raise T0xError(f"{files.name} sets {unknown[0]} to {settings[unknown[0]]!r}, which t0x does not implement.")
    stored = ((name.removeprefix(_PREFIX), x.astype(np.float32)) for name, x in files.tensors(is_adapter=True))
    tensors = dict(base.family.used_tensors(stored))
    modules, shapes = base.family.dense_modules(base.config), by_path(base.shapes)
    split = functools.partial(base.family.split_outputs, base.config)
    try:
        found = dict((_read_lora if kind == "LORA" else _read_ia3)(settings, tensors, modules, shapes, split))
    except KeyError as error:
        raise T0xError(f"The {CONFIG_FILE} of {files.name} lacks {error}.") from error
    if tensors or not found:
        what = f"has the tensor {next(iter(tensors))}, which fits" if tensors else "has tensors for"
        raise T0xError(f"{files.name} {what} no linear layer of {base.name}.")
    targets = sorted({path.rpartition(f"/{ADAPTER_WEIGHTS}/")[0] for path in found})
    if kind == "IA3":
        return IA3(targets), found
    # Layers may differ in rank and scale. Zeros make up the rank, and `b` holds how its scale differs from the rest.
    rank = max(len(weight) for path, weight in found.items() if path.endswith("/b"))
    return LoRA(targets, rank, _scale(settings) * rank), {
        path: _padded(x, int(path.endswith("/a")), rank) for path, x in found.items()
    }


def _read_lora(
    settings: dict[str, Any],
    tensors: Tensors,
    modules: Mapping[str, list[str]],
    shapes: Mapping[str, Any],
    split: Split,
) -> Iterator[tuple[str, np.ndarray]]:
    for module, paths in modules.items():
        if {f"{module}.lora_A.weight", f"{module}.lora_B.weight"} <= tensors.keys():
            a, b = (tensors.pop(f"{module}.lora_{letter}.weight").T for letter in "AB")
            _check(module, (len(a), b.shape[1]), paths, shapes)
            patterns = (settings.get("alpha_pattern") or {}).items()
            alpha = next((x for key, x in patterns if re.fullmatch(rf"(.*\.)?({key})", module)), settings["lora_alpha"])
            scaled = b * np.float32(_scale(settings | {"lora_alpha": alpha, "r": len(b)}) / _scale(settings))
            for path, part in zip(paths, split(scaled, len(paths)), strict=True):
                yield from {f"{path}/{ADAPTER_WEIGHTS}/a": a, f"{path}/{ADAPTER_WEIGHTS}/b": part}.items()


def _scale(settings: dict[str, Any]) -> float:
    return float(settings["lora_alpha"] / settings["r"] ** (0.5 if settings.get("use_rslora") else 1))


def _read_ia3(
    settings: dict[str, Any],
    tensors: Tensors,
    modules: Mapping[str, list[str]],
    shapes: Mapping[str, Any],
    split: Split,
) -> Iterator[tuple[str, np.ndarray]]:
    for module, paths in modules.items():
        if (scale := tensors.pop(f"{module}.ia3_l", None)) is not None:
            is_input = len(scale) == 1  # PEFT keeps a scale of the inputs as a row, and of the outputs as a column.
            _check(module, (scale.size, None) if is_input else (None, scale.size), paths, shapes)
            parts = [scale.ravel()] * len(paths) if is_input else split(scale.ravel(), len(paths))
            name = "input_scale" if is_input else "output_scale"
            for path, part in zip(paths, parts, strict=True):
                if (part != 1).any() or (scale == 1).all():  # Else it only fills the place of a layer that has none.
                    yield f"{path}/{ADAPTER_WEIGHTS}/{name}", part


def _check(module: str, sizes: tuple[int | None, int | None], paths: list[str], shapes: Mapping[str, Any]) -> None:
    inputs, outputs = shapes[f"{paths[0]}/kernel"].shape
    if any(size not in (None, own) for size, own in zip(sizes, (inputs, outputs * len(paths)), strict=True)):
        raise T0xError(f"The adapter's {module} does not fit the base model's. Name the right one with --base_model.")


def _padded(matrix: np.ndarray, axis: int, size: int) -> np.ndarray:
    return np.pad(matrix, [(0, size - own if number == axis else 0) for number, own in enumerate(matrix.shape)])


def write_peft(model: Model, folder: Path) -> None:
    adapter = model.adapter
    if type(adapter) not in (LoRA, IA3):
        has = f"a {type(adapter).__name__}, which PEFT does not know" if adapter else "no adapter"
        raise T0xError(f"{model.name} has {has}. --to hf writes the whole model.")
    weights = by_path(model.params)
    by_module = {
        module: [
            {
                name: np.asarray(x)
                for name in _NAMES
                if (x := weights.get(f"{path}/{ADAPTER_WEIGHTS}/{name}")) is not None
            }
            for path in paths
        ]
        for module, paths in model.family.dense_modules(model.config).items()
    }
    adapted = {module: parts for module, parts in by_module.items() if any(parts)}
    join = functools.partial(model.family.join_outputs, model.config)
    own, tensors = _describe_lora(adapter, adapted, join) if isinstance(adapter, LoRA) else _describe_ia3(adapted, join)
    settings = {
        **own,
        "base_model_name_or_path": model.base and model.base.name,
        "task_type": "SEQ_2_SEQ_LM" if model.family.has_encoder else "CAUSAL_LM",
        "target_modules": list(adapted),
        "fan_in_fan_out": not getattr(model.family, "transposes_kernels", True),
        "inference_mode": True,
    }
    contiguous = {_PREFIX + name: np.ascontiguousarray(tensor, np.float32) for name, tensor in tensors.items()}
    safetensors.numpy.save_file(contiguous, folder / _WEIGHTS_FILE, metadata={"format": "pt"})
    for name, content in {CONFIG_FILE: settings, BASE_FILE: {"digest": model.base and model.base.digest}}.items():
        (folder / name).write_text(json.dumps(content, indent=2) + "\n")
    write_conventions(model, folder)


def _describe_lora(adapter: LoRA, adapted: Mapping[str, list[Tensors]], join: Join) -> tuple[dict[str, Any], Tensors]:
    """Where one of their modules joins several of our layers, each of ours takes a block of a higher rank."""
    tensors, ranks = {}, dict[str, int]()
    for module, parts in adapted.items():
        places = [number for number, part in enumerate(parts) if part]
        zeros = np.zeros_like(parts[places[0]]["b"])
        b = np.concatenate(
            [join([part["b"] if number == place else zeros for number, part in enumerate(parts)]) for place in places]
        )
        tensors[f"{module}.lora_A.weight"] = np.concatenate([parts[place]["a"] for place in places], axis=1).T
        tensors[f"{module}.lora_B.weight"] = b.T * len(places)  # PEFT divides alpha by the whole rank.
        ranks |= {module: len(b)} if len(places) > 1 else {}
    return {"peft_type": "LORA", "r": adapter.rank, "lora_alpha": adapter.alpha, "rank_pattern": ranks}, tensors


def _describe_ia3(adapted: Mapping[str, list[Tensors]], join: Join) -> tuple[dict[str, Any], Tensors]:
    tensors = {}
    for module, parts in adapted.items():
        first = next(filter(None, parts))
        if "input_scale" in first:
            if not all(np.array_equal(part.get("input_scale", 1), first["input_scale"]) for part in parts):
                raise T0xError(f"PEFT has one scale for the inputs of {module}, and this adapter has several.")
            tensors[f"{module}.ia3_l"] = first["input_scale"][None]
        else:
            scales = [part.get("output_scale", np.ones_like(first["output_scale"])) for part in parts]
            tensors[f"{module}.ia3_l"] = join(scales)[:, None]
    on_inputs = [module for module in adapted if len(tensors[f"{module}.ia3_l"]) == 1]
    return {"peft_type": "IA3", "feedforward_modules": on_inputs}, tensors
