"""Training data from a SeqIO task or mixture that a user registered."""

import itertools
import logging
import os
from collections import Counter
from dataclasses import dataclass, replace

from t0x.checkpoints.conventions import as_trained
from t0x.errors import T0xError
from t0x.models.model import Model
from t0x.tokens.tokenizer import AnyVocabulary
from t0x.training.pipeline.checking import notes
from t0x.training.pipeline.examples import Example, ExampleStream
from t0x.training.pipeline.feed_settings import FOR_TASKS, one_direction, refuse, refuse_choices, with_default_eos
from t0x.training.settings import TrainSettings

log = logging.getLogger(__name__)

_CHECKED_SEQIO_EXAMPLES = 200


@dataclass
class SeqioFeed:
    settings: TrainSettings
    shards: int  # One for each group of hosts.

    def __post_init__(self) -> None:
        from t0x.training.pipeline import seqio_stream

        refuse(self.settings, "is for tasks that t0x mixes. Do the same in your SeqIO mixture itself", *FOR_TASKS)
        for name in ("data_dir", "data_source", "download_missing"):  # For catalog tasks in the user's mixture.
            if not self.settings.is_default(name):
                os.environ[f"T0X_{name.upper()}"] = str(getattr(self.settings, name))
        self._seqio = seqio_stream
        if not isinstance(self.settings.mixture_or_task_name, str):
            raise T0xError(
                "With MIXTURE_OR_TASK_MODULE, MIXTURE_OR_TASK_NAME must be the name of one SeqIO task or mixture."
            )
        self._provider = seqio_stream.find_provider(
            str(self.settings.mixture_or_task_module), self.settings.mixture_or_task_name
        )
        self._tasks = seqio_stream.subtasks(self._provider)
        if missing := [task.name for task in self._tasks if "train" not in task.splits]:
            if not self.settings.skip_missing or len(missing) == len(self._tasks):
                raise T0xError(f"These SeqIO tasks have no train split: {', '.join(missing)}.")
            log.warning("Going on without the tasks that have no train split: %s.", ", ".join(missing))
        trained = [task for task in self._tasks if task.name not in missing]
        self.datasets = sorted({task.source.task.dataset.name for task in trained if hasattr(task.source, "task")})
        own = (getattr(task.source, "task", None) for task in trained)
        self.direction = one_direction({task.direction if task else "direct" for task in own})
        self.description = {"tasks": [task.name for task in trained], "missing": missing, "shards": self.shards}

    def _vocabulary(self, model: Model) -> AnyVocabulary | None:
        return self._seqio.provider_vocabulary(self._provider, model.vocabulary)

    def taught(self, model: Model, resumed_format: int = 0) -> Model:
        if self.settings.chat_template:
            raise T0xError("CHAT_TEMPLATE is for tasks that t0x tokenizes, and a SeqIO task tokenizes its own text.")
        model = replace(model, vocabulary=self._vocabulary(model))
        settings = self.settings.model_copy(update={"chat_template": False})
        if model.max_positions is None and self.direction == "direct" and not resumed_format:
            settings = with_default_eos(settings, self._provider.output_features["inputs"].add_eos)
        return as_trained(model, settings, self.direction, resumed_format)

    def check(self, model: Model, with_choices: bool = False, quick: bool = False) -> list[str]:
        """SeqIO hands over tokens that are already cut, so a feature that is full counts as cut."""
        refuse_choices(with_choices, "a SeqIO task")
        lengths, name = self.settings.task_feature_lengths, str(self.settings.mixture_or_task_name)
        examples = list(itertools.islice(self._stream("train", model, 0), _CHECKED_SEQIO_EXAMPLES))
        counts = Counter(
            examples=len(examples),
            inputs=sum(len(example.inputs) >= lengths.inputs for example in examples),
            targets=sum(len(example.targets) >= lengths.targets for example in examples),
            characters=self._seqio.unknown_tokens(self._provider, examples),  # At least so many.
        )
        return list(notes({name: counts}, lengths))

    def streams(self, model: Model, with_choices: bool = False) -> list[ExampleStream]:
        refuse_choices(with_choices, "a SeqIO task")
        return [self._stream("train", model, self.settings.random_seed, (n, self.shards)) for n in range(self.shards)]

    def validation_examples(self, model: Model) -> list[Example]:
        if not any("validation" in task.splits for task in self._tasks):
            return []
        try:
            return list(itertools.islice(self._stream("validation", model, 0), self.settings.eval_sample or 100))
        except T0xError as error:
            log.warning("No validation loss: %s", error)
            return []

    def _stream(self, split: str, model: Model, seed: int, shard: tuple[int, int] = (0, 1)) -> ExampleStream:
        lengths, vocab_size = self.settings.task_feature_lengths, model.config.vocab_size
        is_old = model.conventions.resumes_format_1  # Then INPUT_EOS had no say, and text made control tokens.
        if is_old or self.settings.control_tokens:  # For catalog tasks in the user's mixture.
            os.environ["T0X_CONTROL_TOKENS"] = "1"
        return self._seqio.SeqioStream(
            self._provider,
            split,
            lengths,
            vocab_size,
            seed,
            shard=shard,
            shuffle=self.settings.shuffle,
            negatives=self.settings.unlikelihood_weight > 0,
            input_eos=None if is_old or self.direction != "direct" else self.settings.input_eos,
        )
