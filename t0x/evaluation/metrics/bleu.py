"""BLEU (Papineni et al. 2002), from the sacreBLEU library."""

import functools
from collections import Counter
from typing import Any

from t0x.evaluation.metrics.base import Metric, Value
from t0x.evaluation.predictions import Prediction

_ORDERS = range(4)


class Bleu(Metric):
    """Corpus BLEU against all of each row's references, with the `intl` tokenizer, as in the T5 paper."""

    text_figures = ("bleu",)
    scale = 1  # sacreBLEU gives percent.

    def count(self, prediction: Prediction, totals: Counter[Any]) -> None:
        row = self._bleu.corpus_score([prediction.predicted_text], [[text] for text in prediction.target_texts])
        totals.update({"length": row.sys_len, "reference length": row.ref_len})
        for order in _ORDERS:
            totals.update({("matches", order): row.counts[order], ("n-grams", order): row.totals[order]})

    def compute(self, totals: Counter[Any]) -> Value:
        if not totals:
            return None
        matches, n_grams = ([totals[kind, order] for order in _ORDERS] for kind in ("matches", "n-grams"))
        return float(
            self._bleu.compute_bleu(matches, n_grams, totals["length"], totals["reference length"], "exp").score
        )

    @functools.cached_property
    def _bleu(self) -> Any:
        import sacrebleu

        return sacrebleu.BLEU(tokenize="intl")
