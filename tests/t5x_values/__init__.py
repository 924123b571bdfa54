"""gin files that are written for T5X, and what T5X gives for them. `record.py` makes `values.json`."""

import dataclasses
from pathlib import Path

import jax
import numpy as np

import t0x
from t0x.checkpoints.t5x import write_t5x
from t0x.models.weights import by_path
from tests.support import random_weights, tiny_model

HERE = Path(__file__).parent
RUNS = ("finetune", "shuffled", "adamw")

STEPS = [0, 1, 3, 9, 10, 11, 17, 25, 49, 50, 51, 400]
_SCHEDULE = {"base_learning_rate": 0.3, "warmup_steps": 10, "steps_per_decay": 7, "steps_per_cycle": 40}
SCHEDULES = [
    {},
    *({"factors": f"constant * {factor}", **_SCHEDULE} for factor in ("linear_warmup", "rsqrt_decay", "decay_every")),
    {"factors": "linear_decay", "decay_factor": 0.01, **_SCHEDULE},
    {"factors": "constant*cosine_decay*linear_warmup", "min_learning_rate": 0.01, **_SCHEDULE},
    {"factors": "rsqrt_normalized_decay", "step_offset": 5, **_SCHEDULE},
]
ADAFACTORS = [
    {},
    {"factored": False, "min_dim_size_to_factor": 2, "clipping_threshold": None, "epsilon1": 0.1},
    {"min_dim_size_to_factor": 2, "decay_rate": 0.5, "step_offset": -3, "clipping_threshold": 0.5},
    {"beta1": 0.7, "weight_decay_rate": 0.05, "global_norm_clip_threshold": 0.4, "epsilon1": 0.01},
    {"multiply_by_parameter_scale": False, "weight_decay_rate_lr_exponent": 2.0},
    {"epsilon2": 0.6, "max_parameter_scale": 0.8, "weight_decay_rate": 0.5, "weight_decay_rate_lr_exponent": 1.0},
]


def adafactor_problem():
    """Weights, and each step's gradients and learning rate."""
    generator = np.random.default_rng(0)

    def draw():
        return {"matrix": generator.normal(size=(2, 3)).astype("f"), "row": generator.normal(0, 0.1, 2).astype("f")}

    return draw() | {"matrix": 3 * draw()["matrix"]}, [(draw(), rate) for rate in (0.1, 0.3, 0.2)]


def write_start(vocabulary_bytes, folder):
    """A T5X checkpoint at step 100, with Adafactor's state. Returns its path and its vocabulary's."""
    model = tiny_model(vocabulary_bytes, emb_dim=128, mlp_dim=128, num_encoder_layers=1, num_decoder_layers=1)
    params = jax.tree.map(np.array, random_weights(model.shapes, model.config.head_dim))
    logits = params["decoder"]["logits_dense"]["kernel"]
    logits[:, 400:] = logits[:, :1] = 0  # So that it seldom chooses padding, or an id that has no text.
    state = jax.tree.map(lambda x: np.full(x.shape, 1e-3, np.float32), t0x.Adafactor().init(params))
    (checkpoint := folder / "checkpoint_100").mkdir()
    write_t5x(dataclasses.replace(model, params=params, step=100, optimizer_state=state), checkpoint)
    return checkpoint, checkpoint / "spiece.model"


def flags(name, start, vocabulary, output):
    """The same for T5X's script and for t0x's command."""
    macros = {"VOCABULARY_FILE": vocabulary} | (
        {"INITIAL_CHECKPOINT_PATH": start, "MODEL_DIR": output}
        if name in RUNS
        else {"CHECKPOINT_PATH": start, f"{name.upper()}_OUTPUT_DIR": output}
    )
    given = [f"--gin.{macro}={str(value)!r}" for macro, value in macros.items()]
    return [f"--gin_file={HERE / name}.gin", f"--gin_search_paths={HERE.parents[1]}", "--alsologtostderr", *given]


def changes(start, end):
    """For each weight, how far training moved it, and how far along a fixed direction."""
    before, after = (by_path(t0x.load_model(path).params) for path in (start, end))
    moves = {path: np.ravel(after[path] - before[path]).astype(float) for path in sorted(before)}
    return [x for move in moves.values() for x in (np.linalg.norm(move), move @ np.cos(np.arange(move.size)))]
