"""From the decoder's states to token log-probabilities, only where a token is scored and never keeping whole logits."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from t0x.models.model import Network
from t0x.runtime.programs import Programs
from t0x.scoring.prefix_tree import PrefixTree
from t0x.scoring.request import Score
from t0x.tokens.vocabulary import Tokens

_QUERIES_PER_POSITION = 4


@functools.partial(jax.jit, static_argnums=0)
def _look_up(
    network: Network,
    weights: Array,
    hidden: Float[Array, "positions emb"],
    positions: Int[Array, " queries"],
    tokens: Int[Array, " queries"],
) -> tuple[Float[Array, " queries"], Bool[Array, " queries"]]:
    logits = network.logits(weights, hidden)
    highest = logits.max(axis=-1)
    log_total = jax.numpy.log(jax.numpy.exp(logits - highest[:, None]).sum(axis=-1))
    below_highest = logits[positions, tokens] - highest[positions]
    return below_highest - log_total[positions], below_highest == 0


class OutputLayer:
    """Answers queries, each a position and a token, in calls of up to `most` positions on each replica."""

    def __init__(self, network: Network, programs: Programs, most: int, trees: Sequence[PrefixTree]) -> None:
        self._network, self._programs, self._trees = network, programs, trees
        replicas = network.compute.layout.replicas
        is_small = 0 < sum(map(len, trees)) <= most // 4 * replicas
        self._chunk = (most // 4 if is_small else most) * replicas
        self._capacity = self._chunk * _QUERIES_PER_POSITION

    def prepare(self, pool: ThreadPoolExecutor, weights: Array) -> None:
        hidden = np.zeros((self._chunk, self._network.config.emb_dim), np.float32)
        queries = np.zeros(self._capacity, np.int32)
        self._programs.prepare(pool, _look_up, self._network, weights, hidden, queries, queries)

    def score(
        self, weights: Array, states: Iterable[Float[np.ndarray, "positions emb"]]
    ) -> dict[tuple[Tokens, Tokens], Score]:
        """Scores by context and continuation. `states` has the trees' positions in order, in pieces of any size."""
        if not (trees := self._trees):
            return {}
        pairs = [(tree.context or prefix, continuation) for tree in trees for prefix, continuation in tree.paths]
        lengths = np.array([len(continuation) for _, continuation in pairs])
        offsets = itertools.accumulate(map(len, trees), initial=0)
        paths = [
            np.add(path, offset) for tree, offset in zip(trees, offsets, strict=False) for path in tree.paths.values()
        ]
        tokens = np.concatenate([continuation for _, continuation in pairs])
        vocab_size = self._network.config.vocab_size
        needed, positions = np.unique(np.concatenate(paths), return_inverse=True)
        queries, query_of_token = np.unique(positions * vocab_size + tokens, return_inverse=True)
        log_probabilities, is_top = self._answer(weights, *np.divmod(queries, vocab_size), _only(needed, states))
        starts = np.cumsum(lengths) - lengths
        sums = np.add.reduceat(log_probabilities[query_of_token], starts).tolist()
        is_greedy = np.logical_and.reduceat(is_top[query_of_token], starts).tolist()
        return dict(zip(pairs, map(Score, sums, lengths.tolist(), is_greedy), strict=True))

    def _answer(
        self,
        weights: Array,
        positions: Int[np.ndarray, " queries"],
        tokens: Int[np.ndarray, " queries"],
        states: Iterable[Float[np.ndarray, "positions emb"]],
    ) -> tuple[Float[np.ndarray, " queries"], Bool[np.ndarray, " queries"]]:
        """Each token's log-probability, and whether none is higher. `positions` is sorted."""
        layout, calls = self._network.compute.layout, []
        for number, hidden in enumerate(_in_chunks(states, self._chunk)):
            first, last = np.searchsorted(positions, [number * self._chunk, (number + 1) * self._chunk])
            for start in range(first, last, self._capacity):
                part = slice(start, min(start + self._capacity, last))
                asked = np.stack([positions[part] - number * self._chunk, tokens[part]]).astype(np.int32)
                padded = np.pad(asked, ((0, 0), (0, self._capacity - asked.shape[1])))
                answers = self._programs.call(_look_up, self._network, weights, layout.place_rows(hidden), *padded)
                calls.append((answers, asked.shape[1]))  # Read at the end, or a GPU would empty its queue meanwhile.
        parts = [[layout.to_host(answer)[:count] for answer in answers] for answers, count in calls]
        log_probabilities, is_top = map(np.concatenate, zip(*parts, strict=True))
        return log_probabilities.astype(np.float64), is_top


def _only(needed: Int[np.ndarray, " positions"], pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    start = 0
    for piece in pieces:
        yield piece[needed[slice(*np.searchsorted(needed, [start, start + len(piece)]))] - start]
        start += len(piece)


def _in_chunks(pieces: Iterable[Float[np.ndarray, "_ emb"]], size: int) -> Iterator[Float[np.ndarray, "size emb"]]:
    rest = None
    for piece in pieces:
        rest = piece if rest is None else np.concatenate([rest, piece])
        while len(rest) >= size:
            yield rest[:size]
            rest = rest[size:]
    if rest is not None and len(rest):
        yield np.pad(rest, ((0, size - len(rest)), (0, 0)))
