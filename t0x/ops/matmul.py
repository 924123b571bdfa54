"""The dtype of matmuls. Sums, norms, softmax and the residual stream stay in float32."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from t0x.errors import T0xError, unknown_name

DTYPES = ("float32", "bfloat16")
THIN = 64  # A CPU spends most of a matmul of fewer rows on rearranging its right operand.
_LONG = 16_384  # That costs much with more rows too, if the sum runs over an axis this long, such as the vocabulary.


class Precision(NamedTuple):
    dtype: str
    on_cpu: bool

    @property
    def stored(self) -> str:
        """The dtype in which activations wait between matmuls. A CPU would spend more on rounding than it saves."""
        return "float32" if self.on_cpu else self.dtype


def nvidia_generation() -> int:
    """The major compute capability, or 0 on another device. From 8 on, a GPU has bfloat16."""
    major = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")[0]
    return int(major) if major.isdigit() else 0


def resolve_dtype(name: str | None) -> str:
    """`name`, checked; or else bfloat16 on accelerators that have it and float32 elsewhere."""
    if name is None:
        return "float32" if jax.default_backend() == "cpu" or 0 < nvidia_generation() < 8 else "bfloat16"
    if name == "float16":
        raise T0xError(
            "float16 is refused: T5's activations overflow it and give wrong scores. Use bfloat16 or float32."
        )
    if name not in DTYPES:
        raise unknown_name("dtype", name, DTYPES)
    return name


def dtype_for(params: Any, name: str | None) -> str:
    """As `resolve_dtype`; but weights that were cast as they loaded have only their own."""
    is_cast = any(weight.dtype == "bfloat16" for weight in jax.tree.leaves(params))
    if is_cast and name == "float32":
        raise T0xError("The model was loaded in bfloat16. Give that dtype here too, or load it in float32.")
    return resolve_dtype(name or ("bfloat16" if is_cast else None))


def is_kernel(path: str) -> bool:
    """Kernels only ever enter matmuls, so they can be cast once for all of those."""
    return path.endswith("kernel")


def cast_kernels(params: Any, dtype: str) -> Any:
    return jax.tree.map_with_path(lambda path, x: x.astype(dtype) if is_kernel(path[-1].key) else x, params)


def _operands(spec: str, precision: Precision, left: Array, right: Array) -> tuple[Array, Array]:
    # XLA has no CPU kernel for the other bfloat16 matmuls, and may reshape a thin one into one of those.
    has_kernel = _is_plain(spec) and left.shape[-2] > 1 and min(right.shape[-2:]) >= 64
    dtype = precision.dtype if has_kernel else precision.stored
    return left.astype(dtype), right.astype(dtype)


def _einsum(spec: str, precision: Precision, left: Array, right: Array, result: DTypeLike) -> Array:
    # At the default precision, GPUs and TPUs round float32 operands.
    exact = jax.lax.Precision.HIGHEST if precision.dtype == "float32" else None
    operands = _operands(spec, precision, left, right)
    thin = THIN if left.shape[-1] < _LONG else math.inf
    if precision == ("float32", True) and _is_plain(spec) and 1 < left.shape[-2] < min(thin, right.shape[-2]):
        inputs, output = spec.split("->")
        first, second = inputs.split(",")
        if first[-1] == second[-1]:  # So the large operand can go on the left, where it is read as it lies.
            swapped = f"{second},{first}->{output[:-2]}{output[:-3:-1]}"
            product = jnp.einsum(swapped, *operands[::-1], precision=exact, preferred_element_type=result)
            return jax.lax.optimization_barrier(product).swapaxes(-1, -2)  # Or XLA would swap them back.
    return jnp.einsum(spec, *operands, precision=exact, preferred_element_type=result)


def _is_plain(spec: str) -> bool:
    """Whether it is a matmul, or one batch of them, that sums over the last axis of its left operand."""
    left, right, result = spec.replace("->", ",").split(",")
    return len(left) == len(right) == len(result) <= 3 and left[:-2] == right[:-2] and left[:-1] == result[:-1]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 4))
def matmul(spec: str, precision: Precision, left: Array, right: Array, result: str = "float32") -> Array:
    """An einsum with operands in the precision's dtype, summed in float32. A gradient has its operand's dtype as given.

    JAX's own derivative would keep the cotangent in float32, and so run the backward matmuls in float32.
    """
    return _einsum(spec, precision, left, right, result)


def _forward(spec: str, precision: Precision, left: Any, right: Any, result: str) -> tuple[Array, Any]:
    """Each operand is saved for the other's gradient. So nothing is saved for that of a frozen kernel."""
    operands = _operands(spec, precision, left.value, right.value)
    pairs = zip((left, right), operands[::-1], strict=True)
    saved = [(other, jnp.zeros(0, own.value.dtype)) if own.perturbed else None for own, other in pairs]
    return _einsum(spec, precision, *operands, result), saved


def _backward(spec: str, precision: Precision, _: str, saved: Any, cotangent: Any) -> tuple[Any, Any]:
    if isinstance(cotangent, jax.custom_derivatives.SymbolicZero):
        return None, None
    left_axes, right_axes, result_axes = spec.replace("->", ",").split(",")

    def of_left(right: Array, like: Array) -> Array:
        return _einsum(f"{result_axes},{right_axes}->{left_axes}", precision, cotangent, right, like.dtype)

    def of_right(left: Array, like: Array) -> Array:
        if precision.on_cpu and _is_plain(spec):  # XLA's fast matmul cannot sum over the left operand's rows.
            first, second = (left, cotangent) if right_axes[-2] in left_axes else (cotangent, left)
            plain = "it,to->io" if left.ndim == 2 else "bit,bto->bio"
            return _einsum(plain, precision, _transposed(first), second, like.dtype)
        return _einsum(f"{left_axes},{result_axes}->{right_axes}", precision, left, cotangent, like.dtype)

    return saved[0] and of_left(*saved[0]), saved[1] and of_right(*saved[1])


def _transposed(x: Float[Array, "*batch rows columns"]) -> Float[Array, "*batch columns rows"]:
    """By way of one more axis. XLA would fold a plain transposition back into the matmul, and run that in float32."""
    *batch, rows, columns = x.shape
    return jnp.moveaxis(x.reshape(*batch, rows, -1, math.gcd(columns, 32)), -3, -1).reshape(*batch, columns, rows)


matmul.defvjp(_forward, _backward, symbolic_zeros=True)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def look_up(precision: Precision, table: Float[Array, "vocab emb"], tokens: Array) -> Float[Array, "*tokens emb"]:
    """`table[tokens]`, with a matmul for its gradient. To scatter repeatably, a GPU would sort every element."""
    return table[tokens]


def _look_up_backward(precision: Precision, saved: Any, cotangent: Array) -> tuple[Array, None]:
    table, tokens = saved
    one_hot = jax.nn.one_hot(tokens.ravel(), len(table))
    return _einsum("tv,te->ve", precision, one_hot, cotangent.reshape(tokens.size, -1), table.dtype), None


look_up.defvjp(lambda _, table, tokens: (table[tokens], (table, tokens)), _look_up_backward)
