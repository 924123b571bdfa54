"""The steps that make SeqIO's tokens equal to those of t0x's own trainer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import seqio
import tensorflow as tf

from t0x.prompts.template import Prompt
from t0x.settings import FeatureLengths
from t0x.tokens.encoding import T5Encoding
from t0x.tokens.vocabulary import SENTINEL_PATTERN, Vocabulary

NEGATIVE = "negative_"

Lengths = Mapping[str, int] | None


def space_out_sentinels(dataset: tf.data.Dataset, output_features: Mapping[str, seqio.Feature]) -> tf.data.Dataset:
    """SeqIO's vocabulary knows a sentinel only after a space. With one on each side, its tokens are t0x's."""
    return dataset.map(
        lambda example: (
            example
            | {key: tf.strings.regex_replace(example[key], SENTINEL_PATTERN, r" \0 ") for key in output_features}
        )
    )


def shorten_instances(
    dataset: tf.data.Dataset, output_features: Mapping[str, seqio.Feature], sequence_length: Lengths
) -> tf.data.Dataset:
    """Makes a flipped input fit by shortening its instance. Cutting on the right would take its label."""
    if not sequence_length or not sequence_length.get("inputs"):
        return dataset
    vocabulary = Vocabulary(output_features["inputs"].vocabulary.sp_model)
    encoding = T5Encoding(vocabulary, FeatureLengths(inputs=sequence_length["inputs"]))

    def fitted(instance: bytes, choices: np.ndarray, label: bytes) -> np.ndarray:
        prompt = Prompt(instance.decode(), "", tuple(choice.decode() for choice in choices))
        return np.array(encoding.pair(prompt, label.decode(), "flipped").context[:-1], np.int32)  # EOS comes later.

    def shorten(example: dict[str, Any]) -> dict[str, Any]:
        for prefix in (prefix for prefix in ("", NEGATIVE) if f"{prefix}inputs" in example):
            arguments = [example["instance"], example["choices"], example[f"{prefix}label"]]
            tokens = tf.numpy_function(fitted, arguments, tf.int32, stateful=False)
            example = example | {f"{prefix}inputs": tf.ensure_shape(tokens, [None])}
        return example

    return dataset.map(shorten)


def trim_and_append_eos(
    dataset: tf.data.Dataset, output_features: Mapping[str, seqio.Feature], sequence_length: Lengths
) -> tf.data.Dataset:
    """A wrong-label feature has the length of the feature that it stands beside."""
    lengths = sequence_length and {NEGATIVE + key: length for key, length in sequence_length.items()} | {
        **sequence_length
    }
    trimmed = seqio.preprocessors.append_eos_after_trim(dataset, output_features, lengths)
    return seqio.utils.trim_dataset(trimmed, lengths, output_features)
