"""T5X's optimizers, and the schedule of its `Trainer`."""

import dataclasses
from typing import Any

from t0x.config.statements import Binding, Reference
from t0x.config.t5x.bindings import Call, name_of
from t0x.config.t5x.names import OPTAX_OPTIMIZERS, is_in_t5x
from t0x.training.optimizer import Adafactor
from t0x.training.schedule import FactorSchedule


def optimizer_settings(model: Call, trainer: Call) -> dict[str, Any]:
    value = model.reference("optimizer_def")
    name = (name_of(value) or "").removeprefix("optimizers.")
    if name == "adafactor.Adafactor":
        return {"optimizer": _adafactor(model.follow(value)), **_schedule(trainer)}
    if name in ("chain", *OPTAX_OPTIMIZERS):
        trainer.pass_over("learning_rate_fn")  # T5X only logs it: an Optax optimizer has a rate of its own.
        call = model.follow(value)
        made = call.reference("transformations") if name == "chain" else _from_optax(call, name)
        return {"optimizer": made, "learning_rate": None, "warmup_steps": 0}
    if name or (isinstance(value, Reference) and is_in_t5x(value.scoped_selector.rpartition("/")[2])):
        model.refuse("optimizer_def", "t0x has T5X's Adafactor, and the optimizers that it takes from Optax.")
    return {"optimizer": value, **_schedule(trainer)}  # In t0x's own form, such as @optax.adamw.


def _adafactor(call: Call) -> Adafactor:
    call.pass_over("learning_rate")  # The trainer's replaces it.
    call.only("logical_factor_rules", None, "@adafactor.standard_logical_factor_rules")
    call.only("factor_map", None, why="t0x factors each matrix by its rows and columns, as T5X does for a T5.")
    call.only("dtype_momentum", "float32")
    call.only("skip_nan_updates", False, why="t0x stops at the first loss that is not finite.")
    return Adafactor(**call.given(int | float | None, *(field.name for field in dataclasses.fields(Adafactor))))


def _from_optax(call: Call, name: str) -> Reference:
    """T5X's wrapper hands its bindings to Optax's function of the same name."""
    selector, foreign = f"optimizer/optax.{name}", call.bindings.foreign
    for key in [key for key in foreign if key.startswith(f"optax.{name}.")]:  # They would not reach it there.
        call.bindings.known[key] = foreign.pop(key)
    for parameter in call.bound:
        binding = Binding(selector, parameter, call.reference(parameter))
        foreign[binding.key] = binding
    return Reference(selector, True)


def _schedule(trainer: Call) -> dict[str, Any]:
    schedule = trainer.reference("learning_rate_fn")
    if name_of(schedule) == "utils.create_learning_rate_scheduler":
        call = trainer.follow(schedule)
        numbers = [field.name for field in dataclasses.fields(FactorSchedule) if field.name != "factors"]
        schedule = FactorSchedule(**call.given(str, "factors"), **call.given(int | float, *numbers))
    elif not isinstance(schedule, Reference):
        trainer.refuse("learning_rate_fn", "it must be a function of the step.")
    return {"learning_rate": schedule, "schedule_by_step": True, "warmup_steps": 0}
