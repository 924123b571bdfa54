"""Adds gradients to their sums. One that is a large matmul, such as the output layer's, is added a chunk at a time.

XLA on a CPU would write the whole product out before adding it. That takes as much memory again as the weight, and
a block so large leaves holes in the heap when it is freed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core
from jax.extend.core import primitives

LARGE = 2**23  # Elements.
CHUNK = 512  # Rows or columns, whichever the weight has more of.
_PLAIN_MATMUL = ((1,), (0,)), ((), ())


def accumulate(sums: Sequence[Any], slots: Sequence[int], gradients: Callable[[], Sequence[Array]]) -> list[Any]:
    """Adds each result of `gradients()` to the sum that its slot names. None stands for a sum with no terms yet."""
    traced, sums, chunked = jax.make_jaxpr(gradients)(), list(sums), {}
    jaxpr = traced.jaxpr
    for place, (slot, shape) in enumerate(zip(slots, traced.out_avals, strict=True)):
        if sums[slot] is not None and shape.size >= LARGE and (found := _with_operands(jaxpr, place)):
            chunked[place] = len(jaxpr.outvars), found[1]
            jaxpr = found[0]
    results = core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, traced.consts))()
    for place, slot in enumerate(slots):
        if place in chunked:  # The whole product goes unused, so XLA drops it.
            first, matmul = chunked[place]
            sums[slot] = _add_in_chunks(sums[slot], matmul, *results[first : first + 2])
        else:
            sums[slot] = results[place] if sums[slot] is None else sums[slot] + results[place]
    return sums


def _with_operands(jaxpr: Any, place: int) -> tuple[Any, Any] | None:
    """If the result at `place` is a matmul: the trace with its operands as two more results, and its equation."""
    result = jaxpr.outvars[place]
    for number, equation in enumerate(jaxpr.eqns):
        if not any(x is result for x in equation.outvars):
            continue
        if equation.primitive is jax.lax.dot_general_p and equation.params["dimension_numbers"] == _PLAIN_MATMUL:
            return jaxpr.replace(outvars=[*jaxpr.outvars, *equation.invars]), equation
        is_checkpoint = equation.primitive is primitives.remat_p
        if is_checkpoint and (found := _with_operands(equation.params["jaxpr"], equation.outvars.index(result))):
            inner, matmul = found
            operands, equations = [core.Var(x.aval) for x in matmul.invars], list(jaxpr.eqns)
            equations[number] = equation.replace(
                outvars=[*equation.outvars, *operands], params=equation.params | {"jaxpr": inner}
            )
            return jaxpr.replace(outvars=[*jaxpr.outvars, *operands], eqns=equations), matmul
    return None


def _add_in_chunks(total: Array, matmul: Any, left: Array, right: Array) -> Array:
    axis = int(total.shape[1] > total.shape[0])
    length = total.shape[axis]

    def add(number: Array, total: Array) -> Array:
        start = jnp.minimum(number * CHUNK, length - CHUNK)  # So the last chunk may overlap the one before.

        def chunk(x: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(x, start, CHUNK, axis)

        product = matmul.primitive.bind(*((left, chunk(right)) if axis else (chunk(left), right)), **matmul.params)
        is_new = start + jax.lax.broadcasted_iota(jnp.int32, product.shape, axis) >= number * CHUNK
        return jax.lax.dynamic_update_slice_in_dim(total, chunk(total) + jnp.where(is_new, product, 0), start, axis)

    return jax.lax.fori_loop(0, -(-length // CHUNK), add, total)  # type: ignore[no-any-return]
