"""What templates make of rows, and all that is wrong with it, found with no model."""

import array
import statistics
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tabulate import tabulate

from t0x.errors import T0xError
from t0x.evaluation.examples import Skipped, examples_of
from t0x.evaluation.queries import check_conventions, is_truncated, query_for
from t0x.evaluation.settings import FOR_SAVING, FOR_SCORING, EvalSettings
from t0x.evaluation.suite import SuiteTask, open_suite
from t0x.tasks.questions import Invalid
from t0x.tasks.source import TaskRows
from t0x.tasks.task import Direction
from t0x.tokens.encoding import Encoding
from t0x.tokens.t5_encoding import stock_t5_encoding

_FAULTS_SHOWN = 5  # For each template.
_CLASSES_SHOWN = 6


@dataclass
class TemplateCheck:
    split: TaskRows
    rows: int = 0
    skipped: int = 0
    invalid: int = 0
    truncated: int = 0
    lost_characters: int = 0
    faults: list[str] = field(default_factory=list)  # The first few.
    input_tokens: array.array = field(default_factory=lambda: array.array("i"))  # After any cut.
    longest_answer: int = 0
    # The targets by text while all rows have the same choices, and by place.
    texts: Counter[str] | None = field(default_factory=Counter)
    places: Counter[int] = field(default_factory=Counter)

    @property
    def balance(self) -> str:
        counts = self.texts or Counter({f"#{place}": count for place, count in self.places.items()})
        shown = [f"{label[:20]} {count / counts.total():.0%}" for label, count in counts.most_common(_CLASSES_SHOWN)]
        return ", ".join(shown + ["..."] * (len(counts) > _CLASSES_SHOWN))

    def figures(self) -> dict[str, Any]:
        lengths = self.input_tokens
        return {
            "dataset": f"{self.split.task.dataset.name} {self.split.split}",
            "template": self.split.task.template.name,
            "rows": self.rows,
            "skipped": f"{self.skipped / max(1, self.rows):.0%}",
            "invalid": self.invalid,
            "input tokens (median, most)": f"{statistics.median(lengths):.0f}, {max(lengths)}" if lengths else "",
            "longest answer": self.longest_answer,
            "cut": self.truncated,
            "lost characters": self.lost_characters,
            "targets": self.balance,
        }


@dataclass(frozen=True, repr=False)
class Checks:
    templates: list[TemplateCheck]
    left_out: list[str]

    @property
    def faults(self) -> list[str]:
        return [fault for check in self.templates for fault in check.faults]

    def __repr__(self) -> str:
        table = tabulate([check.figures() for check in self.templates], "keys", disable_numparse=True)
        return "\n".join([table, *(f"Left out: {reason}" for reason in self.left_out)])


def check_prompts(tasks: str | None = None, model: str | None = None, **settings: Any) -> Checks:
    """Renders every row as `evaluate` would, and finds all that is wrong with them, with no weights.

    `settings` are those of `evaluate` that concern rows and tokens. Tokens are T5's, unless `model` or `vocabulary`
    names others.
    """
    checked = EvalSettings.checked({"model": model or "", "tasks": tasks, **settings})
    if unused := checked.given([*FOR_SCORING, *FOR_SAVING, "mesh", "logical_axis_rules"]):
        raise T0xError(f"A check runs no model and saves nothing, so it has no use for {' or '.join(unused)}.")
    encoding_for, direction = tokens_of(checked)
    suite = open_suite(checked, direction=direction)
    encoding = encoding_for(suite.settings)
    check_conventions(suite.settings, encoding)
    return Checks([check_template(task, encoding, suite.settings) for task in suite.tasks], suite.left_out)


def tokens_of(settings: EvalSettings) -> tuple[Callable[[EvalSettings], Encoding], Direction]:
    """How to make the model's encoding, and its direction, without its weights. With no model, they are T5's."""
    if not settings.model:
        return stock_t5_encoding, "direct"
    from t0x.checkpoints.loading import read_model

    outline = read_model(settings.model, settings, None)
    return outline.encoding, outline.conventions.direction


def check_template(task: SuiteTask, encoding: Encoding, settings: EvalSettings) -> TemplateCheck:
    check, first_choices = TemplateCheck(task.split), None
    try:
        for example in examples_of(task, encoding, settings):
            check.rows += 1
            if isinstance(example, Skipped):
                check.skipped += 1
                continue
            if isinstance(example, Invalid):
                check.invalid += 1
                check.faults += [str(task.split.fault(*example))] * (len(check.faults) < _FAULTS_SHOWN)
                continue
            query, prompt = query_for(example, encoding), example.prompt
            check.input_tokens.append(len(query.pairs[0].context))
            answers = (len(encoding.as_seen(answer)) for answer in example.choices or [prompt.target])
            check.longest_answer = max(check.longest_answer, *answers)
            check.truncated += is_truncated(example, query)
            check.lost_characters += example.lost_characters
            if prompt.target in example.choices:
                first_choices = first_choices or set(example.choices)
                check.texts = check.texts if set(example.choices) == first_choices else None
                if check.texts is not None:
                    check.texts[prompt.target] += 1
                check.places[prompt.target_index] += 1
    except T0xError as error:  # One that ends this template's rows, and no other's.
        check.faults.append(str(error))
    if check.skipped == check.rows and not check.faults:
        check.faults.append(f"The {task.task.template} applies to none of the rows.")
    return check
