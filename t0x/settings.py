"""Typed, checked settings. Each field is also a gin macro, under its name in capitals."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic

from t0x.describing import described
from t0x.errors import T0xError, unknown_name

Count = Annotated[int, pydantic.Field(gt=0, strict=True)]
Location = Annotated[
    str, pydantic.BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path)
]
Locations = Annotated[
    tuple[Location, ...], pydantic.BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])
]
Seed = Annotated[int, pydantic.Field(ge=0, lt=2**32)]
_AS_DESCRIBED = pydantic.PlainSerializer(lambda value: described(value))
Part = Annotated[Any, _AS_DESCRIBED]  # An object that gin builds, or that a user gives in Python.
AxisRules = Mapping[str, str | tuple[str, ...] | None]

DEFAULT_MESH = {"data": 1, "fsdp": -1, "tensor": 1}
# For each logical axis, the mesh axes over which it is split. `embed` is an axis of weights only.
DEFAULT_AXIS_RULES: dict[str, str | tuple[str, ...] | None] = {
    "batch": ("data", "fsdp"),
    "embed": "fsdp",
    "heads": "tensor",
    "mlp": "tensor",
    "vocab": "tensor",
}


class FeatureLengths(pydantic.BaseModel, frozen=True, extra="forbid"):
    inputs: Count = 1024
    targets: Count = 256

    def swapped(self) -> "FeatureLengths":
        return FeatureLengths(inputs=self.targets, targets=self.inputs)


class Settings(pydantic.BaseModel, frozen=True, extra="forbid"):
    """What training and evaluation share. docs/settings.md describes every field."""

    data_dir: Location | None = None
    data_source: str = "hub"
    download_missing: bool = False
    skip_missing: bool = False
    data: Any = None
    templates: Any = None
    labels: Literal["index", "text"] | None = None
    own_datasets: dict[str, dict[str, Any]] = {}
    mixture_or_task_module: str | tuple[str, ...] | None = None
    use_cached_tasks: bool = False
    seqio_cache_dirs: Locations = ()
    seqio_seed: Seed = 42
    tfds_data_dir: Location | None = None
    task_feature_lengths: FeatureLengths = FeatureLengths()
    input_eos: bool | None = None
    chat_template: bool | None = None
    control_tokens: bool = False
    dtype: str | None = None
    restore_dtype: Literal["bfloat16", "float16"] | None = None
    random_seed: Annotated[Seed, pydantic.BeforeValidator(lambda seed: seed or 0)] = 0
    vocabulary: Location | None = None
    base_model: Location | None = None
    family: Part = None
    mlp_activation: str | None = None
    max_distance: Count | None = None
    mesh: dict[str, pydantic.StrictInt] = DEFAULT_MESH
    logical_axis_rules: dict[str, str | tuple[str, ...] | None] = DEFAULT_AXIS_RULES
    attention: Literal["plain", "fused"] | None = None
    profile_dir: Location | None = None

    @pydantic.model_validator(mode="after")
    def _name_seqio_tasks(self) -> Self:
        for name in ("use_cached_tasks", "seqio_cache_dirs", "seqio_seed", "tfds_data_dir"):
            if not (self.mixture_or_task_module or self.is_default(name)):
                raise T0xError(f"{self.macro(name)} is for SeqIO tasks, and needs MIXTURE_OR_TASK_MODULE.")
        return self

    @pydantic.field_serializer("data", "own_datasets")
    def _without_rows(self, value: Any, about: pydantic.FieldSerializationInfo) -> Any:
        if about.field_name == "data":
            return _described(value)
        return {
            name: {key: _described(x) if key == "data" or isinstance(x, os.PathLike) else x for key, x in entry.items()}
            for name, entry in value.items()
        }

    @pydantic.field_serializer("templates")
    def _path_as_text(self, value: Any) -> Any:
        return _described(value) if isinstance(value, os.PathLike) else value

    @classmethod
    def macro(cls, field: str) -> str:
        """The macro that sets a field: T5X's name where it has one."""
        return cls.model_fields[field].title or field.upper()

    @classmethod
    def holds_objects(cls, field: str) -> bool:
        return _AS_DESCRIBED in cls.model_fields[field].metadata or field in ("method", "metrics")

    def is_default(self, field: str) -> bool:
        value, default = getattr(self, field), type(self).model_fields[field].default
        return value is None if default is None else bool(value == default)

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        for name in values.keys() - cls.model_fields.keys():
            raise unknown_name("setting", name, cls.model_fields)
        try:
            return cls(**values)
        except pydantic.ValidationError as error:
            faults = {str(fault["loc"][0]): fault for fault in reversed(error.errors())}
            raise T0xError(" ".join(_describe(cls.macro(name), fault) for name, fault in faults.items())) from error


def _described(data: Any) -> Any:
    """Rows in memory stay out of the files that record the settings."""
    if isinstance(data, Mapping):
        return {split: _described(rows) for split, rows in data.items()}
    if data is None or isinstance(data, str | os.PathLike):
        return data and os.fspath(data)
    if isinstance(data, list | tuple) and data and all(isinstance(path, str | os.PathLike) for path in data):
        return list(map(os.fspath, data))
    return f"<{type(data).__name__} in memory>"


def _describe(macro: str, fault: Mapping[str, Any]) -> str:
    if fault["type"] == "missing":
        return f"{macro} must be set."
    cause = fault["msg"].removeprefix("Value error, ")
    inner = "".join(
        f".{part}" for part in fault["loc"][1:] if str(part).isidentifier() and part not in ("str", "float")
    )
    return f"{macro}{inner} cannot hold {fault['input']!r}: {cause[0].lower()}{cause[1:]}."
