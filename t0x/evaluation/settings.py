"""The settings of an evaluation."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
import pydantic_core

from t0x.errors import T0xError
from t0x.evaluation.methods import as_method, built_in_methods
from t0x.evaluation.metrics import as_metrics
from t0x.evaluation.named import Named, parameters
from t0x.scoring.decoding_settings import DecodingSettings
from t0x.settings import Count, FeatureLengths, Location

Normalization = Literal["raw", "token", "character", "unconditional"]

FOR_LOADING = ("base_model", "family", "logical_axis_rules", "max_distance", "mesh", "mlp_activation", "vocabulary")
FOR_SCORING = ("attention", "batch_tokens", "dtype", "profile_dir")
FOR_FINDING_TASKS = ("mixture_or_task_module", "seqio_cache_dirs", "tfds_data_dir", "use_cached_tasks")
FOR_SAVING = ("output_dir", "overwrite", "checkpoints", "checkpoint_timeout")
# They change where and how fast the work is done, and its results only by rounding.
NO_EFFECT_ON_RESULTS = ("attention", "batch_tokens", "logical_axis_rules", "mesh", "profile_dir", "t0x_version")


def _words(words: Any) -> Any:
    return [word.strip() for word in words.split(",")] if isinstance(words, str) else words


class EvalSettings(DecodingSettings, frozen=True):
    command: ClassVar[str] = "eval"

    model: Location = pydantic.Field(title="CHECKPOINT_PATH")
    tasks: str | tuple[str, ...] | None = pydantic.Field(default=None, title="MIXTURE_OR_TASK_NAME")
    output_dir: Location | None = pydantic.Field(default=None, title="EVAL_OUTPUT_DIR")
    overwrite: bool = False
    checkpoints: Annotated[
        Literal["all", "new"] | Annotated[tuple[pydantic.NonNegativeInt, ...], pydantic.Field(min_length=1)] | None,
        pydantic.BeforeValidator(lambda given: given if given in ("all", "new") else _words(given)),
    ] = None
    checkpoint_timeout: pydantic.NonNegativeFloat | None = None
    split: str | dict[str, str] | None = None
    limit: Count | None = None
    sample: Count | None = None
    unlabelled: bool = False
    batch_tokens: Count | None = None

    method: Any = None  # A `Method`; or None, until the model and the tasks decide.
    metrics: Any = None  # A tuple of `Metric`s; or None for each template's own.
    cloze: bool = False
    normalization: Normalization = "raw"
    shots: pydantic.NonNegativeInt = 0
    fixed_shots: bool = False
    shot_split: str | None = None
    label_words: Annotated[
        tuple[Annotated[str, pydantic.Field(min_length=1)], ...], pydantic.BeforeValidator(_words)
    ] = ()
    corruption: Literal["caps", "space"] | None = None
    strong_shuffle: bool = False
    ppa: bool = False
    max_orders: Count = 24
    rouge_stemming: bool = False
    return_all_decodes: bool = False

    @pydantic.model_validator(mode="before")
    @classmethod
    def _with_objects(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("metrics") is not None:
            values = values | {"metrics": as_metrics(values["metrics"]) or None}
        if values.get("method") is None:
            return values
        method, given = as_method(values["method"]), values.get("task_feature_lengths", {})
        lengths = method.lengths(FeatureLengths()).model_dump() | given if isinstance(given, dict) else given
        return values | {"method": method, "task_feature_lengths": lengths}

    @pydantic.model_validator(mode="after")
    def _agree(self) -> Self:
        if self.limit and self.sample:
            raise T0xError("Give a limit (the first rows) or a sample (seeded), not both.")
        methods = built_in_methods().values()
        optional = {name for method in methods for name in method.supported_settings}
        for name in self.given(sorted(optional - self.method.supported_settings)) if self.method else ():
            takers = " or ".join(method.name for method in methods if name in method.supported_settings)
            raise T0xError(f"--{name} is for the method {takers}, not {self.method.name}.")
        if (self.fixed_shots or self.shot_split) and not self.shots:
            raise T0xError("--fixed_shots and --shot_split need --shots N.")
        if not self.is_default("max_orders") and not self.ppa:
            raise T0xError("--max_orders needs --ppa.")
        if self.checkpoint_timeout is not None and self.checkpoints != "new":
            raise T0xError("--checkpoint_timeout needs --checkpoints new.")
        if self.overwrite and not self.output_dir:
            raise T0xError("--overwrite needs --output_dir.")
        if self.unlabelled and self.labels and not self.shots:
            raise T0xError("--labels says how to read labels, and --unlabelled reads none.")
        if self.unlabelled and self.strong_shuffle:
            raise T0xError("--strong_shuffle moves the answer, and --unlabelled rows have none.")
        for metric in (metric for metric in self.metrics or () if metric.needs_target and self.unlabelled):
            raise T0xError(f"The metric {metric.name} needs targets, and --unlabelled rows have none.")
        if len({word.lower() for word in self.label_words}) < len(self.label_words):
            raise T0xError("The label words must differ from each other.")
        return self

    @pydantic.field_serializer("method", "metrics")
    def _by_name(self, value: Any) -> Any:
        return [one.name for one in value] if isinstance(value, tuple) else value and value.name

    def given(self, names: Sequence[str]) -> list[str]:
        """Those of these settings that are not at their defaults."""
        return [name for name in names if not self.is_default(name)]

    def changed(self, **changes: Any) -> "EvalSettings":
        """Checked anew, and with the defaults that follow from the changes."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        if "task_feature_lengths" in given:  # Only the lengths that were named, as the others depend on the method.
            given["task_feature_lengths"] = self.task_feature_lengths.model_dump(exclude_unset=True)
        return self.checked(given | changes)

    @classmethod
    def recorded_default(cls, name: str) -> Any:
        field = cls.model_fields.get(name)
        return pydantic_core.to_jsonable_python(field.get_default(call_default_factory=True)) if field else None

    def recorded(self) -> dict[str, Any]:
        """As JSON. Objects appear by name, with their parameters under `parameters`."""
        objects: list[Named] = [*filter(None, [self.method]), *(self.metrics or ())]
        own = {one.name: found for one in objects if (found := parameters(one))}
        return self.model_dump(mode="json", exclude=set(FOR_SAVING)) | {"parameters": own}
