"""Choices scored after plain texts, with no dataset or template, by the path that an evaluation takes."""

import functools
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from t0x.errors import T0xError, near_matches
from t0x.evaluation.choice_scores import ChoiceScores
from t0x.evaluation.evaluate import AnyModel, outline_of, run_evaluation, settings_for
from t0x.evaluation.examples import Unscored, make_examples
from t0x.evaluation.methods import built_in_methods
from t0x.evaluation.queries import make_queries
from t0x.evaluation.settings import FOR_LOADING, FOR_SCORING, EvalSettings
from t0x.evaluation.suite import Suite, SuiteTask
from t0x.prompts.template import Prompt, Row, Template
from t0x.sources.rows import Rows
from t0x.tasks.catalog import Dataset, Role
from t0x.tasks.source import TaskRows
from t0x.tasks.task import Direction, Task
from t0x.tokens.encoding import Pair

_FOR_TOKENS = ("input_eos", "chat_template", "control_tokens", "task_feature_lengths")

Texts = str | Iterable[str]
Choices = Iterable[str] | Iterable[Iterable[str]]


def score_choices(
    model: AnyModel, texts: Texts, choices: Choices, *, method: Any = None, **settings: Any
) -> ChoiceScores:
    """Scores each choice as the answer to each text, just as `evaluate` would if a template had rendered them.

    `choices` is one list for all texts, or a list for each. `method` is one that needs no template; by default, that of
    the model's direction. `settings` are those of `evaluate` that concern the model and its tokens, such as
    `normalization`, `input_eos` and `dtype`.
    """
    _refuse_others(settings, ("normalization", *_FOR_TOKENS, *FOR_SCORING, *FOR_LOADING))
    checked, loaded = settings_for(model, {"method": method, "unlabelled": True, **settings})
    results = run_evaluation(checked, loaded, functools.partial(_suite, _rows(texts, choices)))
    return ChoiceScores(list(results.predictions))


def choice_pairs(
    model: AnyModel, texts: Texts, choices: Choices, *, method: Any = None, **settings: Any
) -> list[list[Pair]]:
    """For each text, the tokens that `score_choices` would score for each of its choices."""
    _refuse_others(settings, _FOR_TOKENS)
    checked, loaded = settings_for(model, {"method": method, "unlabelled": True, **settings})
    outline = outline_of(checked, loaded)
    suite = _suite(_rows(texts, choices), checked, outline.conventions.direction)
    encoding = outline.encoding(suite.settings)
    queries = make_queries(make_examples(suite, encoding, Unscored()), encoding)
    return [list(asked.query.pairs[: len(asked.example.choices)]) for asked in queries]


def _refuse_others(settings: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in settings.keys() - set(known):
        raise T0xError(f"Scoring plain texts has no setting {name!r}.{near_matches(name, known)}")


@dataclass(frozen=True)
class _AsWritten(Task):
    """Its rows are prompts already, so nothing in them is read as Jinja or as a separator."""

    is_strict = True

    def render(self, row: Row, index: int, *, seed: int = 0, epoch: int = 0, with_target: bool = True) -> Prompt:
        return Prompt(row["text"], "", row["choices"])


class _Texts(TaskRows):
    def fault(self, index: int, cause: object) -> T0xError:
        return T0xError(f"Cannot score text {index}: {cause}.")


def _suite(rows: Sequence[Row], settings: EvalSettings, direction: Direction = "direct") -> Suite:
    task = _AsWritten(Dataset("texts", "own", Role(0), 0, ""), Template("texts", "as written", "", "{{ choices }}"))
    able = [method for method in built_in_methods().values() if not method.needs_template]
    if settings.method is None:  # A flipped model is asked directly, since a plain text has no instruction to predict.
        suited = (method for way in (direction, task.direction) for method in able if method.is_default_for(task, way))
        settings = settings.changed(method=next(suited))
    if settings.method.needs_template or not settings.method.needs_choices:
        raise T0xError(
            f"Plain texts are scored by {' or '.join(method.name for method in able)}, not {settings.method.name!r}. "
            "For that, give `t0x.evaluate` your `data` and `templates`."
        )
    return Suite(settings, [SuiteTask(_Texts(task, "test", Rows(len(rows), rows.__getitem__)), range(len(rows)))])


def _rows(texts: Any, choices: Any) -> list[Row]:
    texts, choices = listed([texts] if isinstance(texts, str) else texts, "`texts`"), listed(choices, "`choices`")
    if isinstance(choices[0], str) or not isinstance(choices[0], Iterable):
        choices = [choices] * len(texts)
    if len(choices) != len(texts):
        raise T0xError(f"There are {len(texts):,} texts, but {len(choices):,} lists of choices.")
    return [
        {
            "text": _stripped(text, f"Text {number}"),
            "choices": tuple(
                _stripped(choice, f"Choice {place} of text {number}")
                for place, choice in enumerate(listed(own, f"The choices of text {number}"))
            ),
        }
        for number, (text, own) in enumerate(zip(texts, choices, strict=True))
    ]


def listed(given: Any, what: str) -> list[Any]:
    """A set has no order, and a dict or a DataFrame would give its keys."""
    if isinstance(given, str | bytes | Mapping | Set) or hasattr(given, "columns") or not isinstance(given, Iterable):
        raise T0xError(f"{what} must be a list, not {type(given).__name__}.")
    if not (items := list(given)):
        raise T0xError(f"{what} must not be an empty list.")
    return items


def _stripped(text: Any, what: str) -> str:
    """As a template strips what it renders. The encoding puts in any space that the model needs."""
    if not isinstance(text, str):
        raise T0xError(f"{what} must be a string, not {type(text).__name__}.")
    if not text.strip():
        raise T0xError(f"{what} is empty.")
    return text.strip()
