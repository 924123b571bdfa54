"""T5X's own network, feature converter and optimizer, at the fixed shapes that it runs with."""

import time

import jax
import numpy as np
import seqio
import tensorflow as tf
from t5x import adafactor, models
from t5x.examples.t5 import network

import t0x
from benchmarks.training_workloads import training_settings

ROWS = {"score": 8, "train": 2}  # In a batch.
SIZES = (
    "vocab_size emb_dim num_heads head_dim mlp_dim num_encoder_layers num_decoder_layers logits_via_embedding".split()
)


class T5X:
    def __init__(self, name, dtype):
        tf.config.set_visible_devices([], "GPU")
        loaded = t0x.load_model(name)
        own = {"mlp_activations": ("gelu", "linear") if loaded.config.gated else ("relu",), "dropout_rate": 0.1}
        config = network.T5Config(**{size: getattr(loaded.config, size) for size in SIZES}, dtype=dtype, **own)
        vocabularies = [seqio.PassThroughVocabulary(config.vocab_size)] * 2
        self.optimizer = adafactor.Adafactor()
        self.model = models.EncoderDecoderModel(network.Transformer(config), *vocabularies, self.optimizer, z_loss=1e-4)
        self.params, self.programs, self.compile_seconds = loaded.params, {}, 0.0

    def batches(self, pairs, lengths, rows, pack):
        fields = zip(*(pair[:2] for pair in pairs), strict=True)
        ragged = {name: tf.ragged.constant(own, tf.int32) for name, own in zip(lengths, fields, strict=True)}
        dataset = tf.data.Dataset.from_tensor_slices(ragged).map(lambda example: example)
        return seqio.EncDecFeatureConverter(pack=pack)(dataset, lengths).batch(rows).as_numpy_iterator()

    def call(self, function, *arguments):
        key = function.__name__, *(x.shape for x in jax.tree.leaves(arguments[-1]))
        if key not in self.programs:
            started = time.perf_counter()
            self.programs[key] = jax.jit(function).lower(*arguments).compile()
            self.compile_seconds += time.perf_counter() - started
        return self.programs[key](*arguments)

    def score(self, requests):
        pairs = [(context, choice) for context, choices in requests for choice in choices]
        lengths = {name: max(len(pair[side]) for pair in pairs) for side, name in enumerate(("inputs", "targets"))}
        batches = self.batches(pairs, lengths, ROWS["score"], pack=False)
        scores = iter(np.concatenate([self.call(self.model.score_batch, self.params, batch) for batch in batches]))
        return [[float(next(scores)) for _ in choices] for _, choices in requests]

    def train(self, examples, macros):
        """Wrong-label examples are packed with the others, which costs no more than their own loss would."""

        def step(optimizer, key, batch):
            gradients, _ = jax.grad(self.model.loss_fn, has_aux=True)(optimizer.target, batch, key)
            return optimizer.apply_gradient(gradients, learning_rate=1e-3)

        pairs = [pair for example in examples for pair in (example[:2], example[2:4]) if pair[1]]
        lengths, optimizer = (
            training_settings(macros).task_feature_lengths.model_dump(),
            self.optimizer.create(self.params),
        )
        for number, batch in enumerate(self.batches(pairs, lengths, ROWS["train"], pack=True)):
            optimizer = jax.block_until_ready(self.call(step, optimizer, jax.random.PRNGKey(number), batch))
        return sum(len(inputs) + len(targets) for inputs, targets in pairs)
