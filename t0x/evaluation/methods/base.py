"""What a method is."""

import bisect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from t0x.errors import T0xError
from t0x.evaluation.named import Named
from t0x.prompts.template import Prompt
from t0x.settings import FeatureLengths
from t0x.tasks.catalog import Dataset, Role
from t0x.tasks.dataset_tasks import ranked_tasks_of
from t0x.tasks.task import Direction, Task
from t0x.tokens.encoding import Encoding, Pair, Shots

if TYPE_CHECKING:
    from t0x.evaluation.examples import EvalExample
    from t0x.evaluation.predictions import Prediction
    from t0x.evaluation.settings import EvalSettings
    from t0x.scoring.decoding.base import Generated


class Answer(NamedTuple):
    """What a method makes of the model's output.

    Attributes:
        scores: A number for each choice. The highest wins, and the first of a tie.
        text: The generated answer, for a method that does not rank choices.
        details: Anything else to save with the prediction, as JSON values by name.
    """

    scores: Sequence[float] = ()
    text: str | None = None
    details: Mapping[str, Any] = {}


def by_log_likelihood(scores: Sequence[Any]) -> Answer:
    return Answer([score.log_likelihood for score in scores])


class Written(tuple[int, ...]):
    """The tokens of a query's first output. `outputs` has them all, each with its tokens and its score."""

    outputs: "Sequence[Generated]" = ()


class Query(NamedTuple):
    """What a method asks the model about one example.

    Attributes:
        input: The text that is saved as the prediction's input.
        pairs: The (context, continuation) tokens to score: one pair for each choice, in order, and then any others
            that the method needs. `encoding.pair` makes them.
        read: Turns the model's output into an `Answer`. It gets a score for each pair, with `log_likelihood`, `tokens`
            and `is_greedy`; or the generated tokens. By default the most likely choice wins.
        max_tokens: If not 0, the model generates up to this many tokens after the first pair's context. It decodes
            as the settings say.
    """

    input: str
    pairs: Sequence[Pair]
    read: Callable[[Sequence[Any]], Answer] = by_log_likelihood
    max_tokens: int = 0


class Method(Named):
    """A way of asking a model. A subclass defines `query`, and changes whichever of the rest differ.

    Attributes:
        name: How results record it. By default, the class's name in snake case.
        direction: How a template is rendered for it: "direct", "channel" or "flipped".
        needs_choices: Whether it picks among a template's choices.
        supported_settings: Those that it honours, of the settings that only some methods do. The rest are refused.
    """

    direction: Direction = "direct"
    needs_choices = True
    needs_template = False  # Whether it cannot be used on plain texts.
    supported_settings = frozenset({"cloze", "corruption", "label_words"})  # These are applied before `query`.
    editor_view: str | None = None  # The title under which the prompt editor shows it.

    def query(self, example: "EvalExample", encoding: Encoding, settings: "EvalSettings") -> Query:
        """The tokens to put to the model for one example, and how to read its output."""
        raise T0xError(f"the method {type(self).__name__} does not define `query`")

    def metrics(self, settings: "EvalSettings") -> Sequence[Any]:
        """The metrics that it always reports beside accuracy, as names or objects."""
        return ["macro_f1"] * self.needs_choices

    def tasks_of(self, dataset: Dataset) -> list[Task]:
        """The tasks that a dataset's name stands for."""
        return ranked_tasks_of(dataset)

    def own_format(self, dataset: Dataset) -> list[Task]:
        """Tasks that take the place of a dataset's, even in a mixture."""
        return []

    def why_unfit(self, task: Task) -> str | None:
        """A sentence, if the task's template must be left out."""
        return None

    def is_default_for(self, task: Task, direction: Direction) -> bool:
        """Whether a model that was trained in this direction is asked in this way when no method is named."""
        return False

    def conventions(self, encoding: Encoding) -> dict[str, bool]:
        """Those by which it asks. In the other directions, a T5's inputs end in EOS whatever its own convention."""
        if self.direction == "direct":
            return dict(encoding.settings_used)
        context = encoding.pair(Prompt("a", "a"), "a", "channel").context
        return encoding.settings_used | {"input_eos": context[-1] in encoding.stop_tokens}

    def lengths(self, lengths: FeatureLengths) -> FeatureLengths:
        """Its default lengths, given those for a prompt and its answer."""
        return lengths

    def frame(self, text: str, choices: Sequence[str]) -> str:
        """The input with all that the method adds to it, so that a long field is cut far enough."""
        return text

    def preview(self, example: "EvalExample", query: Query) -> dict[str, Any]:
        """For the editor: the `input` that the model is given, the `target` it should predict, and any `choices`."""
        return {"input": query.input, "target": example.prompt.target, "choices": example.choices}

    def rerank(self, prediction: "Prediction", normalization: str) -> "Prediction":
        raise T0xError(f"The scores of the method {self.name} have no normalisations.")


def has_usable_choices(task: Task) -> bool:
    """LAMBADA's templates have choices, but those often lack the answer."""
    return bool(task.template.answer_choices) and not task.dataset.role & Role.LAST_WORD


def shots_that_fit(shots: Shots, fits: Callable[[Shots], bool]) -> Shots:
    """Drops whole shots, from the start."""
    if not shots or fits(shots):
        return shots
    return shots[bisect.bisect_left(range(len(shots)), True, key=lambda first: fits(shots[first:])) :]


def shot_counts(kept: Shots, settings: "EvalSettings") -> dict[str, Any]:
    return {"shots": len(kept), "shots_dropped": settings.shots - len(kept)} if settings.shots else {}


SHOT_SETTINGS = frozenset({"shots", "fixed_shots", "shot_split"})
