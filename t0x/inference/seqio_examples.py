"""Inference on a user's SeqIO tasks, which tokenize their own text. Importing this imports TensorFlow."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import t0x
from t0x.errors import T0xError
from t0x.evaluation.cache import OutputCache
from t0x.evaluation.inference import Inference
from t0x.evaluation.methods.base import Query
from t0x.evaluation.methods.generate import about_outputs
from t0x.evaluation.seqio_examples import SeqioExample, find_provider, read_examples
from t0x.inference.methods import about_score
from t0x.inference.rows import Line
from t0x.inference.settings import InferSettings
from t0x.models.model import Model
from t0x.scoring.scorer import Scorer
from t0x.tokens.encoding import Pair
from t0x.tokens.stopping import Stopping

_FOR_TEMPLATES = ("sample", "cloze", "shots", "data", "templates", "labels", "own_datasets")


class _Asked(NamedTuple):
    example: SeqioExample
    row: int  # In its task.
    query: Query

    @property
    def key(self) -> str:
        return f"{self.example.task}/{self.row}"

    @property
    def place(self) -> str:
        return f"Example {self.row} of {self.example.task}"


class SeqioInference:
    """The examples are read twice, and never held: once to check and count them, and once for the model."""

    def __init__(self, settings: InferSettings, names: Sequence[str]) -> None:
        for name in settings.given(_FOR_TEMPLATES):
            raise T0xError(f"--{name} is for tasks with templates. A SeqIO task has its own examples.")
        if len(names) > 1 or isinstance(settings.split, dict):
            raise T0xError("Inference takes one SeqIO task or mixture, and one split.")
        self.settings, self._name, self._split = settings, names[0], settings.split or "validation"
        features = find_provider(settings, self._name, ("inputs",)).output_features
        vocabulary = features["targets" if "targets" in features else "inputs"].vocabulary
        self._stopping = Stopping(vocabulary.decode, [vocabulary.eos_id], settings.stop)
        self._stopping.require_writable(vocabulary.encode)
        self.fingerprint, self._count = "", 0

    def check(self, model: Model | None) -> None:
        if model is None:
            return
        checksum, self._count = hashlib.sha256(), 0
        for asked in self._queries(model):
            _, inputs, targets, _ = asked.example
            added = asked.query.max_tokens or len(targets)
            if not (inputs and added):
                raise T0xError(f"{asked.place} has no {'target' if inputs else 'input'} tokens.")
            if not 0 <= min(inputs + targets) <= max(inputs + targets) < model.config.vocab_size:
                raise T0xError(f"{asked.place} has a token outside the model's vocabulary.")
            if model.max_positions and len(inputs) + added > model.max_positions + 1:
                raise T0xError(f"{asked.place} does not fit the model's positions. Lower TASK_FEATURE_LENGTHS.")
            checksum.update(ascii(asked.example).encode())
            self._count += 1
        if not self._count:
            raise T0xError(f"{self._name} has no example in its split {self._split!r}.")
        self.fingerprint = checksum.hexdigest()[:16]

    def recorded(self, model: Model, dtype: str) -> dict[str, Any]:
        return self.settings.recorded() | {"dtype": dtype, "step": model.step, "t0x_version": t0x.__version__}

    def lines(self, scorer: Scorer, cache: OutputCache) -> Iterator[Line]:
        shard, stopping = self.settings.shard_of(range(self._count)), self._stopping
        queries = (asked for number, asked in enumerate(self._queries(scorer.model)) if number in shard)
        for (example, row, query), output in Inference(scorer, stopping, cache, self.settings).run(queries, len(shard)):
            texts = {name: text for name, text in example.fields.items() if name.endswith("_pretokenized")}
            line = {"task": example.task, "row": row, "inputs": texts}
            if query.max_tokens:
                line |= {"prediction": stopping.text(output), **about_outputs(output, stopping.text)}
                yield line | {"unfinished": not stopping.is_finished(output) or None}
            else:
                yield line | about_score(output)

    def notes(self) -> Iterator[str]:
        return iter(())

    def _queries(self, model: Model) -> Iterator[_Asked]:
        settings, rows = self.settings, Counter[str]()
        limit = 0 if settings.mode == "score" else settings.max_tokens or settings.task_feature_lengths.targets
        for example in read_examples(settings, model, self._name, self._split, settings.limit):
            pair = Pair(example.inputs, () if limit else example.targets, False)
            yield _Asked(example, rows[example.task], Query("", [pair], max_tokens=limit))
            rows[example.task] += 1
