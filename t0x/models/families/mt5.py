"""mT5 and mT0: T5 1.1's network, under a name of its own in transformers."""

from typing import Any, ClassVar

from t0x.models.families.t5 import T5
from t0x.models.t5_config import T5Config


class Mt5(T5):
    model_types: ClassVar[tuple[str, ...]] = ("mt5",)  # type: ignore[assignment]

    @classmethod
    def describes(cls, config: Any) -> bool:
        return False  # Nothing in its config tells it from a T5.

    @classmethod
    def write_config(cls, config: T5Config) -> dict[str, Any]:
        own = {"model_type": "mt5", "architectures": ["MT5ForConditionalGeneration"]}
        # Only as a T5 are tied logits scaled in every version of transformers.
        return super().write_config(config) | ({} if config.logits_via_embedding else own)
