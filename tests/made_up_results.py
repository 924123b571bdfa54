"""Results whose every row a test decides, for the tests of reports."""

import dataclasses

from t0x.evaluation.aggregation import TaskResult, summarize
from t0x.evaluation.predictions import Prediction
from t0x.evaluation.results import Results


def prompt(outcomes, template="p", dataset="quiz", split="validation", **changes):
    """A character for each row: 1 is right, 0 wrong, x invalid, - skipped, and a space a row that was not read."""
    predictions = [
        Prediction(
            dataset, split, template, row, f"question {row}", ("no", "yes"), (-1.0, -2.0), (2, 2),
            target=row % 2, truncated=False, prediction=row % 2 if outcome == "1" else 1 - row % 2,
        )
        for row, outcome in enumerate(outcomes)
        if outcome in "01"
    ]  # fmt: skip
    invalid = [{"row": row, "cause": "A choice is empty."} for row, outcome in enumerate(outcomes) if outcome == "x"]
    task = TaskResult(
        dataset, split, template, template, outcomes.count("-"), invalid, scored=len(predictions),
        invalid=len(invalid), headline_rows=(rows := len(predictions) + len(invalid)),
        metrics={"accuracy": 100 * outcomes.count("1") / rows},
    )  # fmt: skip
    return task, [dataclasses.replace(p, **{key: change(p) for key, change in changes.items()}) for p in predictions]


def results(*prompts, **settings):
    tasks = [task for task, _ in prompts]
    predictions = [prediction for _, own in prompts for prediction in own]
    settings = {"model": "org/tiny", "method": "rank"} | settings
    return Results(settings, tasks, summarize(tasks, []), [], [], {}, predictions)


def quiz(*outcomes, **settings):
    return results(*(prompt(own, f"p{number}") for number, own in enumerate(outcomes)), **settings)


def crowded():
    """Runs by name, with all that makes a table wide: many runs, long names, published figures and other settings."""
    outcomes = ["1100", "1110", "0001", "1111", "1x10"]
    splits = [("super_glue/copa", 25), ("winogrande/winogrande_xl", 3), ("my_" + "W" * 40 + "/reviews", 3)]
    names = ["T5+LM", "flan-t5-base-" * 4, "MMMM" * 8, "a b & c_d 100% $x$ #1 {z} ~^\\", "tuned"]
    return {
        name: results(
            *(
                prompt(outcomes[(number + shift) % 5] * times, f"Can we infer {'this ' * 9 * shift}?", dataset)
                for dataset, times in splits
                for shift in range(3)
            ),
            model=f"org/{'m' * 10 * number}", shots=number, label_words=["positive", "negative"] * number,
        )
        for number, name in enumerate(names)
    }  # fmt: skip
