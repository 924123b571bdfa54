"""Queries put to the model, a chunk at a time."""

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

import jax

from t0x.describing import described
from t0x.errors import T0xError
from t0x.evaluation.cache import OutputCache
from t0x.evaluation.methods.base import Query, Written
from t0x.runtime.progress import Progress
from t0x.scoring.decoding.base import Continuation, Generated
from t0x.scoring.decoding_settings import DecodingSettings
from t0x.scoring.request import Request, Score
from t0x.scoring.scorer import Scorer, Timing
from t0x.tokens.encoding import Encoding
from t0x.tokens.stopping import Stopping

CALLS_PER_CHUNK = 256  # Enough to pack well, and few enough that memory stays flat and a kill loses little.
_LEAST_TOKENS = 100  # That a row counts for, since a short one takes nearly as much memory.

Show = Callable[[float], None]


class Askable(Protocol):
    @property
    def query(self) -> Query: ...

    @property
    def key(self) -> str:
        """Picks the row's samples."""

    @property
    def place(self) -> str:
        """How a message names the row."""


A = TypeVar("A", bound=Askable)


class Inference:
    def __init__(
        self, scorer: Scorer, stopping: Encoding | Stopping, cache: OutputCache, settings: DecodingSettings
    ) -> None:
        self._scorer, self._stopping, self._cache, self._settings = scorer, stopping, cache, settings
        self.seconds: Counter[str] = Counter(dataclasses.asdict(Timing()))

    def run(self, queries: Iterable[A], rows: int | None) -> Iterator[tuple[A, Sequence[Any]]]:
        """Each query with its pairs' scores, or with its generated tokens. `rows` is for the progress bar."""
        scorer, done, is_last = self._scorer, 0, False
        tokens = CALLS_PER_CHUNK * scorer.batch_tokens * scorer.team.layout.replicas * scorer.team.count
        chunks = _in_chunks(queries, max(1, tokens // max(self._settings.beams, self._settings.num_samples)))
        is_share = scorer.team.count == 1 and len(scorer.team.hosts) < jax.process_count()
        doing = "Running the model" + " on the first host's rows" * is_share
        with Progress(doing, rows, "row") as bar, ThreadPoolExecutor(1) as pool:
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

    def _score(self, chunk: Sequence[Askable], is_last: bool, show: Show) -> Iterator[list[Score]]:
        requests = as_requests(chunk)
        rows = self._outputs(requests, lambda: self._scorer.score(requests, show), is_last)
        scores = (Score(*score) for row in rows for score in row)
        for asked in chunk:
            own = list(itertools.islice(scores, len(asked.query.pairs)))
            if not all(math.isfinite(score.log_likelihood) for score in own):
                raise T0xError(
                    f"{asked.place} got a non-finite score. The model's weights hold NaN or infinity, or its "
                    "activations overflow."
                )
            yield own

    def _generate(self, chunk: Sequence[Askable], is_last: bool, show: Show) -> Iterator[Written]:
        settings = self._settings
        decoding, stopping = settings.decoder(), self._stopping
        starts = as_continuations(chunk)
        key = [starts, sorted(stopping.stop_tokens), settings.stop, described(decoding)]
        rows = self._outputs(key, lambda: self._scorer.decode(starts, stopping.is_finished, decoding, show), is_last)
        for outputs in rows:
            written = Written(outputs[0][0])
            written.outputs = [Generated(tuple(tokens), score) for tokens, score in outputs]
            yield written

    def _outputs(self, requests: Any, compute: Callable[[], Any], is_last: bool) -> Any:
        self._scorer.timing = Timing()
        team = self._scorer.team
        outputs = self._cache.get(requests, compute, is_last, team.hosts if team.count == 1 else None)
        self.seconds.update(dataclasses.asdict(self._scorer.timing))
        return outputs


def as_requests(chunk: Iterable[Askable]) -> list[Request]:
    return [
        Request(context, [pair.continuation for pair in pairs])
        for asked in chunk
        for context, pairs in itertools.groupby(asked.query.pairs, key=lambda pair: pair.context)
    ]


def as_continuations(chunk: Iterable[Askable]) -> list[Continuation]:
    return [Continuation(asked.query.pairs[0].context, asked.query.max_tokens, asked.key) for asked in chunk]


def _in_chunks(queries: Iterable[A], tokens: int) -> Iterator[tuple[list[A], bool]]:
    """And whether each is the last."""
    chunk: list[A] = []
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
