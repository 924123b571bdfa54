"""Queries put to the model, a chunk at a time."""

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tqdm.auto import tqdm

from t0x.errors import T0xError
from t0x.evaluation.cache import OutputCache
from t0x.evaluation.queries import Asked
from t0x.runtime import hosts
from t0x.scoring.request import Request, Score
from t0x.scoring.scorer import Scorer, Timing
from t0x.tokens.encoding import Encoding

CALLS_PER_CHUNK = 256  # Enough to pack well, and few enough that memory stays flat and a kill loses little.
_LEAST_TOKENS = 100  # That a row counts for, since a short one takes nearly as much memory.

Progress = Callable[[float], None]


class Inference:
    def __init__(self, scorer: Scorer, encoding: Encoding, cache: OutputCache) -> None:
        self._scorer, self._encoding, self._cache = scorer, encoding, cache
        self.seconds: Counter[str] = Counter(dataclasses.asdict(Timing()))

    def run(self, queries: Iterable[Asked], rows: int) -> Iterator[tuple[Asked, Sequence[Any]]]:
        """Each query with its pairs' scores, or with its generated tokens. `rows` is for the progress bar."""
        scorer, done, is_last = self._scorer, 0, False
        chunks = _in_chunks(queries, CALLS_PER_CHUNK * scorer.batch_tokens * scorer.model.layout.replicas)
        bar = tqdm(total=rows, desc="Scoring", unit="row", leave=False, mininterval=1, disable=not hosts.is_leader())
        with bar, ThreadPoolExecutor(1) as pool:
            upcoming = pool.submit(next, chunks)  # The host prepares one chunk while the model works on another.
            while not is_last:
                chunk, is_last = upcoming.result()
                upcoming = upcoming if is_last else pool.submit(next, chunks)

                def show(share: float, before: int = done, count: int = len(chunk)) -> None:
                    bar.update(before + round(share * count) - bar.n)

                scored = self._score([asked for asked in chunk if not asked.query.max_tokens], is_last, show)
                generated = self._generate([asked for asked in chunk if asked.query.max_tokens], is_last, show)
                yield from ((asked, next(generated if asked.query.max_tokens else scored)) for asked in chunk)
                done += len(chunk)

    def _score(self, chunk: Sequence[Asked], is_last: bool, show: Progress) -> Iterator[list[Score]]:
        requests = as_requests(chunk)
        rows = self._outputs(requests, lambda: self._scorer.score(requests, show), is_last)
        scores = (Score(*score) for row in rows for score in row)
        for asked in chunk:
            own = list(itertools.islice(scores, len(asked.query.pairs)))
            if not all(math.isfinite(score.log_likelihood) for score in own):
                raise T0xError(
                    f"Row {asked.example.row} of {asked.example.task.name} got a non-finite score. The model's "
                    "weights hold NaN or infinity, or its activations overflow."
                )
            yield own

    def _generate(self, chunk: Sequence[Asked], is_last: bool, show: Progress) -> Iterator[Sequence[int]]:
        starts: list[Any] = [(asked.query.pairs[0].context, asked.query.max_tokens) for asked in chunk]
        is_finished, key = self._encoding.is_finished, [starts, sorted(self._encoding.stop_tokens)]
        yield from self._outputs(key, lambda: self._scorer.generate(starts, is_finished, show), is_last)

    def _outputs(self, requests: Any, compute: Callable[[], Any], is_last: bool) -> Any:
        self._scorer.timing = Timing()
        outputs = self._cache.get(requests, compute, is_last)
        self.seconds.update(dataclasses.asdict(self._scorer.timing))
        return outputs


def as_requests(chunk: Iterable[Asked]) -> list[Request]:
    return [
        Request(context, [pair.continuation for pair in pairs])
        for asked in chunk
        for context, pairs in itertools.groupby(asked.query.pairs, key=lambda pair: pair.context)
    ]


def _in_chunks(queries: Iterable[Asked], tokens: int) -> Iterator[tuple[list[Asked], bool]]:
    """And whether each is the last."""
    chunk: list[Asked] = []
    size = 0
    for asked in queries:
        if size >= tokens:
            yield chunk, False
            chunk, size = [], 0
        chunk.append(asked)
        pairs = asked.query.pairs
        length = sum(map(len, {pair.context for pair in pairs})) + sum(len(pair.continuation) for pair in pairs)
        size += max(length, _LEAST_TOKENS)
    yield chunk, True
