"""The path of a row, from its template to its score. Each stage is a stream, so memory stays flat."""

import json
from typing import Any

import t0x
from t0x.evaluation.aggregation import Tally, TaskResult, summarize
from t0x.evaluation.answers import predict
from t0x.evaluation.cache import OutputCache
from t0x.evaluation.caveats import caveats
from t0x.evaluation.examples import Unscored, make_examples
from t0x.evaluation.inference import Inference
from t0x.evaluation.predictions import Prediction, Predictions, parse_prediction
from t0x.evaluation.queries import check_rows, make_queries
from t0x.evaluation.results import Results
from t0x.evaluation.sharing import Share
from t0x.evaluation.suite import Suite
from t0x.models.model import Model
from t0x.scoring.scorer import Scorer


def evaluate_suite(suite: Suite, scorer: Scorer, cache: OutputCache | None = None) -> Results:
    model, unscored = scorer.model, Unscored()
    encoding = model.encoding(suite.settings)
    share = Share(suite, scorer, unscored)  # On a pod, this host's rows.
    inference = Inference(share.scorer, encoding.stopping(suite.settings.stop), cache or OutputCache(), suite.settings)
    tallies = [Tally(task.metrics) for task in suite.tasks]

    examples = make_examples(share.suite, encoding, unscored)  # A template renders each row.
    queries = make_queries(examples, encoding)  # The method turns each example into tokens.
    outputs = inference.run(queries, share.suite.row_count)  # The model scores them.
    own = ((asked, predict(asked, output)) for asked, output in outputs)  # A choice wins.
    predicted = share.gathered(own, Prediction.as_json, lambda line: parse_prediction(json.loads(line)))
    predictions = Predictions(tallies[number].add(prediction) for number, prediction in predicted)  # Metrics count it.
    if not predictions:
        check_rows(suite, encoding)  # Says why.

    tasks = [tally.result(_blank(suite, number, unscored)) for number, tally in enumerate(tallies)]
    measured = {name for tally in tallies for name in tally.measured}
    return Results(
        settings=recorded_settings(suite, model, scorer.dtype),
        tasks=tasks,
        datasets=summarize(tasks, model.trained_on),
        missing=suite.missing,
        warnings=list(caveats(suite, tasks, model.trained_on, measured)),
        timing=dict(inference.seconds),
        predictions=predictions,
        fingerprints={"tasks": suite.fingerprint},
    )


def recorded_settings(suite: Suite, model: Model, dtype: str) -> dict[str, Any]:
    """With what was used in place of each setting that was left to the model or the machine."""
    used = {"dtype": dtype, "step": model.step, "t0x_version": t0x.__version__}
    conventions: dict[str, Any] = suite.settings.method.conventions(model.encoding(suite.settings))
    return suite.settings.recorded() | conventions | used


def _blank(suite: Suite, number: int, unscored: Unscored) -> TaskResult:
    split = suite.tasks[number].split
    template = split.task.template
    return TaskResult(
        split.task.dataset.name, split.split, template.name, split.task.name,
        skipped=unscored.skipped[number], invalid_rows=unscored.invalid[number],
        jinja=template.jinja, answer_choices=template.answer_choices,
    )  # fmt: skip
