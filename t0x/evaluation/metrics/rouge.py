"""ROUGE (Lin 2004), from the rouge-score library."""

import functools
import re
from typing import TYPE_CHECKING, Any

from t0x.evaluation.metrics.base import Metric, Value
from t0x.evaluation.predictions import Prediction

if TYPE_CHECKING:
    from t0x.evaluation.settings import EvalSettings

_SENTENCE_END = re.compile(r"""[.!?]["'\u2019\u201d)\]]*$""")
_ABBREVIATION = re.compile(
    r"""["'(]*((\w\.){2,}|[A-HJ-Z]\.|(?i:mr|mrs|ms|dr|prof|st|jr|sr|gen|sen|rep|gov|lt|col|sgt|capt|rev|vs|inc)\.)"""
)


class Rouge(Metric):
    """The F-measures of ROUGE-1, -2, -L and -Lsum, each the best over a row's references.

    `rougeLsum` compares sentence by sentence, and is what the T5 paper calls ROUGE-L. `stemming` applies Porter's
    stemmer first, as Hugging Face's examples do and the T5 paper does not.
    """

    text_figures = ("rouge1", "rouge2", "rougeL", "rougeLsum")
    headline = "rougeLsum"
    supported_settings = frozenset({"rouge_stemming"})

    def __init__(self, stemming: bool = False) -> None:
        self.stemming = stemming

    def with_settings(self, settings: "EvalSettings") -> Metric:
        return Rouge(stemming=True) if settings.rouge_stemming and type(self) is Rouge else self

    def score(self, prediction: Prediction) -> Value:
        references = [sentence_a_line(text) for text in prediction.target_texts]
        scores = self._scorer.score_multi(references, sentence_a_line(prediction.predicted_text))
        return {name: scores[name].fmeasure for name in self.text_figures}

    @functools.cached_property
    def _scorer(self) -> Any:
        from rouge_score import rouge_scorer, tokenizers

        return rouge_scorer.RougeScorer(self.text_figures, tokenizer=tokenizers.DefaultTokenizer(self.stemming))


def sentence_a_line(text: str) -> str:
    """Breaks after `.`, `!` and `?`, but for common abbreviations. NLTK's splitter would have to download its data."""

    def ended(word: re.Match[str]) -> str:
        return word[0] + "\n" * bool(_SENTENCE_END.search(word[0][-8:]) and not _ABBREVIATION.fullmatch(word[0]))

    return re.sub(r"\S+", ended, text)
