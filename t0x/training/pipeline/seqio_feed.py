"""Training data from a SeqIO task or mixture that a user registered. Importing this imports TensorFlow."""

import itertools
import logging
import os
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from t0x.checkpoints.conventions import as_trained
from t0x.errors import T0xError
from t0x.evaluation.seqio_examples import find_provider, has_split, needs_lengths, provider_vocabulary, subtasks
from t0x.evaluation.seqio_names import catalog_variables
from t0x.models.model import Model
from t0x.training.pipeline.checking import notes
from t0x.training.pipeline.examples import Example, ExampleStream
from t0x.training.pipeline.feed_settings import (
    FOR_TASKS,
    one_direction,
    refuse,
    refuse_choices,
    validation_sample,
    with_default_eos,
)
from t0x.training.pipeline.seqio_stream import SeqioStream, unknown_tokens
from t0x.training.settings import TrainSettings

log = logging.getLogger(__name__)

_CHECKED_SEQIO_EXAMPLES = 200


@dataclass
class SeqioFeed:
    settings: TrainSettings
    shards: int  # One for each group of hosts.

    def __post_init__(self) -> None:
        settings, split = self.settings, self.settings.train_split
        refuse(settings, "is for tasks that t0x mixes. Do the same in your SeqIO mixture itself", *FOR_TASKS)
        os.environ.update(catalog_variables(settings))
        self._provider, self._validation = _provider(settings), settings.for_validation_loss()
        self._validated = _provider(self._validation)
        tasks = subtasks(self._provider)
        if missing := [task.name for task in tasks if not has_split(task, split)]:
            if not settings.skip_missing or len(missing) == len(tasks):
                raise T0xError(f"These SeqIO tasks have no {split} split: {', '.join(missing)}.")
            log.warning("Going on without the tasks that have no %s split: %s.", split, ", ".join(missing))
        trained = [task for task in tasks if task.name not in missing]
        own = [getattr(task.source, "task", None) for task in trained]
        self.datasets = sorted({task.dataset.name for task in own if task})
        self.direction = one_direction({task.direction if task else "direct" for task in own})
        self.description = {"tasks": [task.name for task in trained], "missing": missing, "shards": self.shards}
        self._is_made_to_measure = not any(own) and all(map(needs_lengths, trained))

    def taught(self, model: Model, resumed_format: int = 0) -> Model:
        model = replace(model, vocabulary=provider_vocabulary(self._provider, model.vocabulary))
        provider_vocabulary(self._validated, model.vocabulary)
        settings = self.settings.model_copy(update={"chat_template": False})
        if model.max_positions is None and self.direction == "direct" and not resumed_format:
            settings = with_default_eos(settings, self._provider.output_features["inputs"].add_eos)
        return as_trained(model, settings, self.direction, resumed_format)

    def check(self, model: Model, with_choices: bool = False, quick: bool = False) -> list[str]:
        """SeqIO hands over tokens that are already cut, so a feature that is full counts as cut."""
        refuse_choices(with_choices, "a SeqIO task")
        settings, lengths = self.settings, self.settings.task_feature_lengths
        stream = self._stream(self._provider, settings, settings.train_split, model, 0)
        examples = list(itertools.islice(stream, _CHECKED_SEQIO_EXAMPLES))
        counts = Counter(examples=len(examples), characters=unknown_tokens(self._provider, examples))  # At least.
        if not self._is_made_to_measure:
            counts["inputs"] = sum(len(example.inputs) >= lengths.inputs for example in examples)
            counts["targets"] = sum(len(example.targets) >= lengths.targets for example in examples)
        return list(notes({self._provider.name: counts}, lengths))

    def streams(self, model: Model, with_choices: bool = False) -> list[ExampleStream]:
        refuse_choices(with_choices, "a SeqIO task")
        shared = self._provider, self.settings, self.settings.train_split, model, self.settings.seed_of_data
        return [self._stream(*shared, (number, self.shards)) for number in range(self.shards)]

    def validation_examples(self, model: Model) -> list[Example]:
        settings, split = self._validation, self._validation.validation_split
        if not settings.validation_loss:
            return []
        try:
            if not any(has_split(task, split) for task in subtasks(self._validated)):
                if settings.eval_split:
                    log.warning("No validation loss: %s has no split %r.", self._validated.name, split)
                return []
            stream = self._stream(self._validated, settings, split, model, settings.validation_seed)
            return validation_sample(stream, model, settings)
        except T0xError as error:
            log.warning("No validation loss: %s", error)
            return []

    def _stream(
        self,
        provider: Any,
        settings: TrainSettings,
        split: str,
        model: Model,
        seed: int,
        shard: tuple[int, int] = (0, 1),
    ) -> ExampleStream:
        is_old = model.conventions.resumes_format_1  # Then INPUT_EOS had no say, and text made control tokens.
        if is_old:  # For catalog tasks in the user's mixture.
            os.environ["T0X_CONTROL_TOKENS"] = "1"
        return SeqioStream(
            provider,
            split,
            settings.task_feature_lengths,
            model.config.vocab_size,
            seed,
            shard=shard,
            shuffle=settings.shuffle,
            negatives=settings.unlikelihood_weight > 0,
            input_eos=None if is_old or self.direction != "direct" else settings.input_eos,
            use_cached=settings.use_cached_tasks,
        )


def _provider(settings: TrainSettings) -> Any:
    if not isinstance(settings.mixture_or_task_name, str):
        raise T0xError(
            "With MIXTURE_OR_TASK_MODULE, MIXTURE_OR_TASK_NAME must be the name of one SeqIO task or mixture."
        )
    return find_provider(settings, settings.mixture_or_task_name)
