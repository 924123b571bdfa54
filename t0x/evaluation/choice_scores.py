"""What `score_choices` returns, and its table."""

import html
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import tabulate

from t0x.evaluation.predictions import Prediction

if TYPE_CHECKING:
    import pandas

_TEXTS_SHOWN = 20
_CHARACTERS_SHOWN = 70


@dataclass(frozen=True, repr=False)
class ChoiceScores:
    predictions: Sequence[Prediction]  # One for each text, as in an evaluation's results.

    @property
    def scores(self) -> list[tuple[float, ...]]:
        """For each text, its choices' summed log-likelihoods, whatever the normalisation."""
        return [tuple(prediction.scores) for prediction in self.predictions]

    @property
    def best(self) -> list[str]:
        """For each text, the choice that wins under the normalisation."""
        return [prediction.predicted_text for prediction in self.predictions]

    def to_pandas(self) -> "pandas.DataFrame":
        """A row per text and choice. `probability` is the softmax of a text's scores."""
        import pandas

        return pandas.DataFrame([row for prediction in self.predictions for row in _rows(prediction)])

    def __repr__(self) -> str:
        return "\n".join([self._table("simple"), *self._notes()])

    def _repr_html_(self) -> str:
        return self._table("html") + "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())

    def _table(self, form: str) -> str:
        rows = [
            [
                _abridged(row["input"]) if place == 0 else "",
                _abridged(row["choice"]),
                row["score"],
                row["probability"],
                "*" * row["is_best"],
            ]
            for prediction in self.predictions[:_TEXTS_SHOWN]
            for place, row in enumerate(_rows(prediction))
        ]
        headers = ["input", "choice", "score", "probability", "best"]
        return str(tabulate.tabulate(rows, headers, form, floatfmt=".3f", disable_numparse=[0, 1]))

    def _notes(self) -> Iterator[str]:
        if (count := len(self.predictions)) > _TEXTS_SHOWN:
            yield f"The first {_TEXTS_SHOWN} of {count:,} texts. `to_pandas()` has them all."
        if cut := sum(prediction.truncated for prediction in self.predictions):
            yield f"In {cut:,} of {count:,} texts, the text or a choice was cut to fit `task_feature_lengths`."
        if lost := sum(prediction.lost_characters or 0 for prediction in self.predictions):
            yield f"{lost:,} characters are not in the model's vocabulary, and were lost."


def _rows(prediction: Prediction) -> Iterator[dict[str, Any]]:
    total = np.logaddexp.reduce(prediction.scores)
    for place, (choice, score) in enumerate(zip(prediction.choices, prediction.scores, strict=True)):
        yield {
            "row": prediction.row,
            "input": prediction.input,
            "choice": choice,
            "score": score,
            "tokens": prediction.tokens[place],
            "probability": float(np.exp(score - total)),
            "is_best": place == prediction.prediction,
            "truncated": prediction.truncated,
        }


def _abridged(text: str) -> str:
    """Both ends, since prompts often differ only at one of them."""
    text, half = " ".join(text.split()), _CHARACTERS_SHOWN // 2
    return text if len(text) <= _CHARACTERS_SHOWN else f"{text[: half - 3]} ... {text[2 - half :]}"
