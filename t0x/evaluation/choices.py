"""Choices scored after plain texts, with no dataset or template, by the path that an evaluation takes."""

import functools
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from t0x.errors import T0xError, near_matches
from t0x.evaluation.choice_scores import ChoiceScores
from t0x.evaluation.evaluate import AnyModel, run_evaluation, settings_for
from t0x.evaluation.exam import Exam
from t0x.evaluation.settings import EvalSettings
from t0x.prompts.template import Prompt, Row, Template
from t0x.sources.rows import Rows
from t0x.tasks.catalog import Dataset, Role
from t0x.tasks.splits import TaskRows
from t0x.tasks.task import Task

_METHODS = ("rank", "channel", "mcp")
_SETTINGS = (
    "normalization", "input_eos", "task_feature_lengths", "dtype", "batch_tokens", "attention",
    "vocabulary", "mlp_activation", "max_distance", "mesh", "logical_axis_rules",
)  # fmt: skip


def score_choices(
    model: AnyModel,
    texts: str | Iterable[str],
    choices: Iterable[str] | Iterable[Iterable[str]],
    *,
    method: str = "rank",
    **settings: Any,
) -> ChoiceScores:
    """Scores each choice as the answer to each text, just as `evaluate` would if a template had rendered them.

    `choices` is one list for all texts, or a list for each. `method` is rank, channel or mcp. `settings` are those of
    `evaluate` that concern the model and its tokens, such as `normalization`, `input_eos` and `dtype`.
    """
    if method not in _METHODS:
        raise T0xError(
            f"Plain texts are scored by rank, channel or mcp, not {method!r}. For flipped and generate, give "
            "`t0x.evaluate` your `data` and `templates`."
        )
    for name in settings.keys() - set(_SETTINGS):
        raise T0xError(f"`score_choices` has no setting {name!r}.{near_matches(name, _SETTINGS)}")
    prepare = functools.partial(_exam, _rows(texts, choices))
    checked, loaded = settings_for(model, {"method": method, "unlabelled": True, **settings})
    return ChoiceScores(list(run_evaluation(checked, loaded, prepare).predictions))


@dataclass(frozen=True)
class _AsWritten(Task):
    """Its rows are prompts already, so nothing in them is read as Jinja or as a separator."""

    is_strict = True

    def render(self, row: Row, index: int, *, seed: int = 0, epoch: int = 0, with_target: bool = True) -> Prompt:
        return Prompt(row["text"], "", row["choices"])


class _Texts(TaskRows):
    def fault(self, index: int, cause: object) -> T0xError:
        return T0xError(f"Cannot score text {index}: {cause}.")


def _exam(rows: Sequence[Row], settings: EvalSettings) -> Exam:
    task = _AsWritten(Dataset("texts", "own", Role(0), 0, ""), Template("texts", "as written", ""))
    return Exam(settings, [_Texts(task, "test", Rows(len(rows), rows.__getitem__))], {}, [], [])


def _rows(texts: Any, choices: Any) -> list[Row]:
    texts, choices = _listed([texts] if isinstance(texts, str) else texts, "`texts`"), _listed(choices, "`choices`")
    if isinstance(choices[0], str) or not isinstance(choices[0], Iterable):
        choices = [choices] * len(texts)
    if len(choices) != len(texts):
        raise T0xError(f"There are {len(texts):,} texts, but {len(choices):,} lists of choices.")
    return [
        {
            "text": _stripped(text, f"Text {number}"),
            "choices": tuple(
                _stripped(choice, f"Choice {place} of text {number}")
                for place, choice in enumerate(_listed(own, f"The choices of text {number}"))
            ),
        }
        for number, (text, own) in enumerate(zip(texts, choices, strict=True))
    ]


def _listed(given: Any, what: str) -> list[Any]:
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
