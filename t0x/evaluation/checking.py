"""What templates make of rows, and all that is wrong with it, found with no model."""

import array
import statistics
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from tabulate import tabulate

from t0x.errors import T0xError
from t0x.evaluation.exam import Exam, prepare_exam
from t0x.evaluation.methods import pose
from t0x.evaluation.settings import EvalSettings
from t0x.tasks.questions import Invalid
from t0x.tasks.splits import TaskRows
from t0x.tokens.encoding import Encoding, T5Encoding
from t0x.tokens.vocabulary import Vocabulary, t5_vocabulary_file

_FAULTS_SHOWN = 5  # For each template.
_CLASSES_SHOWN = 6


@dataclass
class TemplateCheck:
    part: TaskRows
    rows: int = 0
    skipped: int = 0
    invalid: int = 0
    truncated: int = 0
    unknown_tokens: int = 0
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
            "dataset": f"{self.part.task.dataset.name} {self.part.split}",
            "template": self.part.task.template.name,
            "rows": self.rows,
            "skipped": f"{self.skipped / max(1, self.rows):.0%}",
            "invalid": self.invalid,
            "input tokens (median, most)": f"{statistics.median(lengths):.0f}, {max(lengths)}" if lengths else "",
            "longest answer": self.longest_answer,
            "cut": self.truncated,
            "unknown tokens": self.unknown_tokens,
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
    """`settings` are those of `evaluate`. Tokens are T5's, unless `model` or `vocabulary` names others."""
    checked = EvalSettings.checked({"model": model or "", "tasks": tasks, **settings})
    exam = prepare_exam(checked)
    encoding = encoding_of(checked)
    return Checks([check_template(exam, part, encoding) for part in exam.parts], exam.left_out)


def encoding_of(settings: EvalSettings) -> Encoding:
    """The model's, without its weights; or with no model, T5's."""
    if settings.model:
        from t0x.checkpoints.loading import read_model

        return read_model(settings.model, settings, None).encoding(settings)
    vocabulary = Vocabulary.from_file(settings.vocabulary or t5_vocabulary_file())
    return T5Encoding(vocabulary, settings.task_feature_lengths, bool(settings.input_eos))


def check_template(exam: Exam, part: TaskRows, encoding: Encoding) -> TemplateCheck:
    check, first_choices = TemplateCheck(part), None
    try:
        for question in exam.questions(part, encoding):
            check.rows += 1
            if question is None:
                check.skipped += 1
                continue
            if isinstance(question, Invalid):
                check.invalid += 1
                check.faults += [str(part.fault(*question))] * (len(check.faults) < _FAULTS_SHOWN)
                continue
            posed, prompt = pose(question, part.task.dataset, encoding, exam.settings), question.prompt
            check.input_tokens.append(len(posed.pairs[0].context))
            answers = (len(encoding.as_seen(answer)) for answer in question.choices or [prompt.target])
            check.longest_answer = max(check.longest_answer, *answers)
            check.truncated += prompt.cut_a_field or any(pair.truncated for pair in posed.pairs)
            check.unknown_tokens += posed.unknown_tokens
            if prompt.target in question.choices:
                first_choices = first_choices or set(question.choices)
                check.texts = check.texts if set(question.choices) == first_choices else None
                if check.texts is not None:
                    check.texts[prompt.target] += 1
                check.places[prompt.target_index] += 1
    except T0xError as error:  # One that ends this template's rows, and no other's.
        check.faults.append(str(error))
    if check.skipped == check.rows and not check.faults:
        check.faults.append(f"The {part.task.template} applies to none of the rows.")
    return check
