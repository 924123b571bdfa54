"""Examples from a SeqIO task or mixture that a user registered. Importing this imports TensorFlow."""

import contextlib
import functools
import importlib
from collections.abc import Iterator, Sequence
from typing import Any

import seqio
import tensorflow as tf

from t0x.errors import T0xError, first_line, unknown_name
from t0x.runtime.paths import working_directory_importable
from t0x.settings import FeatureLengths
from t0x.tokens.tokenizer import AnyVocabulary
from t0x.tokens.vocabulary import Tokens, Vocabulary
from t0x.training.pipeline.examples import Example

_MAX_EMPTY = 10_000
_PROBE = "Do the task and the model split this sentence alike? 1,234"


def find_provider(module: str, name: str) -> Any:
    """Imports `module`, which may be in the working directory, and returns the task or mixture it registered."""
    with contextlib.suppress(RuntimeError):  # It is too late, in a notebook that has used TensorFlow.
        tf.config.set_visible_devices([], "GPU")  # Or TensorFlow takes the memory that JAX needs.
    try:
        with working_directory_importable():
            importlib.import_module(module)
    except ImportError as error:
        raise T0xError(f"Cannot import MIXTURE_OR_TASK_MODULE {module!r}: {error}") from error
    names = [*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()]
    if name not in names:
        raise unknown_name("SeqIO task or mixture", name, names)
    provider = seqio.get_mixture_or_task(name)
    if not {"inputs", "targets"} <= provider.output_features.keys():
        raise T0xError(
            f"{name} needs the output features `inputs` and `targets`; it has {list(provider.output_features)}."
        )
    return provider


def subtasks(provider: Any) -> list[Any]:
    return list(seqio.get_subtasks(provider))


def provider_vocabulary(provider: Any, model_vocabulary: AnyVocabulary | None) -> AnyVocabulary | None:
    """The model's vocabulary, after checking that the task shares it; or the task's, if the model has none."""
    for feature in ("targets", "inputs"):
        own = provider.output_features[feature].vocabulary
        if not isinstance(own, seqio.SentencePieceVocabulary):
            continue
        if model_vocabulary is None:
            return Vocabulary(own.sp_model)
        if tuple(own.encode(_PROBE)) != model_vocabulary.encode(_PROBE):
            raise T0xError(f"{provider.name} tokenizes its {feature} with a vocabulary that is not the model's.")
    return model_vocabulary


def unknown_tokens(provider: Any, examples: Sequence[Example]) -> int:
    ids = {name: provider.output_features[name].vocabulary.unk_id for name in ("inputs", "targets")}
    return sum(getattr(example, name).count(unknown) for example in examples for name, unknown in ids.items())


class SeqioStream:
    def __init__(
        self,
        provider: Any,
        split: str,
        lengths: FeatureLengths,
        vocab_size: int,
        seed: int,
        *,
        shard: tuple[int, int] = (0, 1),
        shuffle: bool = True,
        negatives: bool = False,
        input_eos: bool | None = None,
    ) -> None:
        """`input_eos` overrides the task's own `add_eos` for its inputs."""
        feature = provider.output_features["inputs"]
        self._input_eos, self._eos = None if input_eos == feature.add_eos else input_eos, feature.vocabulary.eos_id
        self._name, self._vocab_size, self._taken = provider.name, vocab_size, 0
        sizes = lengths.model_dump()
        if negatives and {"negative_inputs", "negative_targets"} <= provider.output_features.keys():
            sizes |= {f"negative_{name}": size for name, size in sizes.items()}
        sharding = seqio.ShardInfo(*shard) if shard[1] > 1 else None
        self._sizes, self._open = (
            sizes,
            functools.partial(  # Only the hosts that read it build the pipeline.
                provider.get_dataset,
                sizes,
                split=split,
                shuffle=shuffle,
                seed=seed,
                shard_info=sharding,
                num_epochs=None,
            ),
        )

    def __iter__(self) -> Iterator[Example]:
        empty, dataset = 0, self._open().map(lambda example: tuple(example[name] for name in self._sizes))
        try:
            for features in dataset.skip(self._taken).as_numpy_iterator():
                self._taken += 1
                example = Example(*(tuple(feature.tolist()) for feature in features))
                if self._input_eos is not None:
                    example = example._replace(
                        inputs=self._ended(example.inputs), negative_inputs=self._ended(example.negative_inputs)
                    )
                empty = 0 if all(example[: len(features)]) else empty + 1
                if empty > _MAX_EMPTY:
                    raise T0xError(
                        f"{self._name} gave {_MAX_EMPTY:,} examples in a row that have a feature with no tokens."
                    )
                if empty:
                    continue
                if not all(feature.min() >= 0 and feature.max() < self._vocab_size for feature in features):
                    raise T0xError(f"{self._name} gave a token outside the model's vocabulary of {self._vocab_size:,}.")
                yield example
        except tf.errors.OpError as error:
            raise T0xError(f"The pipeline of {self._name} failed: {first_line(Exception(error.message))}") from error
        raise T0xError(f"{self._name} ran out of examples after {self._taken:,}.")

    def _ended(self, tokens: Tokens) -> Tokens:
        tokens = tokens[:-1] if tokens[-1:] == (self._eos,) else tokens
        return (*tokens[: self._sizes["inputs"] - 1], self._eos) if self._input_eos and tokens else tokens

    def get_state(self) -> Any:
        return {"taken": self._taken}

    def set_state(self, state: Any) -> None:
        self._taken = state["taken"]
