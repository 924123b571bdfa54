"""Inference on rows, with templates or with none, by the stages of an evaluation."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from t0x.evaluation.cache import OutputCache
from t0x.evaluation.evaluation import SuiteEvaluation
from t0x.evaluation.examples import Unscored, make_examples
from t0x.evaluation.inference import Inference
from t0x.evaluation.queries import Asked, is_truncated, make_queries
from t0x.evaluation.sharing import Share
from t0x.inference.settings import InferSettings
from t0x.scoring.scorer import Scorer

Line = dict[str, Any]  # Of `predictions.jsonl`.


@dataclass(frozen=True)
class RowInference(SuiteEvaluation):
    unscored: Unscored = field(default_factory=Unscored)

    def lines(self, scorer: Scorer, cache: OutputCache) -> Iterator[Line]:
        settings = self.settings
        assert isinstance(settings, InferSettings)
        tasks = [dataclasses.replace(x, row_numbers=settings.shard_of(x.row_numbers)) for x in self.suite.tasks]
        encoding = scorer.model.encoding(settings)
        share = Share(dataclasses.replace(self.suite, tasks=tasks), scorer, self.unscored)
        examples = make_examples(share.suite, encoding, self.unscored)
        inference = Inference(share.scorer, encoding.stopping(settings.stop), cache, settings)
        outputs = inference.run(make_queries(examples, encoding), share.suite.row_count)
        own = ((asked, _line(asked, output)) for asked, output in outputs)
        return (line for _, line in share.gathered(own, json.dumps, json.loads))

    def notes(self) -> Iterator[str]:
        if self.suite.missing:
            yield f"Left out for missing data: {', '.join(self.suite.missing)}."
        yield from (f"Left out: {reason}" for reason in self.suite.left_out)
        if skipped := self.unscored.skipped.total():
            yield f"{skipped:,} rows have no line, as their template renders no input for them."
        for number, rows in self.unscored.invalid.items():
            name, first = self.suite.tasks[number].task.name, rows[0]
            yield f"{len(rows):,} invalid rows of {name} have no line. In row {first['row']}, {first['cause']}."


def _line(asked: Asked, output: Sequence[Any]) -> Line:
    _, example, query = asked
    task, answer = example.task, query.read(output)
    return {
        "dataset": task.dataset.name,
        "template": task.template.name,
        "row": example.row,
        "input": query.input,
        "prediction": answer.text,
        **answer.details,
        "truncated": is_truncated(example, query) or None,
        "lost_characters": example.lost_characters or None,
    }
