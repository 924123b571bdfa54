"""The layers that every family is made of."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Float, Int

from t0x.models.adapters import ADAPTER_WEIGHTS
from t0x.models.module import Hidden, Module
from t0x.ops.attention import Bias, Cache, Heads, Past, attend, attend_with_past
from t0x.ops.batch import Ids
from t0x.ops.block_attention import BlockBias, attend_by_blocks
from t0x.ops.cross_attention import PagedBias, attend_folded
from t0x.ops.fused_attention import FusedBias, attend_fused
from t0x.runtime.mesh import Axes

AnyBias = Bias | BlockBias | FusedBias | PagedBias  # Its form says which attention reads it.
TRANSPOSED = "transposed"  # A copy of a kernel, which generation may put beside it.
_BY_TILES: dict[type, Any] = {BlockBias: attend_by_blocks, FusedBias: attend_fused}
_FAN_IN = nn.initializers.variance_scaling(1.0, "fan_in", "normal")


class Dense(Module, kw_only=True):
    """A matmul in the network's dtype, with a `kernel` of this `shape` and these logical `axes`. Adapters act here."""

    shape: tuple[int, int]
    axes: Axes
    use_bias: bool = False
    kernel_init: Callable[..., Any] = _FAN_IN
    biased_outputs: tuple[bool, ...] = ()  # If given, the bias is added to these outputs alone.

    def setup(self) -> None:
        kernel = self.weight("kernel", self.kernel_init, self.shape, self.axes)
        self.lies_transposed = self.has_variable("params", TRANSPOSED)
        self.kernel = self.get_variable("params", TRANSPOSED).T if self.lies_transposed else kernel
        self.bias = self.weight("bias", nn.initializers.zeros, self.shape[1:]) if self.use_bias else None
        self.added_bias = (
            self.bias * np.array(self.biased_outputs) if self.use_bias and self.biased_outputs else self.bias
        )

    def __call__(self, x: Float[Array, "rows length inputs"], is_added: bool = False) -> Float[Array, "rows length _"]:
        """What `is_added` straight to the residual stream stays in float32, so that the matmul can do the adding."""

        def project(x: Array) -> Array:
            axis = None if self.axes[1] == "embed" else self.axes[1]
            y = self.compute.project(x, self.kernel, axis, is_added, self.lies_transposed)
            return y if self.added_bias is None else y + self.added_bias

        if self.adapter and self.has_variable("params", ADAPTER_WEIGHTS):
            y = self.adapter.apply(self.get_variable("params", ADAPTER_WEIGHTS), x, project, self.compute)
            return checkpoint_name(y, "adapted")  # Kept for the gradient in place of its terms.
        return project(x)

    def logits(self, hidden: Float[Array, "positions emb"]) -> Float[Array, "positions vocab"]:
        """As a network's output layer."""
        return self.compute.logits(hidden, self.kernel.T if self.lies_transposed else self.kernel, self.lies_transposed)


class Norm(Module, kw_only=True):
    """RMS norm; or if `centered`, the usual layer norm with a bias. If `adds_one`, it multiplies by 1 + `scale`."""

    centered: bool = False
    adds_one: bool = False

    @nn.compact
    def __call__(self, x: Hidden) -> Hidden:
        # With more axes, the gradient's sums are twenty times slower on a CPU. But sharded heads cannot join the rows.
        flat = (x if x.ndim > 3 and self.compute.layout.mesh else x.reshape(-1, x.shape[-1])).astype(jnp.float32)
        flat = flat - flat.mean(axis=-1, keepdims=True) if self.centered else flat
        flat *= jax.lax.rsqrt(jnp.mean(flat * flat, axis=-1, keepdims=True) + self.config.norm_epsilon)
        scale = self.weight("scale", nn.initializers.zeros if self.adds_one else nn.initializers.ones, x.shape[-1:])
        flat *= 1 + scale if self.adds_one else scale
        flat = flat + self.weight("bias", nn.initializers.zeros, x.shape[-1:]) if self.centered else flat
        return flat.reshape(x.shape)


class Embedder(Module):
    def setup(self) -> None:
        shape = self.config.vocab_size, self.config.emb_dim
        self.table = self.weight("embedding", nn.initializers.normal(1.0), shape, ("vocab", "embed"))

    def __call__(self, tokens: Int[Ids, "rows length"]) -> Hidden:
        return self.compute.embed(self.table, jnp.asarray(tokens))


def attention(
    layer: Module,
    queries: Heads,
    keys: Heads,
    values: Heads,
    bias: AnyBias,
    past: Past | None,
    cache: Cache | None,
    cap: float | None = None,
) -> tuple[Heads, Cache | None]:
    """By the kernel that suits the bias, and over the cache too if there is one. `cap` is a soft cap on scores."""
    bias = bias.bias if isinstance(bias, PagedBias) else bias
    if past and cache:
        assert isinstance(bias, Array)
        return attend_with_past(layer.compute, queries, keys, values, bias, past, cache, cap)
    if isinstance(bias, Array):
        return attend(layer.compute, queries, keys, values, bias, cap), None
    assert cap is None
    return _BY_TILES[type(bias)](layer.compute, queries, keys, values, bias), None


def should_fold(layer: Module, queries: int, memory: Hidden) -> bool:
    """Compares multiplications per head. Folding moves more memory, so it has to win clearly."""
    config, (_, keys, emb), margin = layer.config, memory.shape, 1.3 if layer.compute.precision.on_cpu else 3
    plain = keys * config.head_dim * (emb * config.num_key_value_heads / config.num_heads + queries)
    folded = queries * emb * (config.head_dim + keys)
    return layer.adapter is None and queries < keys and margin * folded < plain


def folded_attention(
    layer: Module, queries: Heads, memory: Hidden, key: Dense, value: Dense, bias: AnyBias, cap: float | None = None
) -> Heads | None:
    """Attention over `memory` that never projects it. None where projecting it is cheaper."""
    if not isinstance(bias, Array | PagedBias) or key.use_bias or not should_fold(layer, queries.shape[1], memory):
        return None
    return attend_folded(layer.compute, queries, memory, key.kernel, value.kernel, bias, cap, key.lies_transposed)
