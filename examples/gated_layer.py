"""A changed layer: each of T5's encoder MLPs gets a learned gate. `gated_layer.gin` trains the gates alone."""

import flax.linen as nn

import t0x


class GatedMlp(t0x.T5EncoderLayer.mlp_class):
    @nn.compact
    def __call__(self, x, mask):
        shape = self.config.emb_dim, self.config.emb_dim
        # Zeros make the gate 1, so a pretrained model starts out unchanged.
        dense = self.child(t0x.Dense, "gate", shape=shape, axes=("embed", "mlp"), kernel_init=nn.initializers.zeros)
        gate = 2 * nn.sigmoid(dense(x))
        self.sow("intermediates", "gate_values", gate)
        return gate * super().__call__(x, mask)


class GatedLayer(t0x.T5EncoderLayer):
    mlp_class = GatedMlp


class GatedT5(t0x.T5):
    encoder_layer_class = GatedLayer
