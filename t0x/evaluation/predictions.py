"""A model's answer on one row, and a list of them that takes little memory."""

import array
import json
import operator
import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_MOST_BYTES_IN_MEMORY = 4 << 20


@dataclass(frozen=True)
class Prediction:
    """A model's answer on one row under one template: a line of `predictions.jsonl`, and what a metric is given.

    `predicted_text` and `target_texts` serve for ranked and generated answers alike. `choices` and `scores`, the
    choices' summed log-likelihoods, are empty for a generated answer.
    """

    dataset: str
    split: str
    template: str
    row: int
    input: str
    choices: Sequence[str]
    scores: Sequence[float]
    tokens: Sequence[int]
    target: int | str | None  # An index; or the text, if the answer is generated; or None for a row with no label.
    truncated: bool
    prediction: int | str = 0
    tied: bool = False
    # Only where they apply:
    references: Sequence[str] | None = None  # Every gold answer, if the target is not the only one.
    credits: Sequence[float] | None = None  # For each choice, if some earn partial credit; or for the generated text.
    final_scores: Sequence[float] | None = None  # Those by which the choices were ranked, if not `scores`.
    instruction: str | None = None
    unconditional_scores: Sequence[float] | None = None
    shots: int | None = None
    shots_dropped: int | None = None
    letter_mass: float | None = None
    top_token_is_letter: bool | None = None
    agreement: float | None = None
    lost_characters: int | None = None
    unknown_tokens: int | None = None  # In results of formats 1 and 2, in place of `lost_characters`.
    unfinished: bool | None = None
    details: Mapping[str, Any] | None = None  # From a user's method.
    metrics: Mapping[str, float] | None = None  # The row's value of each metric that is a mean over rows.

    @property
    def predicted_text(self) -> str:
        """The choice that won, or the generated answer."""
        return self.choices[self.prediction] if isinstance(self.prediction, int) else self.prediction

    @property
    def target_text(self) -> str | None:
        """The answer that the template rendered."""
        return self.choices[self.target] if isinstance(self.target, int) else self.target

    @property
    def target_texts(self) -> Sequence[str]:
        """Every gold answer of the row. An unlabelled row has none."""
        return self.references or (() if self.target_text is None else (self.target_text,))

    @property
    def credit(self) -> float:
        """1 for a gold answer and 0 for another, unless the dataset gives partial credit."""
        if self.credits:
            return self.credits[self.prediction if isinstance(self.prediction, int) else 0]
        return float(self.predicted_text == self.target_text or self.predicted_text in self.target_texts)

    @property
    def is_correct(self) -> bool:
        return self.credit >= (max(self.credits) if self.credits and self.choices else 1)

    def ranked_by(self, final_scores: Sequence[float]) -> "Prediction":
        return self.changed(**choose(self.scores, final_scores))

    def changed(self, **fields: Any) -> "Prediction":
        """As `dataclasses.replace`, which would take a twentieth of the host's time for a row."""
        copy = object.__new__(Prediction)
        vars(copy).update(vars(self), **fields)
        return copy

    def as_json(self) -> str:
        return json.dumps({name: value for name, value in vars(self).items() if value is not None or name == "target"})


def choose(scores: Sequence[float], final_scores: Sequence[float]) -> dict[str, Any]:
    """The fields that say which choice won. The first of a tie does, as in the papers."""
    final = tuple(map(float, final_scores))
    best = max(final)
    return {
        "prediction": final.index(best),
        "tied": final.count(best) > 1,
        "final_scores": None if final == tuple(scores) else final,
    }


class Predictions(Sequence[Prediction]):
    """A list of predictions that moves to a nameless temporary file as it grows."""

    def __init__(self, predictions: Iterable[Prediction] = ()) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115 (it lives as long as this does)
        weakref.finalize(self, self._file.close)
        self._ends = array.array("q", [0])
        self.extend(predictions)

    def extend(self, predictions: Iterable[Prediction]) -> None:
        for prediction in predictions:
            self._file.seek(self._ends[-1])
            self._ends.append(self._ends[-1] + self._file.write(f"{prediction.as_json()}\n".encode()))

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(found := range(len(self))[index], range):
            return [self[number] for number in found]
        self._file.seek(self._ends[found])
        return parse_prediction(json.loads(self._file.readline()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        return f"<{len(self):,} predictions>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictions, (list(self),)


def parse_prediction(saved: Mapping[str, Any]) -> Prediction:
    fields: dict[str, Any] = {name: tuple(x) if isinstance(x, list) else x for name, x in saved.items()}
    return Prediction(**fields)
