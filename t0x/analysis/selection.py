"""Choosing each dataset's prompt on some rows, and reporting it on others."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence

from t0x.analysis.overlap import shared_rows
from t0x.analysis.saved import Given, Saved, derived_fingerprints
from t0x.errors import T0xError
from t0x.evaluation.aggregation import Tally, TaskResult, summarize
from t0x.evaluation.predictions import Predictions
from t0x.evaluation.results import Results, metrics_of


def select_prompts(*, choose_on: Given, report_on: Given) -> Results:
    """The results of `report_on`, with only the prompt of each dataset that does best in `choose_on`.

    Both are what `evaluate` returned, or folders. A row that is in both takes no part in the choice, and a prompt that
    skips more rows than another is not chosen. The notes say what was chosen, and on how many rows.
    """
    choosing, reporting = Saved(choose_on), Saved(report_on)
    chosen, notes, missing = [], [], []
    for (dataset, split), tasks in reporting.splits.items():
        same = choosing.counterparts([task for task in tasks if task.scored], reporting)
        if pairs := [(same[t.template], t) for t in tasks if t.template in same and same[t.template].metrics]:
            task, note = _choose(choosing, reporting, pairs)
            chosen.append(task)
            notes.append(note)
        else:
            missing.append(f"{dataset} {split}")
    if not chosen:
        raise T0xError(
            "The results to choose on have no labelled rows under a prompt of the results to report on. Evaluate the "
            "same dataset and templates on both splits."
        )
    notes += [f"{split} is left out, since none of its prompts has results to choose on." for split in missing]
    results = reporting.results
    return dataclasses.replace(
        results,
        settings=results.settings | {"tasks": [task.task for task in chosen]},
        tasks=chosen,
        datasets=summarize(chosen, [result.dataset for result in results.datasets if result.trained_on]),
        missing=[*results.missing, *missing],
        warnings=[*notes, *results.warnings],
        predictions=Predictions(prediction for task in chosen for prediction in reporting.predictions(task)),
        fingerprints=derived_fingerprints(results, notes),
    )


def _choose(
    choosing: Saved, reporting: Saved, pairs: Sequence[tuple[TaskResult, TaskResult]]
) -> tuple[TaskResult, str]:
    """`pairs` has each prompt's result to choose on, and its result to report."""
    shared = shared_rows(choosing, reporting, pairs)
    # A score on easier rows, or by another metric, says nothing of which prompt is better.
    widest = min((own for own, _ in pairs), key=lambda own: own.skipped)
    rivals = [(own, other) for own, other in pairs if (own.skipped, own.metric) == (widest.skipped, widest.metric)]
    measured = [_without(shared, own, choosing) for own, _ in rivals]
    headlines = [own.metrics[own.metric] for own in measured]
    place = headlines.index(best := (max if widest.higher_is_better else min)(headlines))
    winner, reported = measured[place], rivals[place][1]

    sentences = [
        f"{reported.dataset} {reported.split}: {reported.template!r} is the best of {len(rivals)} prompts on "
        f"{winner.scored + winner.invalid:,} rows of {winner.dataset} {winner.split}, with {winner.metric} {best:.1f}"
    ]
    if (tied := headlines.count(best)) > 1:
        sentences.append(f"It is the first of {tied} that tie")
    if alike := [other.metrics[reported.metric] for _, other in rivals if reported.metric in other.metrics]:
        sentences.append(f"On the reported rows, those prompts have a median of {statistics.median(alike):.1f}")
    if shared:
        sentences.append(f"{len(shared):,} more rows took no part in the choice, since they are reported on")
    if left_out := [repr(own.template) for own, other in pairs if (own, other) not in rivals]:
        sentences.append(f"Not considered, since they skip more rows or have another metric: {', '.join(left_out)}")
    return reported, ". ".join(sentences) + "."


def _without(rows: set[int], task: TaskResult, saved: Saved) -> TaskResult:
    """The task measured again on its other rows."""
    if not rows:
        return task
    tally, values = Tally(metrics_of(task, saved.results.settings)), []
    for prediction in (one for one in saved.predictions(task) if one.row not in rows):
        tally.add(prediction)
        values += [own[task.metric]] if task.metric in (own := prediction.metrics or {}) else []
    invalid = [row for row in task.invalid_rows if row["row"] not in rows]
    result = tally.result(dataclasses.replace(task, invalid_rows=invalid))
    if not result.scored:
        raise T0xError(
            f"Every row of {task.dataset} {task.split} to choose on is also reported on, so the score would be too "
            "high. Choose on another split, such as the results of `t0x eval --split train --sample 200`."
        )
    figures: Mapping[str, float] = result.metrics
    if task.metric not in figures:  # Results hold no code, so only a mean over rows of a user's metric is known.
        if not values:
            raise T0xError(
                f"{len(rows):,} rows of {task.dataset} {task.split} to choose on are also reported on, and the metric "
                f"{task.metric} cannot be measured again without them. Remove them, and evaluate again."
            )
        figures = {task.metric: sum(values) / (len(values) + len(invalid) * task.higher_is_better)}
    return dataclasses.replace(result, metrics=dict(figures), metric=task.metric)
