"""Examples turned into tokens by the method."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax

from t0x.errors import T0xError
from t0x.evaluation.examples import EvalExample, Skipped, examples_of
from t0x.evaluation.methods.base import Query
from t0x.evaluation.settings import EvalSettings
from t0x.evaluation.suite import Suite
from t0x.runtime import hosts
from t0x.tasks.questions import Invalid
from t0x.tokens.encoding import Encoding


class Asked(NamedTuple):
    task_number: int  # In the suite.
    example: EvalExample
    query: Query

    @property
    def key(self) -> str:
        """Picks the row's samples. A user's dataset is named after its file, which must not matter."""
        task, row = self.example.task, self.example.row
        return f"{task.template.name}/{row}" if task.is_strict else f"{task.name}/{self.example.split.split}/{row}"

    @property
    def place(self) -> str:
        return f"Row {self.example.row} of {self.example.task.name}"


def is_truncated(example: EvalExample, query: Query) -> bool:
    prompts = example.prompt, *example.shots
    return any(prompt.cut_a_field for prompt in prompts) or any(pair.truncated for pair in query.pairs)


def query_for(example: EvalExample, encoding: Encoding) -> Query:
    method = example.settings.method
    try:
        query: Query = method.query(example, encoding, example.settings)
    except T0xError as error:
        raise example.split.fault(example.row, error) from error
    choices = len(example.choices) * method.needs_choices
    if not isinstance(query, Query) or len(query.pairs) < (1 if query.max_tokens else max(1, choices)):
        raise T0xError(f"The method {method.name} must return a t0x.Query with a pair for each choice.")
    return query


def check_conventions(settings: EvalSettings, encoding: Encoding) -> None:
    encoding.stopping(settings.stop)
    if settings.input_eos is False and settings.method.conventions(encoding)["input_eos"]:
        raise T0xError(f"The method {settings.method.name} always ends a T5's inputs with EOS, but INPUT_EOS is False.")


def check_rows(suite: Suite, encoding: Encoding | None) -> None:
    """Raises what can be found before the weights load: in each task's first example, and in all of a user's rows."""
    has_example, first_fault = False, None
    for task in suite.tasks:
        for example in examples_of(task, encoding, suite.settings):
            if isinstance(example, Invalid):
                if task.task.is_strict:
                    raise task.split.fault(*example)
                first_fault = first_fault or task.split.fault(*example)
            elif not isinstance(example, Skipped):
                if encoding:
                    query_for(example, encoding)
                has_example = True
                break
    if not has_example:
        names = dict.fromkeys(f"{one.task.template.name!r} to {one.task.dataset.name}" for one in suite.tasks)
        cause = first_fault or f"The templates apply to none of the rows: {', '.join(names)}."
        raise T0xError(f"No row can be scored. {cause}")
    if encoding:
        with hosts.failing_together():
            _check_own_rows(suite.share(jax.process_index(), jax.process_count()), encoding)


def _check_own_rows(share: Suite, encoding: Encoding) -> None:
    for task in (task for task in share.tasks if task.task.is_strict):
        for example in examples_of(task, encoding, share.settings):
            if isinstance(example, Invalid):
                raise task.split.fault(*example)


def make_queries(examples: Iterable[tuple[int, EvalExample]], encoding: Encoding) -> Iterator[Asked]:
    return (Asked(number, example, query_for(example, encoding)) for number, example in examples)
