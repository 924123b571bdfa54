"""One answer for each row, from all the prompts of its dataset."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from t0x.analysis.matching import Rule, find_rule
from t0x.analysis.saved import Given, Saved, derived_fingerprints, log_probabilities
from t0x.errors import T0xError, unknown_name
from t0x.evaluation.aggregation import Tally, TaskResult, summarize
from t0x.evaluation.metrics import as_metrics
from t0x.evaluation.predictions import Prediction, Predictions, choose
from t0x.evaluation.results import Results, metrics_of

TEMPLATE = "ensemble"

Rows = Mapping[int, Prediction]  # One prompt's, by row number.
Rules = dict[tuple[str, str], Rule]  # From one prompt to another, by their names.
ByPrompt = Float[np.ndarray, "prompts choices"]


def _mean(logs: ByPrompt) -> Float[np.ndarray, " choices"]:
    return np.asarray(np.logaddexp.reduce(logs) - np.log(len(logs)))


def _product(logs: ByPrompt) -> Float[np.ndarray, " choices"]:
    return np.asarray((mean := logs.mean(axis=0)) - np.logaddexp.reduce(mean))


def _vote(logs: ByPrompt) -> Float[np.ndarray, " choices"]:
    """The mean probabilities share one more vote, which can only break a tie."""
    is_best = logs == logs.max(axis=1, keepdims=True)
    with np.errstate(divide="ignore"):
        votes = np.log((is_best / is_best.sum(axis=1, keepdims=True)).sum(axis=0))
    return np.asarray(np.logaddexp(votes, _mean(logs)) - np.log(len(logs) + 1))


# From each prompt's log-probabilities to the ensemble's.
COMBINATIONS: dict[str, Callable[[ByPrompt], np.ndarray]] = {"mean": _mean, "product": _product, "vote": _vote}


def ensemble(
    results: Given,
    combine: Literal["mean", "product", "vote"] = "mean",
    *,
    match_on: Given | None = None,
    metrics: Any = (),
) -> Results:
    """Combines the saved scores of each dataset's prompts, and gives results with the one prompt `ensemble`.

    `results` are what `evaluate` returned, or their folder. `combine` takes the mean of the prompts' probabilities,
    their geometric mean, or a majority vote. The prompts' choices are matched by their gold answers, so unlabelled
    results need `match_on`: results of the same prompts on labelled rows. A metric of your own is measured only if it
    is among `metrics`.
    """
    if combine not in COMBINATIONS:
        raise unknown_name("way to combine prompts", combine, COMBINATIONS)
    saved, given = Saved(results), as_metrics(metrics)
    labelled, results = None if match_on is None else Saved(match_on), saved.results
    if not any(prediction.choices for prediction in results.predictions):
        raise T0xError("An ensemble combines the scores of choices, and these results hold generated text.")
    if all(len(tasks) < 2 for tasks in saved.splits.values()):
        raise T0xError("An ensemble needs several prompts of one dataset, and these results have one for each.")
    tasks, predictions, notes = [], Predictions(), []
    for (dataset, split), own in saved.splits.items():
        rows = {task.template: found for task in own if (found := _by_row(saved, task))}
        if labelled is None:
            to_match = rows
        else:
            to_match = {name: _by_row(labelled, task) for name, task in labelled.counterparts(own, saved).items()}
        rules, names = _matched(rows, to_match, f"{dataset} {split}")
        members = [task for name in names for task in own if task.template == name]
        tally = Tally([m for m in metrics_of(own[0], results.settings, given) if not m.needs_its_method])
        predictions.extend(map(tally.add, _combined(saved, members, rows, rules, COMBINATIONS[combine])))
        tasks.append(tally.result(_blank(own, members, {row for name in names for row in rows[name]})))
        notes.append(_note(tasks[-1], members, [name for name in rows if name not in names]))
    return dataclasses.replace(
        results,
        settings=results.settings | {"method": f"{results.settings['method']} ensemble ({combine})"},
        tasks=tasks,
        datasets=summarize(tasks, [result.dataset for result in results.datasets if result.trained_on]),
        warnings=[*notes, *results.warnings],
        predictions=predictions,
        fingerprints=derived_fingerprints(results, notes),
    )


def _by_row(saved: Saved, task: TaskResult) -> Rows:
    """Without their texts, which are most of their size."""
    return {p.row: p.changed(input="", instruction=None) for p in saved.predictions(task) if p.choices}


def _matched(rows: Mapping[str, Rows], labelled: Mapping[str, Rows], split: str) -> tuple[Rules, list[str]]:
    """The prompts whose choices all match one another, starting with the one that matches the most."""
    if len(rows) > 1 and not any(p.target is not None for own in labelled.values() for p in own.values()):
        raise T0xError(
            f"Only labels show which choices of two prompts mean the same, and there are none for {split}. Give "
            "--match_on with results of the same prompts on labelled rows."
        )
    rules: Rules = {}
    matches = {name: {name} for name in rows}
    for first, second in itertools.combinations(rows, 2):
        ours, theirs = labelled.get(first, {}), labelled.get(second, {})
        pairs = [(ours[row], theirs[row]) for row in ours if row in theirs and ours[row].target is not None]
        if pairs and (rule := find_rule(pairs)):
            rules[first, second] = rule
        if (first, second) in rules or rows[first].keys().isdisjoint(rows[second]):  # Or they never meet.
            matches[first].add(second)
            matches[second].add(first)
    kept: set[str] = set()
    for name in sorted(rows, key=lambda name: (-len(matches[name]), -len(rows[name]))):
        kept |= {name} if kept <= matches[name] else set()
    return rules, [name for name in rows if name in kept]


def _combined(
    saved: Saved,
    members: Sequence[TaskResult],
    rows: Mapping[str, Rows],
    rules: Rules,
    combine: Callable[[ByPrompt], np.ndarray],
) -> Iterator[Prediction]:
    """Each row has the text and the choices of the first prompt that applies to it."""
    done: set[int] = set()
    for number, task in enumerate(members):
        for first in (p for p in saved.predictions(task) if p.row not in done):
            done.add(first.row)
            others = [rows[t.template][first.row] for t in members[number + 1 :] if first.row in rows[t.template]]
            logs = [log_probabilities(first), *(_in_order_of(first, other, rules) for other in others)]
            scores = tuple(combine(np.array(logs)).tolist())
            yield Prediction(
                first.dataset, first.split, TEMPLATE, first.row, first.input, first.choices, scores, first.tokens,
                first.target, any(p.truncated for p in (first, *others)), references=first.references,
                credits=first.credits, details={"prompts": len(logs)}, **choose(scores, scores),
            )  # fmt: skip


def _in_order_of(first: Prediction, other: Prediction, rules: Rules) -> Float[np.ndarray, " choices"]:
    if (order := rules[first.template, other.template](first.choices, other.choices)) is None:
        raise T0xError(
            f"In row {first.row} of {first.dataset} {first.split}, the choices of {first.template!r} and "
            f"{other.template!r} do not match as they do on the labelled rows."
        )
    return log_probabilities(other)[order]


def _blank(tasks: Sequence[TaskResult], members: Sequence[TaskResult], scored: set[int]) -> TaskResult:
    """A row is invalid or skipped only if no prompt of the ensemble scored it."""
    invalid = {row["row"]: row for task in members for row in task.invalid_rows if row["row"] not in scored}
    read, first = max(task.scored + task.skipped + task.invalid for task in tasks), tasks[0]
    return TaskResult(
        first.dataset, first.split, TEMPLATE, f"{first.dataset}_{first.split}_{TEMPLATE}",
        skipped=read - len(scored) - len(invalid), invalid_rows=list(invalid.values()),
    )  # fmt: skip


def _note(result: TaskResult, members: Sequence[TaskResult], left_out: Sequence[str]) -> str:
    note = f"{result.dataset} {result.split}: the ensemble has {len(members)} prompt{'s' * (len(members) != 1)}"
    if alone := [task.metrics[result.metric] for task in members if result.metric in task.metrics]:
        note += f", whose median {result.metric} is {np.median(alone):.1f}"
    if left_out:
        note += f". Left out, since no one rule matches their choices to the others': {', '.join(map(repr, left_out))}"
    return f"{note}."
