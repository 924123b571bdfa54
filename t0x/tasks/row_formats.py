"""Rows that are prompts already, and so need no template. Their text is never read as Jinja or as a separator."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from t0x.errors import T0xError
from t0x.prompts.literals import as_container
from t0x.prompts.template import Prompt, RenderError, Row, Template
from t0x.prompts.text import Text, Turns, conversation
from t0x.sources.rows import Rows
from t0x.sources.tables import plain_name
from t0x.tasks.references import with_references
from t0x.tasks.task import Task

LINE_FIELD = "inputs"  # What each line of a plain text file is.
_CHOICES, _CONTEXT, _MESSAGES = "answer_choices", "input", "messages"
# The field of the input, and that of the target. P3's come first, since its `inputs` are token ids.
_TARGETS = {"inputs_pretokenized": "targets_pretokenized", "inputs": "targets", "instruction": "output", _MESSAGES: ""}
FIELDS = frozenset({*_TARGETS, *filter(None, _TARGETS.values()), _CHOICES, _CONTEXT})


@dataclass(frozen=True)
class RowFormat:
    input_field: str
    has_choices: bool

    @classmethod
    def of(cls, rows: Rows, dataset: str) -> "RowFormat":
        """That of the first row."""
        if not rows.count:
            raise T0xError(f"{dataset} has no rows.")
        row = {plain_name(str(name)): value for name, value in rows.read(0).items()}
        for name in (name for name in _TARGETS if name in row):
            return cls(name, bool(row.get(_CHOICES)))
        raise T0xError(
            "Your data needs templates: give --templates FILE.yaml (TEMPLATES in gin). Only rows with `inputs`, "
            f"`instruction`, `messages` or `inputs_pretokenized` need none, and {rows.where(0)} has "
            f"{', '.join(map(str, rows.read(0))) or 'no field'}."
        )

    def template(self, dataset: str) -> Template:
        """It is never rendered. It tells the rest of t0x which fields are read, and whether there are choices."""
        context = f"{{{{ {_CONTEXT} }}}}" * (self.input_field == "instruction")
        jinja = f"{{{{ {self.input_field} }}}}{context}|||{{{{ {_TARGETS[self.input_field] or _MESSAGES} }}}}"
        if self.has_choices:
            return Template(dataset, "as written", jinja, f"{{{{ {_CHOICES} }}}}")
        return Template(dataset, "as written", jinja, metrics=("Squad", "ROUGE"))

    def read(self, row: Row, with_target: bool) -> Prompt:
        target_field = _TARGETS[self.input_field]
        text, target = (self._input(row), row.get(target_field)) if target_field else _conversation(row)
        text.fields = {name: row[name] for name in (self.input_field, _CONTEXT) if name in row}
        if not text:
            raise RenderError(f"its field {self.input_field!r} is empty")
        choices = tuple(_text(x, _CHOICES) for x in _items(row, _CHOICES)) if self.has_choices else None
        if not with_target:
            return Prompt(text, "", choices)
        if "is_correct" in row and self.input_field == "inputs_pretokenized":
            raise RenderError("P3's `_score_eval` rows have wrong targets too. Use the same task without that ending")
        answers = [_text(x, target_field) for x in (target if isinstance(target, list) else [target]) if x is not None]
        if not (answers := list(filter(None, answers))):
            lack = f"it has no {target_field!r}" if target_field else "its last message is not an answer"
            raise RenderError(f"{lack}. `t0x infer` and --unlabelled take rows that have no target")
        return with_references(Prompt(text, answers[0], choices), answers)

    def _input(self, row: Row) -> Text:
        parts = [_text(row.get(self.input_field), self.input_field)]
        if self.input_field == "instruction" and row.get(_CONTEXT) is not None:
            parts.append(_text(row[_CONTEXT], _CONTEXT))
        return Text("\n\n".join(filter(None, parts)))


@dataclass(frozen=True)
class WrittenTask(Task):
    """A task on rows of one of these formats."""

    row_format: RowFormat = dataclasses.field(kw_only=True)
    is_strict = True

    def for_rows(self, rows: Rows, with_target: bool = True) -> "WrittenTask":
        if not rows.count:
            raise T0xError(f"{self.dataset.name} has no rows.")
        return self

    def render(self, row: Row, index: int, *, seed: int = 0, epoch: int = 0, with_target: bool = True) -> Prompt:
        return self.row_format.read(row, with_target)


def _text(value: Any, field: str) -> str:
    """Stripped, as a template strips what it renders."""
    if value is None:
        raise RenderError(f"it has no {field!r}")
    if not isinstance(value, str | int | float):
        raise RenderError(f"its field {field!r} must hold text, not {str(value)[:80]}")
    return str(value).strip()


def _items(row: Row, field: str) -> list[Any]:
    """A table's cell may spell the list."""
    value = row.get(field)
    if not isinstance(items := as_container(value) if isinstance(value, str) else value, list) or not items:
        raise RenderError(f"its field {field!r} must be a list with some items, not {str(value)[:80]!r}")
    return items


def _conversation(row: Row) -> tuple[Text, str | None]:
    """The assistant's turn is the target, if it is the last."""
    turns = tuple(map(_turn, _items(row, _MESSAGES)))
    asked, target = (turns[:-1], turns[-1][1]) if turns[-1][0] == "assistant" else (turns, None)
    if not asked or asked[-1][0] in ("assistant", "system") or not asked[-1][1]:
        raise RenderError("its messages must end with a user's turn, or with the assistant's answer to one")
    return conversation(_as_plain_text(asked), asked), target


def _turn(message: Any) -> tuple[str, str]:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str) or message.get("tool_calls"):
        raise RenderError(f"each of its messages must have a `role` and text for `content`, unlike {str(message)[:80]}")
    return message["role"], _text(message.get("content"), "content")


def _as_plain_text(turns: Turns) -> str:
    """For a model with no chat template. One question needs no speakers' names."""
    if all(role == "system" for role, _ in turns[:-1]):
        return "\n\n".join(content for _, content in turns if content)
    return "\n".join([*(f"{role.capitalize()}: {content}" for role, content in turns), "Assistant:"])
