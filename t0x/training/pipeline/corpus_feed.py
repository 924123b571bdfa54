"""Training data from plain text."""

from dataclasses import dataclass

from t0x.checkpoints.conventions import as_trained
from t0x.errors import T0xError
from t0x.evaluation.seqio_names import is_seqio
from t0x.models.model import Model
from t0x.tasks.task import Direction
from t0x.tokens.tokenizer import AnyVocabulary
from t0x.training.pipeline.examples import Example, ExampleStream
from t0x.training.pipeline.feed_settings import (
    FOR_TASKS,
    refuse,
    refuse_choices,
    stream_count,
    with_default_eos,
)
from t0x.training.pipeline.prefix_lm import PrefixStream, check_corpus, read_corpus
from t0x.training.settings import TrainSettings


@dataclass
class CorpusFeed:
    settings: TrainSettings

    def __post_init__(self) -> None:
        if self.settings.mixture_or_task_name or self.settings.data is not None:
            raise T0xError("A run trains on CORPUS or on tasks. Set MIXTURE_OR_TASK_NAME and DATA to None.")
        refuse(self.settings, "is for tasks, and a run with CORPUS trains on none", *FOR_TASKS)
        if is_seqio(self.settings):
            raise T0xError("A run trains on CORPUS or on tasks. Set MIXTURE_OR_TASK_MODULE to None.")
        self._count, self._rows = stream_count(self.settings), read_corpus(str(self.settings.corpus))
        self.datasets: list[str] = []
        self.direction: Direction = "direct"
        self.description = {"tasks": ["prefix_lm"], "rows": {"the corpus": [self._rows.count, self._rows.checksum]}}

    def _vocabulary(self, model: Model) -> AnyVocabulary:
        if model.max_positions is not None or model.vocabulary is None:
            raise T0xError(f"CORPUS adapts a T5 with its vocabulary, and {model.name} is not one.")
        return model.vocabulary

    def taught(self, model: Model, resumed_format: int = 0) -> Model:
        self._vocabulary(model)
        settings = self.settings if resumed_format else with_default_eos(self.settings, True)  # As in T5.
        return as_trained(model, settings, self.direction, resumed_format)

    def check(self, model: Model, with_choices: bool = False, quick: bool = False) -> list[str]:
        refuse_choices(with_choices, "a corpus")
        return check_corpus(self._rows, model.encoding(self.settings))

    def streams(self, model: Model, with_choices: bool = False) -> list[ExampleStream]:
        refuse_choices(with_choices, "a corpus")
        shared = self._rows, self._vocabulary(model), self.settings.task_feature_lengths, self.settings.random_seed
        control_tokens = model.encoding(self.settings).settings_used["control_tokens"]
        input_eos = self.settings.input_eos is not False or model.conventions.resumes_format_1
        return [PrefixStream(*shared, number, self._count, control_tokens, input_eos) for number in range(self._count)]

    def validation_examples(self, model: Model) -> list[Example]:
        return []
