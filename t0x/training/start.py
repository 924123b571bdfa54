"""The weights and the step count with which a run starts."""

import dataclasses
import logging

import jax
import numpy as np

from t0x.checkpoints.conventions import as_new
from t0x.checkpoints.loading import as_base, read_model, require_described, with_config_settings
from t0x.errors import T0xError
from t0x.models.adapting import fresh_adapter, merged
from t0x.models.model import Model
from t0x.models.weights import by_path, fresh_weights, joined
from t0x.ops.matmul import resolve_dtype
from t0x.runtime.compilation_cache import enable_compilation_cache
from t0x.runtime.mesh import Layout
from t0x.training.optimizer import Adafactor
from t0x.training.settings import TrainSettings
from t0x.training.trainable import split_trainable

log = logging.getLogger(__name__)


def initial_model(settings: TrainSettings, layout: Layout | None) -> Model:
    """With no layout, `params` is empty."""
    if not settings.initial_checkpoint_path:
        return _new_model(settings, layout)
    source, is_whole = settings.initial_checkpoint_path, settings.adapter is None
    model = read_model(source, settings, layout, True, frozen_dtype(settings), may_add_weights=is_whole)
    require_described(model, settings.architecture, settings, has_weights=layout is not None)
    model = _as_restored(model, settings)
    if is_whole:
        state = None if model.adapter else model.optimizer_state
        params = merged(model.adapter, model.params)
        return dataclasses.replace(model, params=params, optimizer_state=state, adapter=None, base=None)
    return _continued(model, settings) if model.adapter else _adapted(model, settings)


def _as_restored(model: Model, settings: TrainSettings) -> Model:
    """As in T5X, Adafactor counts by the step, even where its moments start afresh."""
    if settings.restore_optimizer and settings.restore_step:
        return model
    step = model.step * settings.restore_step
    state = model.optimizer_state if settings.restore_optimizer else None
    if isinstance(settings.optimizer, Adafactor) and model.params and not (model.adapter or settings.adapter):
        state = (state or settings.optimizer.init(split_trainable(model.params, settings)[0])) | {
            "count": np.int32(step)
        }
    return dataclasses.replace(model, step=step, optimizer_state=state)


def frozen_dtype(settings: TrainSettings) -> str:
    """An adapter's base only ever enters matmuls, so its kernels are held in their dtype."""
    return resolve_dtype(settings.dtype) if settings.adapter else "float32"


def _new_model(settings: TrainSettings, layout: Layout | None) -> Model:
    if settings.architecture is None:
        raise T0xError("Set INITIAL_CHECKPOINT_PATH, or include a file of gin/models to start from random weights.")
    if settings.adapter or settings.base_model:
        raise T0xError("An adapter needs a pretrained base. Set INITIAL_CHECKPOINT_PATH.")
    enable_compilation_cache()
    model = Model("the new model", settings.architecture, {}, layout=layout or Layout(), family=settings.family)
    model = as_new(with_config_settings(model, settings), settings.vocabulary)
    return dataclasses.replace(model, params=fresh_weights(model.network(), settings.random_seed) if layout else {})


def _adapted(model: Model, settings: TrainSettings) -> Model:
    adapted = dataclasses.replace(model, adapter=settings.adapter, base=as_base(model), optimizer_state=None)
    if not model.params:
        return adapted
    fresh = fresh_adapter(adapted.network(), jax.random.key(settings.random_seed))
    return dataclasses.replace(adapted, params=joined(model.params, fresh))


def _continued(model: Model, settings: TrainSettings) -> Model:
    """The checkpoint's adapter trains on, if it is the one that ADAPTER describes."""
    adapted = dataclasses.replace(model, adapter=settings.adapter)
    is_alike = dataclasses.replace(settings.adapter, targets=model.adapter and model.adapter.targets) == model.adapter
    if not is_alike or by_path(adapted.shapes).keys() != by_path(model.params or model.shapes).keys():
        raise T0xError(
            f"{model.name} already has an adapter, which ADAPTER does not describe: {str(model.adapter)[:300]}. Match "
            "that to train it on, or merge it first with `t0x convert --to hf`."
        )
    return adapted


def last_step(settings: TrainSettings, first_step: int, resumed_at: int | None = None) -> int:
    """As in T5X, TRAIN_STEPS includes the initial checkpoint's steps, and with both macros the smaller count holds."""
    if isinstance(settings.optimizer, Adafactor) and settings.optimizer.step_offset > first_step:
        raise T0xError(
            f"Adafactor's step_offset is {settings.optimizer.step_offset}, and must not be above the step at which "
            f"the run starts, which is {first_step}."
        )
    counted_from = resumed_at if resumed_at and settings.relative_to_resumed else first_step
    relative = settings.train_steps_relative and counted_from + settings.train_steps_relative
    if not (limits := [limit for limit in (settings.train_steps, relative) if limit]):
        raise T0xError("Set TRAIN_STEPS or TRAIN_STEPS_RELATIVE.")
    if min(limits) <= first_step:
        raise T0xError(
            f"TRAIN_STEPS is {settings.train_steps}, but the initial checkpoint is already at step {first_step}. "
            "Raise it, or set it to None and give TRAIN_STEPS_RELATIVE."
        )
    if settings.train_steps and min(limits) < settings.train_steps:
        log.warning(
            "TRAIN_STEPS_RELATIVE ends the run at step %d, before TRAIN_STEPS. Raise it too, or set it to None.",
            relative,
        )
    return min(limits)
