"""How a network computes: choices that change its speed and memory, and its results only by rounding."""

from dataclasses import dataclass
from typing import Literal

from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Float

from t0x.ops.matmul import Precision, look_up, matmul, nvidia_generation
from t0x.runtime.mesh import Layout

Attention = Literal["plain", "blocks", "fused"]  # `blocks` is for training on a CPU, and `fused` for accelerators.


def default_attention(layout: Layout, dtype: str, head_dim: int) -> Attention:
    """Fused where its kernels have been seen to compile and to pay."""
    is_recent_gpu = layout.platform == "gpu" and (layout.target or nvidia_generation() >= 8)
    return "fused" if is_recent_gpu and dtype == "bfloat16" and head_dim in (64, 128) else "plain"


@dataclass(frozen=True)
class Compute:
    """How a network computes. These choices change its speed and memory, and its results only by rounding."""

    dtype: str = "float32"
    layout: Layout = Layout()
    attention: Attention = "plain"
    rematerialize: bool = False  # Keep only each layer's input for the gradient.
    scan_layers: bool = False  # Compile a stack as a loop.

    @property
    def precision(self) -> Precision:
        return Precision(self.dtype, self.layout.platform == "cpu")

    def matmul(self, spec: str, left: Array, right: Array) -> Array:
        return matmul(spec, self.precision, left, right)

    def stored(self, x: Array) -> Array:
        """For what only enters matmuls next."""
        return checkpoint_name(x.astype(self.precision.stored), "operand")

    def stored_matmul(self, spec: str, left: Array, right: Array) -> Array:
        return matmul(spec, self.precision, left, right, self.precision.stored)

    def project(
        self,
        x: Float[Array, "rows length inputs"],
        kernel: Float[Array, "inputs outputs"],
        axis: str | None = None,
        is_added: bool = False,
        lies_transposed: bool = False,
    ) -> Float[Array, "rows length outputs"]:
        """`axis` is the logical axis of the outputs, if they are split. What `is_added` stays in float32."""
        spec, operand = ("ti,oi->to", kernel.T) if lies_transposed else ("ti,io->to", kernel)
        projected = (self.matmul if is_added else self.stored_matmul)(spec, x.reshape(-1, x.shape[-1]), operand)
        return self.layout.constrain(projected.reshape(*x.shape[:-1], -1), "batch", None, axis)

    def embed(self, table: Float[Array, "vocab emb"], tokens: Array) -> Float[Array, "rows length emb"]:
        table = self.layout.constrain(table, "vocab")
        rows = look_up(self.precision, table, tokens) if self.layout.platform == "gpu" else table[tokens]
        return self.layout.constrain(rows, "batch")

    def logits(self, hidden: Float[Array, "positions emb"], kernel: Array, is_embedding: bool) -> Array:
        logits = self.matmul("pe,ve->pv" if is_embedding else "pe,ev->pv", hidden, kernel)
        return self.layout.constrain(logits, "batch", "vocab")
