"""The data of a run, from tasks with templates, from a corpus, or from a user's SeqIO registration."""

from typing import Any, Protocol

from t0x.errors import T0xError
from t0x.evaluation.seqio_names import is_seqio
from t0x.models.model import Model
from t0x.runtime.quiet import start_tensorflow
from t0x.tasks.mixtures import split_names, unnamed
from t0x.tasks.source import Source
from t0x.tasks.splits import FOR_THE_CATALOG, open_source
from t0x.tasks.task import Direction
from t0x.training.pipeline.corpus_feed import CorpusFeed
from t0x.training.pipeline.examples import Example, ExampleStream
from t0x.training.pipeline.feed_settings import refuse
from t0x.training.pipeline.task_feed import TaskFeed
from t0x.training.settings import TrainSettings


class Feed(Protocol):
    datasets: list[str]  # Those with templates that it trains on.
    description: dict[str, Any]  # What a resumed run must find unchanged.
    direction: Direction  # That of its tasks, if they all have the same.

    def validation_examples(self, model: Model) -> list[Example]: ...

    def taught(self, model: Model, resumed_format: int = 0) -> Model:
        """The model with the vocabulary and the conventions of this data, for the other methods and to be stored.

        `resumed_format` is the format of the model directory, if the run is resumed.
        """

    def check(self, model: Model, with_choices: bool = False, quick: bool = False) -> list[str]:
        """Raises for rows that are refused, and returns notes on what is cut or lost. `model` needs no weights.

        A user's rows are checked up to as many as the run will meet, or only a few if `quick`, as on resuming.
        """

    def streams(self, model: Model, with_choices: bool = False) -> list[ExampleStream]:
        """`with_choices` fills each example's `wrong_choices`."""


def training_source(settings: TrainSettings) -> Source:
    mixture = split_names(settings.mixture_or_task_name) if settings.mixture_or_task_name else []
    evaluated = [x for names in (settings.eval_tasks, settings.final_eval_tasks) if names for x in split_names(names)]
    source = open_source(settings, mixture, "train", evaluated)
    if source.own and is_seqio(settings):
        raise T0xError("With MIXTURE_OR_TASK_MODULE, register your data in that module with `seqio_tasks.register`.")
    if mixture or (settings.corpus and settings.data is None):
        for name in unnamed(source.own, mixture + evaluated):
            advice = "Add it there, or set that to None to train on your data alone." if mixture else "CORPUS is set."
            raise T0xError(
                f"Your dataset {name!r} is not in MIXTURE_OR_TASK_NAME, which is {settings.mixture_or_task_name!r}, "
                f"and is not evaluated. {advice}"
            )
    if settings.corpus and not evaluated:
        refuse(settings, "is for tasks, and with CORPUS none is named", *FOR_THE_CATALOG)
    return source


def open_feed(settings: TrainSettings, source: Source, host_groups: int = 1) -> Feed:
    if not is_seqio(settings):
        refuse(settings, "is for SeqIO tasks of your own", "validation_settings", "data_seed")
    if settings.corpus or is_seqio(settings) or settings.chat_template is False:
        reason = "has no effect with CORPUS, MIXTURE_OR_TASK_MODULE or CHAT_TEMPLATE = False"
        refuse(settings, reason, "chat_template_from")
    if settings.corpus:
        refuse(settings, "is for tasks, and CORPUS has no splits", "train_split", "validation_rows", "validation_seed")
        return CorpusFeed(settings)
    if not is_seqio(settings):
        return TaskFeed(settings, source)
    start_tensorflow()
    from t0x.training.pipeline.seqio_feed import SeqioFeed

    return SeqioFeed(settings, host_groups)
