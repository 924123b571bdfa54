"""The settings of inference."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

import pydantic

from t0x.errors import T0xError
from t0x.evaluation.settings import EvalSettings
from t0x.inference.methods import Predict, ScoreTargets
from t0x.scoring.decoding_settings import DECODING_SETTINGS, Stops
from t0x.settings import Count, Location

_METHODS = {"predict": Predict(), "score": ScoreTargets()}
_FOR_EVALUATION = (
    "method", "metrics", "normalization", "label_words", "corruption", "strong_shuffle", "ppa", "max_orders",
    "rouge_stemming", "checkpoints", "checkpoint_timeout", "return_all_decodes",
)  # fmt: skip


class InferSettings(EvalSettings, frozen=True):
    command: ClassVar[str] = "infer"

    output_dir: Location | None = pydantic.Field(default=None, title="INFER_OUTPUT_DIR")
    mode: Literal["predict", "score"] = pydantic.Field(default="predict", title="INFER_MODE")
    stop: Stops = ()  # With no answer to judge, a base model is not stopped at the end of its line.
    shard_id: pydantic.NonNegativeInt = 0
    num_shards: Count = 1

    @pydantic.model_validator(mode="before")
    @classmethod
    def _with_objects(cls, values: dict[str, Any]) -> dict[str, Any]:
        """The mode decides the method, and whether labels are read."""
        mode = "score" if values.get("mode") == "score" else "predict"
        values = {"unlabelled": mode == "predict", "method": _METHODS[mode]} | values
        for name in values:
            is_given = values[name] != (_METHODS[mode] if name == "method" else cls.model_fields[name].default)
            if is_given and name in _FOR_EVALUATION:
                raise T0xError(f"{cls.macro(name)} is for `t0x eval`. Inference measures nothing.")
            if is_given and name in DECODING_SETTINGS and mode == "score":
                raise T0xError(f"--{name} is for generation, and --mode score generates nothing.")
        if values["unlabelled"] != (mode == "predict"):
            raise T0xError("Inference reads targets with --mode score, and only then. Leave out UNLABELLED.")
        return values

    @pydantic.model_validator(mode="after")
    def _name_a_shard(self) -> Self:
        if self.shard_id >= self.num_shards:
            raise T0xError(f"--shard_id counts from 0, so it must be below --num_shards, which is {self.num_shards}.")
        return self

    def shard_of(self, rows: Sequence[int]) -> Sequence[int]:
        return rows[len(rows) * self.shard_id // self.num_shards : len(rows) * (self.shard_id + 1) // self.num_shards]
