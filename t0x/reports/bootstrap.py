"""A bootstrap over the rows of one split: for a run's score, and paired for the difference between two runs."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from t0x.reports.prompt_record import PromptRecord
from t0x.reports.runs import SplitRecord

RESAMPLES = 2000
_CELLS_AT_ONCE = 2**22

# From how often each row is drawn, [resample, row], to the headline of each prompt, [resample, prompt].
Headlines = Callable[[np.ndarray], np.ndarray]


def headlines(record: SplitRecord, rows: np.ndarray) -> Headlines | None:
    """On the sorted `rows`. None for a user's metric that is not a mean over rows, as results hold no code."""
    prompts = list(record.prompts.values())
    if prompts[0].from_counts:
        each = [_from_counts(prompt, rows) for prompt in prompts]
        return lambda weights: np.stack([own(weights) for own in each], axis=1)
    table = np.full((len(rows), len(prompts)), np.nan)  # It stays NaN where a prompt does not apply.
    for column, prompt in enumerate(prompts):
        invalid = prompt.invalid_rows
        _, places, wanted = np.intersect1d(rows, [*prompt.rows, *invalid], return_indices=True)
        table[places, column] = np.pad(prompt.values, (0, len(invalid)))[wanted]
    if all(np.isnan(prompt.values).all() for prompt in prompts):
        return None
    values, applies = np.nan_to_num(table), np.isfinite(table).astype(float)
    return lambda weights: (weights @ values) / (weights @ applies)


def _from_counts(prompt: PromptRecord, rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    metric, keys = prompt.from_counts, list(dict.fromkeys(key for counts in prompt.counts for key in counts))
    assert metric
    _, places, wanted = np.intersect1d(rows, prompt.rows, return_indices=True)
    table = np.array([[prompt.counts[index][key] for key in keys] for index in wanted], float).reshape(-1, len(keys))

    def compute(totals: list[int]) -> float:
        value = metric.compute(Counter(dict(zip(keys, totals, strict=True)))) if any(totals) else None
        return metric.figures(value).get(prompt.task.metric, np.nan)

    return lambda weights: np.array([compute(totals) for totals in (weights[:, places] @ table).astype(int).tolist()])


def resampled(of: Headlines, count: int, seed: int) -> np.ndarray:
    """On `count` rows, as [1 + RESAMPLES, (median, mean)]. Line 0 is for the rows as they are."""
    return np.concatenate([_statistics(of, weights) for weights in _draws(count, seed)])


def paired_differences(first: Headlines, second: Headlines, count: int, seed: int) -> np.ndarray:
    """Second minus first, in the shape that `resampled` gives.

    Every prompt of both runs gets the same resampled rows, since a row that is hard for one is hard for the others.
    """
    return np.concatenate([_statistics(second, own) - _statistics(first, own) for own in _draws(count, seed)])


def _draws(count: int, seed: int) -> Iterator[np.ndarray]:
    """How often each row is drawn, as [resample, row], some resamples at a time. The first has each row once."""
    generator = np.random.default_rng(seed)
    yield np.ones((1, count))
    step = max(1, _CELLS_AT_ONCE // count)
    for start in range(0, RESAMPLES, step):
        drawn = generator.integers(count, size=(min(step, RESAMPLES - start), count))
        drawn += count * np.arange(len(drawn))[:, None]  # So that one call counts the draws of every resample.
        yield np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)


def _statistics(of: Headlines, weights: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # A resample may miss all the rows of a prompt, which is then left out.
        values = of(weights)
    return np.stack([np.nanmedian(values, axis=1), np.nanmean(values, axis=1)], axis=1)
