"""Which of an evaluation's settings say how the model was measured."""

import json
from collections.abc import Hashable, Mapping
from typing import Any

import pydantic_core

from t0x.evaluation.seqio_names import SEQIO
from t0x.evaluation.settings import FOR_FINDING_TASKS, FOR_LOADING, NO_EFFECT_ON_RESULTS, EvalSettings

# Any other setting is protocol, so that a new one is never passed over in silence.
NOT_PROTOCOL = {
    *("model", "step", *FOR_LOADING),  # The model, which is what is being compared.
    *"tasks split limit sample skip_missing download_missing data templates own_datasets".split(),  # Compared apart.
    *"metrics output_dir ppa max_orders".split(),  # They add numbers, and change none.
    *FOR_FINDING_TASKS,
    *NO_EFFECT_ON_RESULTS,
}
_SEEDS = ("random_seed", "seqio_seed")


def setting(settings: Mapping[str, Any], key: str) -> Any:
    """Results from before a setting existed ran with its default."""
    return pydantic_core.to_jsonable_python(settings[key] if key in settings else EvalSettings.recorded_default(key))


def evaluation_seeds(settings: Mapping[str, Any]) -> tuple[int, ...]:
    return tuple(setting(settings, key) for key in _SEEDS)


def protocol(settings: Mapping[str, Any], fingerprints: Mapping[str, str]) -> Hashable:
    """Equal for evaluations that differ at most in their model and their seeds."""
    keys = {*settings.keys() - NOT_PROTOCOL - set(_SEEDS), "limit", "sample"}
    # The fingerprint stands for the data's names and place. But that of a SeqIO sample is of what its seed drew.
    has_data = "tasks" in fingerprints and not (settings.get("method") == SEQIO and settings.get("sample"))
    keys = keys - {"data_dir"} if has_data else keys | {"tasks", "split", "data", "templates", "own_datasets"}
    values = {key: (setting(settings, key), EvalSettings.recorded_default(key)) for key in keys}
    changed = {key: value for key, (value, default) in values.items() if value != default and (value or default)}
    return json.dumps(changed, sort_keys=True), fingerprints["tasks"] if has_data else None
