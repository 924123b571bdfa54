"""T5 the slow, obvious way: one pair at a time, in NumPy and float64, sharing no code with the network."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from t0x.models.model import Model
from t0x.models.module import Params


def bucket(offset: int, both_ways: bool) -> int:
    """For 32 buckets and a maximum distance of 128. `offset` is the key's position minus the query's."""
    count = 16 if both_ways else 32
    distance = abs(offset) if both_ways else max(-offset, 0)
    if distance >= count // 2:
        steps = math.log2(distance / (count // 2)) / math.log2(128 / (count // 2)) * (count // 2)
        distance = min(count - 1, count // 2 + math.floor(round(steps, 9)))
    return distance + (16 if both_ways and offset > 0 else 0)


def log_probabilities(model: Model, inputs: Sequence[int], targets: Sequence[int]) -> Any:
    """One row of the whole vocabulary for each target token."""
    params, config = jax.tree.map(lambda weight: np.asarray(weight, np.float64), model.params), model.config

    def norm(x: np.ndarray, weights: Params) -> Any:
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * weights["scale"]

    def attend(x: np.ndarray, memory: np.ndarray, weights: Params, bias: np.ndarray) -> Any:
        query, key, value = (
            x @ weights["query"]["kernel"],
            memory @ weights["key"]["kernel"],
            memory @ weights["value"]["kernel"],
        )
        heads = []
        for head, own in enumerate(np.split(np.arange(query.shape[1]), config.num_heads)):
            scores = np.exp(query[:, own] @ key[:, own].T + bias[head])
            heads.append(scores / scores.sum(1, keepdims=True) @ value[:, own])
        return np.hstack(heads) @ weights["out"]["kernel"]

    def mlp(x: np.ndarray, layer: Params) -> Any:
        x, weights = norm(x, layer["pre_mlp_layer_norm"]), layer["mlp"]
        if "wi" in weights:
            return np.maximum(x @ weights["wi"]["kernel"], 0) @ weights["wo"]["kernel"]
        gate = x @ weights["wi_0"]["kernel"]
        gate = gate * (1 + np.tanh(math.sqrt(2 / math.pi) * (gate + 0.044715 * gate**3))) / 2
        return gate * (x @ weights["wi_1"]["kernel"]) @ weights["wo"]["kernel"]

    def position_bias(stack: Params, length: int, both_ways: bool) -> Any:
        by_offset = np.array([bucket(offset, both_ways) for offset in range(-length, length)])
        keys = np.arange(length)
        return stack["relpos_bias"]["rel_embedding"][:, by_offset[length + keys - keys[:, None]]]

    embedding, encoder, decoder = params["token_embedder"]["embedding"], params["encoder"], params["decoder"]
    x, bias = embedding[list(inputs)], position_bias(encoder, len(inputs), True)
    for layer in (encoder[f"layers_{number}"] for number in range(config.num_encoder_layers)):
        normed = norm(x, layer["pre_attention_layer_norm"])
        x = x + attend(normed, normed, layer["attention"], bias)
        x = x + mlp(x, layer)
    memory = norm(x, encoder["encoder_norm"])
    y = embedding[[0, *targets[:-1]]]
    bias = np.where(np.tri(len(y)), position_bias(decoder, len(y), False), -np.inf)
    for layer in (decoder[f"layers_{number}"] for number in range(config.num_decoder_layers)):
        normed = norm(y, layer["pre_self_attention_layer_norm"])
        y = y + attend(normed, normed, layer["self_attention"], bias)
        y = y + attend(
            norm(y, layer["pre_cross_attention_layer_norm"]),
            memory,
            layer["encoder_decoder_attention"],
            0 * bias[:, 0, 0],
        )
        y = y + mlp(y, layer)
    y = norm(y, decoder["decoder_norm"])
    logits = (
        y @ decoder["logits_dense"]["kernel"] if "logits_dense" in decoder else y @ embedding.T / math.sqrt(y.shape[1])
    )
    return logits - np.log(np.exp(logits).sum(1, keepdims=True))


def log_likelihood(model: Model, inputs: Sequence[int], targets: Sequence[int]) -> Any:
    return log_probabilities(model, inputs, targets)[np.arange(len(targets)), targets].sum()
