"""The settings of an evaluation."""

from typing import Annotated, Any, Literal, Self

import pydantic

from t0x.errors import T0xError
from t0x.settings import Count, FeatureLengths, Location, Settings
from t0x.tasks.task import Direction

Method = Literal["rank", "channel", "flipped", "mcp", "generate"]
Normalization = Literal["raw", "token", "character", "unconditional"]

# The methods to which a setting applies, if not all.
_ONLY_FOR = {
    "normalization": ("rank",),
    "shots": ("rank", "mcp", "generate"),
    "ppa": ("mcp",),
    "strong_shuffle": ("mcp",),
    "corruption": ("rank", "channel", "flipped", "mcp"),
    "label_words": ("rank", "channel", "flipped"),
}


def _words(words: Any) -> Any:
    return [word.strip() for word in words.split(",")] if isinstance(words, str) else words


class EvalSettings(Settings, frozen=True):
    model: Location = pydantic.Field(title="CHECKPOINT_PATH")
    tasks: str | tuple[str, ...] | None = pydantic.Field(default=None, title="MIXTURE_OR_TASK_NAME")
    output_dir: Location | None = pydantic.Field(default=None, title="EVAL_OUTPUT_DIR")
    split: str | dict[str, str] | None = None
    limit: Count | None = None
    sample: Count | None = None
    unlabelled: bool = False
    batch_tokens: Count | None = None

    method: Method = "rank"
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

    @pydantic.model_validator(mode="before")
    @classmethod
    def _channel_lengths(cls, values: dict[str, Any]) -> dict[str, Any]:
        """The channel method predicts the prompt, so by default the prompt's length goes with it."""
        if values.get("method") == "channel":
            given = values.get("task_feature_lengths", {})
            lengths = FeatureLengths().swapped().model_dump() | given if isinstance(given, dict) else given
            return values | {"task_feature_lengths": lengths}
        return values

    @pydantic.model_validator(mode="after")
    def _agree(self) -> Self:
        if self.limit and self.sample:
            raise T0xError("Give a limit (the first rows) or a sample (seeded), not both.")
        for name, methods in _ONLY_FOR.items():
            if self.method not in methods and not self.is_default(name):
                raise T0xError(f"--{name} is for the method {' or '.join(methods)}, not {self.method}.")
        if (self.fixed_shots or self.shot_split) and not self.shots:
            raise T0xError("--fixed_shots and --shot_split need --shots N.")
        if self.unlabelled and self.strong_shuffle:
            raise T0xError("--strong_shuffle moves the answer, and --unlabelled rows have none.")
        if len({word.lower() for word in self.label_words}) < len(self.label_words):
            raise T0xError("The label words must differ from each other.")
        return self

    @property
    def direction(self) -> Direction:
        return self.method if self.method in ("channel", "flipped") else "direct"
