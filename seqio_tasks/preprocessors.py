"""The steps that make SeqIO's tokens equal to those of t0x's own trainer."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import seqio
import tensorflow as tf

from t0x.prompts.template import Prompt
from t0x.prompts.text import ESCAPE, escaped
from t0x.settings import FeatureLengths
from t0x.tokens.t5_encoding import T5Encoding
from t0x.tokens.vocabulary import SENTINEL_PATTERN, Vocabulary

NEGATIVE = "negative_"

_ESCAPED = "escaped_"
_STORED_ESCAPE = ESCAPE.encode(errors="surrogatepass")
_FOR_SHORTENING = ("instance", "choices", "label", f"{NEGATIVE}label")

Lengths = Mapping[str, int] | None


def control_tokens() -> bool:
    """Whether a row's text may make sentinels, as `CONTROL_TOKENS` says for t0x's own trainer."""
    return os.environ.get("T0X_CONTROL_TOKENS", "").lower() in ("1", "true")


def with_escapes(texts: Mapping[str, Any]) -> dict[str, Any]:
    """Adds which sentinels' texts are a row's own, which a tensor of text cannot remember. Later steps remove that."""

    def stored(text: str) -> bytes:
        return (text if control_tokens() else escaped(text, Vocabulary.controls)).encode(errors="surrogatepass")

    added: dict[str, Any] = {}
    for key, text in texts.items():
        if key in _FOR_SHORTENING:
            added[key] = list(map(stored, text or ())) if key == "choices" else stored(text)
        else:
            added[_ESCAPED + key] = own if _STORED_ESCAPE in (own := stored(text)) else b""
    return {**texts, **added}


def tokenize_escaped(dataset: tf.data.Dataset, output_features: Mapping[str, seqio.Feature]) -> tf.data.Dataset:
    """Tokenizes again the rare text in which a row holds what SeqIO's vocabulary has taken for a sentinel."""
    vocabulary = _vocabulary(output_features["inputs"].vocabulary.sp_model)

    def encode(text: bytes) -> np.ndarray:
        return np.array(vocabulary.encode(_read(text)), np.int32)

    def tokens(text: tf.Tensor, usual: tf.Tensor) -> tf.Tensor:
        again = functools.partial(tf.numpy_function, encode, [text], tf.int32, stateful=False)
        return tf.ensure_shape(tf.cond(text == "", lambda: usual, again), [None])

    def mend(example: dict[str, Any]) -> dict[str, Any]:
        return {
            key: tokens(example[_ESCAPED + key], value) if _ESCAPED + key in example else value
            for key, value in example.items()
            if not key.startswith(_ESCAPED)
        }

    return dataset.map(mend)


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
        return dataset.map(_without_parts)
    vocabulary = _vocabulary(output_features["inputs"].vocabulary.sp_model)
    # The parts come escaped already.
    encoding = T5Encoding(vocabulary, FeatureLengths(inputs=sequence_length["inputs"]), control_tokens=True)

    def fitted(instance: bytes, choices: np.ndarray, label: bytes) -> np.ndarray:
        prompt = Prompt(_read(instance), "", tuple(map(_read, choices)))
        return np.array(encoding.pair(prompt, _read(label), "flipped").context[:-1], np.int32)  # EOS comes later.

    def shorten(example: dict[str, Any]) -> dict[str, Any]:
        for prefix in (prefix for prefix in ("", NEGATIVE) if f"{prefix}inputs" in example):
            arguments = [example["instance"], example["choices"], example[f"{prefix}label"]]
            tokens = tf.numpy_function(fitted, arguments, tf.int32, stateful=False)
            example = example | {f"{prefix}inputs": tf.ensure_shape(tokens, [None])}
        return _without_parts(example)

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


_vocabulary = functools.cache(Vocabulary)


def _read(stored: bytes) -> str:
    return stored.decode(errors="surrogatepass")


def _without_parts(example: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in example.items() if key not in _FOR_SHORTENING}
