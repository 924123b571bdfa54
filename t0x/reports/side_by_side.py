"""One prompt under several runs: their labels' counts, and the rows on which they give different answers."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from t0x.evaluation.predictions import Prediction
from t0x.reports.comparison import have_same_targets
from t0x.reports.formats import Cell, Table
from t0x.reports.prompt_record import PromptRecord
from t0x.reports.runs import RunRecord, Split, SplitRecord, records_by_split


@dataclass(frozen=True)
class Disagreements:
    """The rows that every run scored, and on which some run's answer is not the first's."""

    shared: int  # How many rows every run scored.
    rows: np.ndarray  # [row]
    indices: np.ndarray  # [run, row], into each run's record.
    gains: np.ndarray  # [run, row]: 1 where the run does better than the first, -1 where it does worse, and else 0.


@dataclass(frozen=True)
class SideBySide:
    split: Split
    records: dict[str, PromptRecord]  # By run, for those that have the prompt.

    @property
    def name(self) -> str:
        return " / ".join(dict.fromkeys(record.task.template for record in self.records.values()))

    @functools.cached_property
    def disagreements(self) -> Disagreements | None:
        """None if there are not two runs on the same data."""
        first, *others = records = list(self.records.values())
        shared = functools.reduce(np.intersect1d, (np.asarray(record.rows) for record in records))
        if not others or not len(shared) or not all(have_same_targets(first, other) for other in others):
            return None
        indices = np.stack([np.intersect1d(shared, record.rows, return_indices=True)[2] for record in records])

        def stacked(name: str) -> np.ndarray:
            return np.stack([np.asarray(getattr(own, name))[at] for own, at in zip(records, indices, strict=True)])

        answers, texts, values = map(stacked, ("answers", "answer_texts", "values"))
        values = -stacked("is_wrong") if np.isnan(values).any() else values if first.task.higher_is_better else -values
        gains = np.sign(values - values[0])
        # Label words change the text of the same answer, and shuffling its place.
        differs = (((answers != answers[0]) & (texts != texts[0])) | (gains != 0)).any(axis=0)
        return Disagreements(len(shared), shared[differs], indices[:, differs], gains[:, differs])

    def predictions(self, indices: Sequence[int]) -> dict[str, Prediction]:
        """By run, from an index into each run's record."""
        return {run: own.prediction(int(at)) for (run, own), at in zip(self.records.items(), indices, strict=True)}

    def label_table(self) -> Table:
        counts = {run: own for run, record in self.records.items() if (own := record.labels.counts())}
        labels = list(dict.fromkeys(label for own in counts.values() for label in own))
        true, predicted = (
            {run: [own[label][side] if label in own else None for label in labels] for run, own in counts.items()}
            for side in (0, 1)
        )
        is_shared = len({tuple(count or 0 for count in column) for column in true.values()}) == 1
        columns = [(f"true in {run}", column) for run, column in true.items()]
        columns = [("true", [count or 0 for count in columns[0][1]])] if is_shared else columns
        columns += [(run if len(self.records) > 1 else "predicted", column) for run, column in predicted.items()]
        rows = list(zip(labels, *(column for _, column in columns), strict=True))
        caption = "How often each label is the true one, and how often it is predicted."
        return Table(caption, ["label", *(name for name, _ in columns)], rows)


def side_by_side(runs: list[RunRecord]) -> dict[Split, list[SideBySide]]:
    return {split: _prompts(split, records) for split, records in records_by_split(runs).items()}


def _prompts(split: Split, records: Mapping[str, SplitRecord]) -> list[SideBySide]:
    """Prompts are matched by name. But a run may have one prompt with a name of its own, as `mcp` and an ensemble do.

    That prompt stands beside each of the others that has the same targets.
    """
    by_name: dict[str, dict[str, PromptRecord]] = defaultdict(dict)
    has_one = all(len(record.prompts) == 1 for record in records.values())
    names = {name for record in records.values() if len(record.prompts) > 1 for name in record.prompts}
    alone = {}
    for run, record in records.items():
        for name, prompt in record.prompts.items():
            if has_one or name in names:
                by_name["" if has_one else name][run] = prompt
            else:
                alone[run] = prompt
    named = [(next(iter(own.values())), own) for own in by_name.values()]
    for run, prompt in alone.items():
        for own in [own for first, own in named if have_same_targets(first, prompt)] or [by_name[prompt.task.template]]:
            own[run] = prompt
    return [SideBySide(split, {run: own[run] for run in records if run in own}) for own in by_name.values()]


def disagreements_table(runs: Sequence[str], prompts: Sequence[SideBySide]) -> Table:
    """It may be as long as the predictions, so it is made only when asked for."""

    def rows() -> Iterator[list[Cell]]:
        for prompt in prompts:
            for indices in prompt.disagreements.indices.T if prompt.disagreements else ():
                found = prompt.predictions(indices)
                first = next(iter(found.values()))
                answers = ((p.predicted_text, p.credit) if (p := found.get(run)) else (None, None) for run in runs)
                named: list[Cell] = [*prompt.split[:2], prompt.name, first.row, first.target_text]
                yield [*named, *(cell for pair in answers for cell in pair), first.input]

    of_runs = [f"{run} {part}" for run in runs for part in ("answer", "credit")]
    header = ["dataset", "split", "template", "row", "target", *of_runs, "input"]
    return Table("The rows on which the runs give different answers.", header, list(rows()))
