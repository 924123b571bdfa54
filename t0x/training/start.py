"""The weights and the step count with which a run starts."""

import logging

import jax

from t0x.checkpoints.loading import read_model, with_vocabulary
from t0x.errors import T0xError
from t0x.models.model import Model
from t0x.models.t5 import T5
from t0x.ops.compute import Compute
from t0x.runtime.compilation_cache import enable_compilation_cache
from t0x.runtime.mesh import Layout
from t0x.training.settings import TrainSettings

log = logging.getLogger(__name__)


def initial_model(settings: TrainSettings, layout: Layout | None) -> Model:
    """With no layout, `params` is empty."""
    if settings.initial_checkpoint_path:
        model = read_model(settings.initial_checkpoint_path, settings, layout, with_optimizer=True)
        if settings.architecture not in (None, model.config):
            log.warning("ARCHITECTURE does not describe %s. The checkpoint's own is used.", model.name)
        return model
    if settings.architecture is None:
        raise T0xError("Set INITIAL_CHECKPOINT_PATH, or include a file of gin/models to start from random weights.")
    enable_compilation_cache()
    network, key = T5(settings.architecture, Compute(layout=layout or Layout())), jax.random.key(settings.random_seed)
    model = Model("the new model", network.config, network.init(key) if layout else {}, layout=network.compute.layout)
    return with_vocabulary(model, settings.vocabulary)


def last_step(settings: TrainSettings, first_step: int) -> int:
    """As in T5X, TRAIN_STEPS includes the initial checkpoint's steps, and with both macros the smaller count holds."""
    relative = settings.train_steps_relative and first_step + settings.train_steps_relative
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
