"""BIG-bench's JSON tasks, each asked with its own prompt."""

import dataclasses
import functools
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from etils import epath

from t0x.errors import T0xError
from t0x.prompts.template import Prompt, RenderError, Row, Template
from t0x.sources.files import open_text
from t0x.sources.rows import Rows, plain
from t0x.tasks.task import Task

TASK_FILES = ("task.json", "task.json.gz")

_PREFIXES = {
    "task_prefix": "",
    "example_input_prefix": "\nQ: ",
    "choice_prefix": "\n  choice: ",
    "example_output_prefix": "\nA: ",
}
_QUESTION = "{{ task_prefix }}{{ example_input_prefix }}{{ input }}"
_PROMPT = _QUESTION + "{% for choice in listed %}{{ choice_prefix }}{{ choice }}{% endfor %}{{ example_output_prefix }}"
_ONLY_A_CUE = re.compile(r"\s*(A|Answer)?:?\s*")


def bigbench_template(dataset: str, lettered: bool = False) -> Template:
    """`lettered` leaves out the task's list of options and its cue for the answer, since MCP adds its own."""
    jinja = f"{_QUESTION + '{{ question_end }}' if lettered else _PROMPT} ||| {{{{ target }}}}"
    return Template(dataset, "bigbench", jinja, "{{ choices | join('|||') }}", metrics=("Accuracy",), is_trusted=True)


@dataclass(frozen=True)
class BigBenchTask(Task):
    @property
    def why_not_flippable(self) -> None:
        return None

    def render(self, row: Row, index: int, *, seed: int = 0, epoch: int = 0, with_target: bool = True) -> Prompt | None:
        """Flipped, the instruction is the task's prefixes."""
        used = [name for name in _PREFIXES if row[name] and (row["listed"] or name != "choice_prefix")]
        spans = {name: row[name] for name in used} if self.direction == "flipped" else {}
        if self.direction == "flipped" and not "".join(spans.values()).strip():
            raise RenderError("its task has no instruction text to flip")
        sentinels = {name: f"<extra_id_{number}>" for number, name in enumerate(spans)}
        prompt = self.template.render({**row, **sentinels}, index)
        credits = row["credits"] or {}
        best = tuple(answer for answer, credit in credits.items() if credit == credits[row["target"]])
        return prompt and dataclasses.replace(
            prompt,
            choices=tuple(row["choices"]) or None,
            spans=tuple(spans.values()),
            credits=row["credits"],
            references=best if len(best) > 1 else (),
        )


def read_bigbench(file: epath.Path) -> Rows:
    """A task's examples without duplicates, or those of all its subtasks in order of name."""
    rows = list(_rows(file))
    if not rows:
        raise T0xError(f"{file} has no examples, and no subtask folders beside it.")
    return Rows(
        len(rows), rows.__getitem__, zlib.crc32(json.dumps(rows).encode()), lambda index: f"row {index} of {file}"
    )


def _rows(file: epath.Path) -> Iterator[Row]:
    try:
        with open_text(file) as text:
            task = plain(json.load(text))
        distinct = {json.dumps(example, sort_keys=True): example for example in task.get("examples", [])}
        yield from (_row(task, example, file.parent.name) for example in distinct.values())
    except (OSError, EOFError, ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError) as error:
        raise T0xError(f"{file} is not a BIG-bench task: {type(error).__name__}: {error}") from error
    for folder in [] if distinct else sorted(file.parent.iterdir()):
        for subtask in [folder / name for name in TASK_FILES if (folder / name).exists()][:1]:
            yield from _rows(subtask)


def _row(task: dict[str, Any], example: dict[str, Any], subtask: str) -> Row:
    scores, targets = example.get("target_scores") or {}, example.get("target", [])
    answers = scores or dict.fromkeys([targets] if isinstance(targets, str) else targets, 1)
    credits = {answer.strip(): float(score) for answer, score in answers.items()}
    prefixes = {name: task.get(name, default) for name, default in _PREFIXES.items()}
    # As in BIG-bench, where the text "false" counts as true.
    listed = (
        [sorted(scores)[index] for index in _order(len(scores))] if task.get("append_choices_to_input", True) else []
    )
    return {
        **prefixes,
        "question_end": ""
        if _ONLY_A_CUE.fullmatch(prefixes["example_output_prefix"])
        else prefixes["example_output_prefix"],
        "subtask": subtask,
        "input": example["input"],
        "listed": listed,
        "choices": list(credits) if scores else [],
        "target": max(credits, key=credits.__getitem__),
        "credits": credits if sorted(credits.values()) != [0] * (len(credits) - 1) + [1] else None,
    }


@functools.cache
def _order(count: int) -> list[int]:
    """BIG-bench seeds its shuffle anew for each example."""
    return list(np.random.RandomState(42).permutation(count).tolist())
