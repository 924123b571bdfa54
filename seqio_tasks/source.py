"""A catalog task's prompts as a SeqIO data source."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import seqio
import tensorflow as tf

from seqio_tasks.preprocessors import NEGATIVE, with_escapes
from t0x.prompts.template import Prompt
from t0x.tasks.conversations import Conversation
from t0x.tasks.questions import Invalid, Question, ask
from t0x.tasks.row_formats import for_training
from t0x.tasks.source import Source, TaskRows
from t0x.tasks.splits import require_tasks
from t0x.tasks.task import Task, as_text
from t0x.tokens.encoding import Encoding
from t0x.training.pipeline.checking import check_examples
from t0x.training.pipeline.mixing import Visit, fitted, visit

_TEXT, _TEXTS = tf.TensorSpec([], tf.string), tf.TensorSpec([None], tf.string)
_INVALID = Prompt("invalid row", "", ("invalid row",), spans=("invalid row",))
_source = functools.cache(Source)


def current_source() -> Source:
    data_dir, name = os.environ.get("T0X_DATA_DIR") or None, os.environ.get("T0X_DATA_SOURCE", "hub")
    return _source(data_dir, name, (), os.environ.get("T0X_DOWNLOAD_MISSING", "").lower() in ("1", "true", "yes"))


class PromptSource(seqio.DataSource):
    """`inputs` and `targets` as text, as t0x's trainer sees them. A variant task adds both with a wrong label."""

    def __init__(self, task: Task) -> None:
        super().__init__(task.dataset.splits, performs_internal_shuffling=True)
        self.task = task
        # To which the next dataset's long fields are cut. SeqIO passes no lengths.
        self.encoding: Encoding | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.task.name})"

    @property
    def splits(self) -> Sequence[str]:
        """Those at hand, since SeqIO's caching job reads every one. With none, all, so that it says what is missing."""
        dataset, source = self.task.dataset, current_source()
        found = [split for split in dataset.splits if not source.lacks(dataset, self.task.stored_split(split))]
        return found or dataset.splits

    @property
    def supports_arbitrary_sharding(self) -> bool:
        return True

    def list_shards(self, split: str) -> Sequence[str]:
        return [split]

    def num_input_examples(self, split: str) -> int:
        return self._rows(split).rows.count

    def get_dataset(
        self, split: str = "train", shuffle: bool = True, seed: int | None = None, shard_info: Any = None, **_: Any
    ) -> tf.data.Dataset:
        part = self._rows(split)
        if split == "train":
            part = dataclasses.replace(part, task=for_training(part.task))
        positions = (
            range(part.rows.count)[shard_info.index :: shard_info.num_shards] if shard_info else range(part.rows.count)
        )
        encoding, epochs = self.encoding, itertools.count() if shuffle else itertools.repeat(0)
        if self.task.is_strict:  # TensorFlow would bury an error that came later.
            check_examples([part], encoding)

        def examples() -> Iterator[dict[str, Any]]:
            return self._examples(part, positions, next(epochs), (seed or 0) if shuffle else 0, shuffle, encoding)

        return tf.data.Dataset.from_generator(examples, output_signature=self._signature())

    def _rows(self, split: str) -> TaskRows:
        return require_tasks([self.task], split, current_source()).found[0]

    def _examples(
        self, part: TaskRows, positions: range, epoch: int, seed: int, shuffle: bool, encoding: Encoding | None
    ) -> Iterator[dict[str, Any]]:
        for position in positions:
            at = epoch * part.rows.count + position
            if found := visit(part, at, seed, shuffle=shuffle, with_references=not (shuffle or self.task.variant)):
                prompt = fitted(part, found, encoding)
                if isinstance(prompt, Conversation):
                    for text, answer in prompt.answers(lambda text, own: not encoding or encoding.fits(text, [own])):
                        yield self._texts(Prompt(text, answer), answer.strip()) | {"references": []}
                    continue
                negative = self._texts(prompt, found.wrong_answer, NEGATIVE) if found.wrong_answer else {}
                answers = {} if self.task.variant else {"references": list(map(str, prompt.references))}
                yield self._texts(prompt, found.answer) | negative | answers

    def _signature(self) -> dict[str, Any]:
        return self._text_signature() | (
            self._text_signature(NEGATIVE) if self.task.variant else {"references": _TEXTS}
        )

    def _texts(self, prompt: Prompt, answer: str, prefix: str = "") -> dict[str, Any]:
        inputs, targets = as_text(prompt, answer, self.task.direction)
        texts = {f"{prefix}inputs": inputs, f"{prefix}targets": targets}
        parts = {"instance": prompt.input, "choices": prompt.choices, f"{prefix}label": answer}  # For shortening.
        return with_escapes(texts | parts if self.task.direction == "flipped" else texts)

    def _text_signature(self, prefix: str = "") -> dict[str, Any]:
        return {key: _TEXTS if key == "choices" else _TEXT for key in self._texts(Prompt("", ""), "", prefix)}


class RankSource(PromptSource):
    """An example for each choice of each row, with the fields of T5's rank classification."""

    @property
    def splits(self) -> Sequence[str]:
        """Always its default, or an evaluation would pass over it. Other test splits mostly hide their labels."""
        labelled = [split for split in super().splits if split != "test"]
        if self._is_withheld:
            return ["on_request"]  # SeqIO passes over a task that lacks a split, but refuses one with none.
        return list(dict.fromkeys([*labelled, self.task.dataset.default_split]))

    @property
    def _is_withheld(self) -> bool:
        """An evaluation goes on without a dataset that is given out only on request."""
        dataset = self.task.dataset
        return dataset.on_request and all(current_source().lacks(dataset, split) for split in dataset.splits)

    def _examples(
        self, part: TaskRows, positions: range, epoch: int, seed: int, shuffle: bool, encoding: Encoding | None
    ) -> Iterator[dict[str, Any]]:
        for position in positions:
            asked = ask(part, position, seed=0)
            if isinstance(asked, Question):
                prompt = fitted(part, Visit(position, asked.prompt, asked.prompt.target, None), encoding)
                if encoding and (cause := encoding.why_unusable(prompt, True)):
                    asked = Invalid(position, cause)
            if isinstance(asked, Invalid):
                if self.task.is_strict:
                    raise part.fault(*asked)
                yield self._choice(_INVALID, position, 0)  # It counts as wrong, as in t0x's own evaluation.
            elif asked:
                yield from (self._choice(prompt, position, number) for number in range(len(asked.choices)))

    def _choice(self, prompt: Prompt, row: int, number: int) -> dict[str, Any]:
        choice = (prompt.choices or ())[number]
        is_correct = choice in (prompt.target, *prompt.references)
        credit = prompt.credits[choice] if prompt.credits else float(is_correct)
        return self._texts(prompt, choice) | {
            "idx": [row, number],
            "is_correct": is_correct,
            "credit": credit,
            "weight": 1.0,
        }

    def _signature(self) -> dict[str, Any]:
        return self._text_signature() | {
            "idx": tf.TensorSpec([2], tf.int32),
            "is_correct": tf.TensorSpec([], tf.int32),  # SeqIO cannot cache a bool.
            "credit": tf.TensorSpec([], tf.float32),
            "weight": tf.TensorSpec([], tf.float32),
        }
