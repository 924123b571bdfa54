"""The activations of an MLP, by name."""

import functools
import math
from collections.abc import Callable

import jax

from t0x.errors import unknown_name
from t0x.ops.compute import Compute

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "silu": jax.nn.silu,
}
_HUGGING_FACE_NAMES = {"swish": "silu"} | dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], "gelu_tanh")


def activate(compute: Compute, name: str, x: jax.Array, *factors: jax.Array) -> jax.Array:
    """The activation of `x`, in float32, times each of `factors`."""

    def apply(x: jax.Array, *factors: jax.Array) -> jax.Array:
        return compute.stored(math.prod(factors, start=ACTIVATIONS[name](x.astype("float32"))))

    # An accelerator computes it again for the gradient sooner than it could read back the steps between.
    return (apply if compute.precision.on_cpu else jax.checkpoint(apply))(x, *factors)


def check_activation(name: str) -> None:
    if name not in ACTIVATIONS:
        raise unknown_name("activation", name, ACTIVATIONS)


def from_hugging_face(name: str) -> str:
    return _HUGGING_FACE_NAMES.get(name, name)


def to_hugging_face(name: str) -> str:
    return "gelu_new" if name == "gelu_tanh" else name
