"""The evaluation side: which texts of each row are looked for."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from t0x.errors import T0xError
from t0x.prompts.template import Row, field_name
from t0x.prompts.text import strings_in
from t0x.tasks.source import TaskRows

_APART = ("premise", "hypothesis")


class Example(NamedTuple):
    dataset: str
    split: str
    field: str  # `premise`, `hypothesis` or `all`.
    row: int
    texts: list[str]


def _continued(start: str, endings: Sequence[str]) -> list[str]:
    return [f"{start} {ending}" for ending in endings]


def _copa(row: Row) -> list[str]:
    choices = [row["choice1"], row["choice2"]]
    return [row["premise"], *choices, *_continued(row["premise"], choices)]


def _story_cloze(row: Row) -> list[str]:
    story = " ".join(row[f"input_sentence_{number}"] for number in range(1, 5))
    return _continued(story, [row["sentence_quiz1"], row["sentence_quiz2"]])


def _winogrande(row: Row) -> list[str]:
    return [row["sentence"].replace("_", word) for word in ("_", row["option1"], row["option2"])]


# By dataset or by its first part. Most put together a text that the dataset took apart, as a corpus would hold it.
_TEXTS: dict[str, Callable[[Row], list[str]]] = {
    "bigbench": lambda row: [row["input"]],
    "hellaswag": lambda row: _continued(row["ctx"], row["endings"]),
    "story_cloze": _story_cloze,
    "super_glue/copa": _copa,
    "winogrande": _winogrande,
}


def examples_of(parts: Sequence[TaskRows], limit: int | None) -> list[Example]:
    """Each row once, however many templates read it; or twice, if it has a premise and a hypothesis."""
    read_by_templates: dict[str, set[str]] = defaultdict(set)
    for part in parts:
        read_by_templates[part.task.dataset.name] |= part.task.template.fields
    examples, own = [], {part.task.dataset.name for part in parts if part.task.is_strict}
    for (dataset, split), rows in {(part.task.dataset.name, part.split): part.rows for part in parts}.items():
        if not rows.count:
            raise T0xError(f"The {split} split of {dataset} has no rows.")
        for index in range(rows.count)[:limit]:
            try:
                fields = _fields(None if dataset in own else dataset, rows.read(index), read_by_templates[dataset])
            except KeyError as error:
                raise T0xError(f"Row {index} of {dataset} {split} lacks the field {error}.") from error
            except (TypeError, AttributeError) as error:
                raise T0xError(f"Row {index} of {dataset} {split} has a field that is not text.") from error
            examples += [
                Example(dataset, split, field, index, list(strings_in(held))) for field, held in fields.items()
            ]
    return examples


def _fields(dataset: str | None, row: Row, read_by_templates: set[str]) -> dict[str, Any]:
    """`dataset` is None for a user's own, whose name says nothing of its fields."""
    if dataset and (texts := _TEXTS.get(dataset) or _TEXTS.get(dataset.partition("/")[0])):
        return {"all": texts(row)}
    if read_by_templates.issuperset(_APART):
        return {field: row[field] for field in _APART}
    # The fields that no template reads hold ids, sources and annotators' notes.
    read = [value for name, value in row.items() if field_name(name) in read_by_templates]
    return {"all": read if any(strings_in(read)) else row}
