"""Rows that are prompts already, and so need no template: FLAN's, Alpaca's, chat messages, and P3 as it is rendered."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from t0x.errors import T0xError
from t0x.prompts.literals import as_container
from t0x.prompts.template import Prompt, RenderError, Row, Template
from t0x.prompts.text import Text
from t0x.sources.rows import Rows
from t0x.sources.tables import plain_name
from t0x.tasks.conversations import Conversation, as_question, read_turns
from t0x.tasks.own_task import holds_lists_of_text
from t0x.tasks.references import with_references
from t0x.tasks.task import NO_LABEL, Task

LINE_FIELD = "inputs"  # What each line of a plain text file is.
_CHOICES, _SYSTEM = "answer_choices", "system"
_CONTEXTS = ("input", "context")  # Of an instruction: Alpaca's, and Dolly's.
# The field of the input, and those that may hold the target. A conversation holds its own. P3's come first, since its
# `inputs` are token ids.
_TARGETS: dict[str, tuple[str, ...]] = {
    "inputs_pretokenized": ("targets_pretokenized",),
    "messages": (),
    "conversations": (),
    "conversation": (),
    "inputs": ("targets",),
    "instruction": ("output", "response"),
    "prompt": ("completion", "response"),
}
_NOT_READ = ("tools", "history")  # They are part of the prompt, which would be another without them.
FIELDS = frozenset(_TARGETS).union(*_TARGETS.values(), _CONTEXTS, _NOT_READ, [_CHOICES, _SYSTEM])


@dataclass(frozen=True)
class RowFormat:
    input_field: str
    has_choices: bool
    holds_conversations: bool = False
    # Of a table, those whose cells spell lists of answers.
    answer_columns: frozenset[str] = dataclasses.field(default=frozenset(), compare=False)
    in_training: bool = False  # Then a row with messages is a `Conversation`, up to its last answer.

    @classmethod
    def of(cls, rows: Rows, dataset: str) -> "RowFormat":
        """That of the first row."""
        if not rows.count:
            raise T0xError(f"{dataset} has no rows.")
        row = {plain_name(str(name)): value for name, value in rows.read(0).items()}
        for name in (name for name in _TARGETS if name in row):
            is_chat = not _TARGETS[name] or (name == "prompt" and _as_messages(row[name]) is not None)
            return cls(name, _is_given(row.get(_CHOICES)), is_chat)
        raise T0xError(
            "Your data needs templates: give --templates FILE.yaml (TEMPLATES in gin). Only rows with one of the "
            f"fields {', '.join(_TARGETS)} need none, and {rows.where(0)} has "
            f"{', '.join(map(str, rows.read(0))) or 'no field'}."
        )

    def template(self, dataset: str) -> Template:
        """It is never rendered. It tells the rest of t0x which fields are read, and whether there are choices."""
        inputs = "".join(f"{{{{ {name} }}}}" for name in (self.input_field, *self._contexts))
        jinja = f"{inputs}|||{{{{ {(*_TARGETS[self.input_field], self.input_field)[0]} }}}}"
        if self.has_choices:
            return Template(dataset, "as written", jinja, f"{{{{ {_CHOICES} }}}}")
        return Template(dataset, "as written", jinja, metrics=("Squad", "ROUGE"))

    def read(self, row: Row, with_target: bool) -> Prompt:
        has_choices = self.has_choices and _is_given(row.get(_CHOICES))
        choices = tuple(_text(x, _CHOICES) for x in _items(row, _CHOICES)) if has_choices else None
        system = _system(row) if self.holds_conversations or self.input_field == "instruction" else ""
        if self.holds_conversations:
            return self._conversation(self._messages(row), system, choices, with_target)
        text = self._input(row, system)
        if not with_target:
            return Prompt(text, "", choices)
        answers = self._answers(row)
        return with_references(Prompt(text, answers[0], choices), answers)

    @property
    def _contexts(self) -> tuple[str, ...]:
        return _CONTEXTS if self.input_field == "instruction" else ()

    def _input(self, row: Row, system: str) -> Text:
        names = [self.input_field, *(name for name in self._contexts if row.get(name) is not None)]
        fields = {name: _text(row.get(name), name) for name in names}
        if not (question := "\n\n".join(filter(None, fields.values()))):
            raise RenderError(f"its field {self.input_field!r} is empty")
        text = as_question((("system", system), ("user", question))) if system else Text(question)
        text.fields = fields
        return text

    def _messages(self, row: Row) -> list[Any]:
        """Where a prompt and its completion are both turns, as in TRL, only the completion is learnt."""
        messages = _items(row, self.input_field)
        if not _TARGETS[self.input_field]:
            return messages
        messages = [own | {"weight": 0} if isinstance(own, dict) else own for own in messages]
        if (completion := row.get(self._target_field(row))) in (None, ""):
            return messages
        return messages + (_as_messages(completion) or [{"role": "assistant", "content": completion}])

    def _target_field(self, row: Row) -> str:
        names = _TARGETS[self.input_field]
        return next((name for name in names if row.get(name) is not None), names[0])

    def _answers(self, row: Row) -> list[str]:
        if "is_correct" in row and self.input_field == "inputs_pretokenized":
            raise RenderError("P3's `_score_eval` rows have wrong targets too. Use the same task without that ending")
        name = self._target_field(row)
        given = as_container(row[name]) if name in self.answer_columns and row.get(name) else row.get(name)
        given = given if isinstance(given, list) else [row.get(name)]
        answers = [text for answer in given if answer is not None and (text := _text(answer, name))]
        if not answers or (answers == [NO_LABEL] and not self.in_training):  # T0 did train on those.
            raise _no_target(f"it has no {name!r}" if row.get(name) is None else f"its {name!r} is {row[name]!r}")
        return answers

    def _conversation(
        self, messages: list[Any], system: str, choices: tuple[str, ...] | None, with_target: bool
    ) -> Prompt:
        turns, learnt = read_turns(messages, system)
        if self.in_training:
            if not learnt:
                raise RenderError("its messages have no answer of the assistant's to learn")
            if not all(turns[place][1].strip() for place in learnt):
                raise RenderError("one of the assistant's answers is empty")
            asked, answer = turns[: learnt[-1]], turns[learnt[-1]][1]
            if not any(content.strip() for _, content in turns[: learnt[0]]):
                raise RenderError("its messages before the first answer are empty")
            return Conversation(as_question(asked), answer.strip(), turns=turns, learnt=frozenset(learnt))
        asked, answer = (turns[:-1], turns[-1][1].strip()) if turns[-1][0] == "assistant" else (turns, "")
        if not asked or asked[-1][0] in ("assistant", "system") or not asked[-1][1].strip():
            raise RenderError("its messages must end with a user's turn, or with the assistant's answer to one")
        if with_target and not answer:
            raise _no_target("its last message is not an answer")
        return Prompt(as_question(asked), answer * with_target, choices)


@dataclass(frozen=True)
class WrittenTask(Task):
    """A task on rows of one of these formats."""

    row_format: RowFormat = dataclasses.field(kw_only=True)
    is_strict = True

    def for_rows(self, rows: Rows, with_target: bool = True) -> "WrittenTask":
        if not rows.count:
            raise T0xError(f"{self.dataset.name} has no rows.")
        columns = _TARGETS[self.row_format.input_field] if rows.is_table else ()
        listed = frozenset(name for name in columns if holds_lists_of_text(name, rows))
        return dataclasses.replace(self, row_format=dataclasses.replace(self.row_format, answer_columns=listed))

    def render(self, row: Row, index: int, *, seed: int = 0, epoch: int = 0, with_target: bool = True) -> Prompt:
        return self.row_format.read(row, with_target)


def for_training(task: Task) -> Task:
    """The task for an objective that learns targets alone. It needs no row's choices, and takes all its answers."""
    if not isinstance(task, WrittenTask) or task.variant:
        return task
    row_format = dataclasses.replace(task.row_format, has_choices=False, in_training=True)
    return dataclasses.replace(
        task, template=dataclasses.replace(task.template, answer_choices=None), row_format=row_format
    )


def _system(row: Row) -> str:
    for name in (name for name in _NOT_READ if _is_given(row.get(name))):
        raise RenderError(f"t0x does not read its field {name!r}. Write that into its text, or remove it")
    return "" if row.get(_SYSTEM) is None else _text(row[_SYSTEM], _SYSTEM)


def _as_messages(value: Any) -> list[Any] | None:
    """A table's cell may spell them."""
    items = as_container(value) if isinstance(value, str) else value
    is_turns = isinstance(items, list) and items and all(isinstance(x, dict) and "role" in x for x in items)
    return list(items or ()) if is_turns else None


def _no_target(lack: str) -> RenderError:
    return RenderError(f"{lack}. `t0x infer` and --unlabelled take rows that have no target")


def _is_given(value: Any) -> bool:
    """A table's cell may spell an empty list, or be NaN."""
    return isinstance(value, str | list | dict) and bool(value) and value != "[]"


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
