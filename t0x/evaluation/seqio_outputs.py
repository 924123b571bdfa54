"""A model's scores and predictions for a SeqIO task's examples, in the forms that T5X hands to `seqio.Evaluator`."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from t0x.evaluation.cache import OutputCache
from t0x.evaluation.inference import Inference
from t0x.evaluation.methods.base import Query
from t0x.evaluation.seqio_examples import SeqioExample
from t0x.evaluation.settings import EvalSettings
from t0x.scoring.decoding.base import Generated
from t0x.scoring.scorer import Scorer
from t0x.tokens.encoding import Pair
from t0x.tokens.stopping import Stopping
from t0x.tokens.vocabulary import Tokens


class _Asked(NamedTuple):
    query: Query
    key: str
    place: str


@dataclass
class TaskOutputs:
    """Each kind of output is computed when a metric first asks for it. `limit` is the most tokens to generate."""

    task: Any
    examples: Sequence[SeqioExample]
    limit: int
    settings: EvalSettings
    scorer: Scorer
    cache: OutputCache

    def __post_init__(self) -> None:
        self.vocabulary = self.task.output_features["targets"].vocabulary
        stopping = Stopping(self.vocabulary.decode, [self.vocabulary.eos_id], ())
        self.inference = Inference(self.scorer, stopping, self.cache, self.settings)

    @functools.cached_property
    def scores(self) -> list[float]:
        """The summed log-likelihood of each example's targets."""
        return self._score([(row, example.targets) for row, example in enumerate(self.examples)])

    @functools.cached_property
    def generated(self) -> list[list[Generated]]:
        """Each example's outputs, the best first."""
        count = len(self.examples)
        return [written.outputs for written in self._run(((row, ()) for row in range(count)), count, self.limit)]

    def has(self, output: str) -> bool:
        """Whether a metric has asked for `scores`, or for `generated`."""
        return output in vars(self)

    def indexed_scores(self) -> list[tuple[int, Any]]:
        return list(enumerate(np.array(self.scores, np.float32)))

    def indexed_tokens(self) -> list[tuple[int, Any]]:
        """Padded with zeros to the limit."""
        tokens = np.zeros((len(self.examples), len(self._shown(self.generated[0])), self.limit), np.int32)
        for row, outputs in zip(tokens, self.generated, strict=True):
            for padded, output in zip(row, self._shown(outputs), strict=True):
                padded[: len(output.tokens)] = output.tokens
        return list(enumerate(tokens if self.settings.return_all_decodes else tokens[:, 0]))

    def indexed_tokens_and_scores(self) -> tuple[list[tuple[int, Any]], dict[str, list[Any]]]:
        """An output to which its decoder gave no score has its log-likelihood."""
        shown = [(row, output) for row, outputs in enumerate(self.generated) for output in self._shown(outputs)]
        unscored = iter(self._score([(row, output.tokens) for row, output in shown if output.score is None]))
        scores = np.array([next(unscored) if own.score is None else own.score for _, own in shown], np.float32)
        by_example = scores.reshape(len(self.examples), -1) if self.settings.return_all_decodes else scores
        return self.indexed_tokens(), {"scores": list(by_example)}

    def _shown(self, outputs: Sequence[Generated]) -> Sequence[Generated]:
        """T5X puts the best last."""
        return outputs[::-1] if self.settings.return_all_decodes else outputs[:1]

    def _score(self, continuations: Sequence[tuple[int, Tokens]]) -> list[float]:
        """Of each after its example's inputs. One with no tokens is certain."""
        asked = [(row, tokens) for row, tokens in continuations if tokens]
        scores = iter(self._run(asked, len(asked)) if asked else ())
        return [next(scores)[0].log_likelihood if tokens else 0.0 for _, tokens in continuations]

    def _run(self, continuations: Iterable[tuple[int, Tokens]], count: int, max_tokens: int = 0) -> list[Any]:
        name = self.task.name
        asked = (
            _Asked(
                Query("", [Pair(self.examples[row].inputs, tokens, False)], max_tokens=max_tokens),
                key=f"{name}/{row}",
                place=f"Example {row} of {name}",
            )
            for row, tokens in continuations
        )
        return [output for _, output in self.inference.run(asked, count)]
