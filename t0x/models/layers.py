"""T5's building blocks. Weights have T5X's names and shapes."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from t0x.models.stages import Hidden, Stage
from t0x.ops.activations import activate
from t0x.ops.attention import Bias, Cache, Heads, Past, attend, attend_folded, attend_with_past
from t0x.ops.block_attention import BlockBias, attend_by_blocks
from t0x.ops.fused_attention import FusedBias, attend_fused

AnyBias = Bias | BlockBias | FusedBias  # Its form says which attention reads it.

_BY_TILES: dict[type, Callable[..., Heads]] = {BlockBias: attend_by_blocks, FusedBias: attend_fused}


def drop(values: Array, mask: Array | None) -> Array:
    return values if mask is None else values * mask


class Kernel(nn.Module):
    """A weight matrix, returned as it is so that callers can choose the order of their products."""

    shape: tuple[int, int]
    variance: float = 1.0

    @nn.compact
    def __call__(self) -> Float[Array, "inputs outputs"]:
        return self.param("kernel", nn.initializers.variance_scaling(self.variance, "fan_in", "normal"), self.shape)


class Norm(Stage):
    @nn.compact
    def __call__(self, x: Hidden) -> Hidden:
        scale = self.param("scale", nn.initializers.ones, (x.shape[-1],))
        flat = x.reshape(-1, len(scale))  # With three axes, the gradient's sums are twenty times slower on a CPU.
        flat *= jax.lax.rsqrt(jnp.mean(flat * flat, axis=-1, keepdims=True) + self.config.norm_epsilon)
        return (flat * scale).reshape(x.shape)


class Mlp(Stage):
    @nn.compact
    def __call__(self, x: Hidden, dropout: Float[Array, "rows 1 mlp"] | None) -> Hidden:
        shape, project = (self.config.emb_dim, self.config.mlp_dim), self.compute.project
        names = ["wi_0", "wi_1"] if self.config.gated else ["wi"]
        projected = [project(x, Kernel(shape, name=name)(), "mlp") for name in names]
        hidden = activate(self.compute, self.config.activation, *projected, *([] if dropout is None else [dropout]))
        return project(hidden, Kernel(shape[::-1], name="wo")(), is_added=dropout is None)


class Attention(Stage):
    @nn.compact
    def __call__(
        self,
        x: Hidden,
        memory: Hidden,
        bias: AnyBias,
        dropout: Float[Array, "rows keys heads 1"] | None,
        past: Past | None = None,
        cache: Cache | None = None,
    ) -> tuple[Hidden, Cache | None]:
        config, compute = self.config, self.compute
        shape = (config.emb_dim, config.num_heads * config.head_dim)
        # T5 does not scale its attention scores; the queries start smaller instead.
        query = Kernel(shape, 1 / config.head_dim, name="query")()
        key, value = Kernel(shape, name="key")(), Kernel(shape, name="value")()

        def heads(values: Array) -> Array:
            return values.reshape(*values.shape[:-1], config.num_heads, config.head_dim)

        queries = heads(compute.project(x, query, "heads"))
        if dropout is None and isinstance(bias, Array) and folding_is_cheaper(self, x.shape[1], memory.shape[1]):
            attended = attend_folded(compute, queries, memory, heads(key), heads(value), bias)
        else:
            keys, values = (heads(compute.project(memory, kernel, "heads")) for kernel in (key, value))
            # A mask shared by all queries, as in T5X, drops the same terms from the values as from the weights.
            values = drop(values, dropout)
            if past and cache and isinstance(bias, Array):
                attended, cache = attend_with_past(compute, queries, keys, values, bias, past, cache)
            else:
                attended = _BY_TILES.get(type(bias), attend)(compute, queries, keys, values, bias)
        out = Kernel(shape[::-1], name="out")()
        return compute.project(attended.reshape(*x.shape[:2], -1), out, is_added=dropout is None), cache


def folding_is_cheaper(stage: Stage, queries: int, keys: int) -> bool:
    """Compares multiplications per head. Folding moves more memory, so it has to win clearly."""
    config, margin = stage.config, 1.3 if stage.compute.precision.on_cpu else 3
    plain = keys * config.head_dim * (config.emb_dim + queries)
    folded = queries * config.emb_dim * (config.head_dim + keys)
    return queries < keys and margin * folded < plain
