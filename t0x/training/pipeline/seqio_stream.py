"""Examples from a SeqIO task or mixture that a user registered. Importing this imports TensorFlow."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import seqio

from t0x.errors import T0xError
from t0x.evaluation.seqio_examples import FEATURES, pipeline_errors, with_input_eos
from t0x.settings import FeatureLengths
from t0x.tokens.vocabulary import Tokens
from t0x.training.pipeline.examples import Example

_MAX_EMPTY = 10_000


def unknown_tokens(provider: Any, examples: Sequence[Example]) -> int:
    ids = {name: provider.output_features[name].vocabulary.unk_id for name in FEATURES}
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
        use_cached: bool = False,
    ) -> None:
        """`input_eos` overrides the task's own `add_eos` for its inputs."""
        self._input_eos, self._inputs = input_eos, provider.output_features["inputs"]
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
                use_cached=use_cached,
                shuffle=shuffle,
                seed=seed,
                shard_info=sharding,
                num_epochs=None,
            ),
        )

    def __iter__(self) -> Iterator[Example]:
        empty = 0
        with pipeline_errors(self._name):
            dataset = self._open().map(lambda example: tuple(example[name] for name in self._sizes))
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
        raise T0xError(f"{self._name} ran out of examples after {self._taken:,}.")

    def _ended(self, tokens: Tokens) -> Tokens:
        return with_input_eos(tokens, self._inputs, self._input_eos, self._sizes["inputs"])

    def get_state(self) -> Any:
        return {"taken": self._taken}

    def set_state(self, state: Any) -> None:
        self._taken = state["taken"]
