"""Exact match and word-overlap F1, each the best over a row's gold answers (Rajpurkar et al. 2016)."""

import re
import string
from collections import Counter

from t0x.evaluation.metrics.base import Metric, Value
from t0x.evaluation.predictions import Prediction

_ARTICLES = re.compile(r"\b(a|an|the)\b")


class Squad(Metric):
    """`em` and `f1`, ignoring case, punctuation and articles."""

    text_figures = ("em", "f1")
    headline = "f1"
    other_names: tuple[str, ...] = ("span_squad", "f1")
    _punctuation = str.maketrans(dict.fromkeys(string.punctuation, ""))

    def score(self, prediction: Prediction) -> Value:
        words, golds = self._words(prediction.predicted_text), list(map(self._words, prediction.target_texts))
        overlaps = (2 * (Counter(gold) & Counter(words)).total() / (len(gold + words) or 1) for gold in golds)
        return {"em": words in golds, "f1": max(overlaps)}

    def _words(self, text: str) -> list[str]:
        return _ARTICLES.sub(" ", text.lower().translate(self._punctuation)).split()


class ExactMatch(Squad):
    """The same numbers, led by `em`, as open-domain question answering reports them."""

    headline = "em"
    other_names = ("em",)
    datasets = ("nq_open", "web_questions")


class TriviaQA(Squad):
    """TriviaQA's rule (Joshi et al. 2017), under which punctuation parts words."""

    headline = "em"
    other_names = ()
    datasets = ("trivia_qa/unfiltered",)
    _punctuation = str.maketrans(dict.fromkeys(f"{string.punctuation}\u2018\u2019\u00b4", " "))
